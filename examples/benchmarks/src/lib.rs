//! The code under test. In this folder:
//!
//! ```text
//! cargo heapsight bench --baseline heapsight-baseline.toml -- --test
//! ```

use std::collections::BTreeMap;

pub fn count_words(text: &str) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::new();
    for word in text.split_whitespace() {
        *counts.entry(word.to_lowercase()).or_default() += 1;
    }
    counts
}

/// That many words, a hundred of them different.
pub fn sample_text(words: usize) -> String {
    (0..words).map(|number| format!("Word{} ", number % 100)).collect()
}
