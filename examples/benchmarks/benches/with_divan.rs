//! Divan times as many iterations as it likes. heapsight records one.

use std::hint::black_box;

use divan::Bencher;
use word_count::{count_words, sample_text};

heapsight::install!();

#[divan::bench(args = [100, 10_000])]
fn count(bencher: Bencher, words: usize) {
    let text = sample_text(words);
    let work = || count_words(black_box(&text));
    bencher.bench(work);
    // After the timed iterations, so what is initialised on first use is left out.
    heapsight::measure(work).1.record(&format!("count/{words}"));
}

fn main() {
    divan::main();
}
