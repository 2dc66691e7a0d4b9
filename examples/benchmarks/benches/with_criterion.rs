//! Criterion times as many iterations as it likes. heapsight records one.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use word_count::{count_words, sample_text};

heapsight::install!();

fn count(criterion: &mut Criterion) {
    for words in [100, 10_000] {
        let (name, text) = (format!("count/{words}"), sample_text(words));
        let work = || count_words(black_box(&text));
        criterion.bench_function(&name, |bencher| {
            bencher.iter(work);
            // After the timed iterations, so what is initialised on first use is left out.
            heapsight::measure(work).1.record(&name);
        });
    }
}

criterion_group!(benches, count);
criterion_main!(benches);
