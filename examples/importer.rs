//! An import that leaves a small heap in a large process:
//!
//! ```text
//! cargo run --example importer
//! cargo run --bin heapsight -- suspects
//! ```

heapsight::install!();

fn main() {
    let titles = import(10_000);
    if let Err(error) = heapsight::snapshot("imported") {
        eprintln!("no snapshot: {error}");
    }
    println!("{} titles", titles.len());
}

/// Each title is allocated between two articles, which are all freed at the end.
fn import(count: usize) -> Vec<String> {
    let (mut articles, mut titles) = (Vec::new(), Vec::new());
    for number in 0..count {
        let article = format!("Article {number}\n{:4000}", "Nothing to report.");
        titles.extend(article.lines().next().map(String::from));
        articles.push(article);
    }
    println!("{} bytes read", articles.iter().map(String::len).sum::<usize>());
    titles
}
