//! Forgets the one line.

fn main() {
    println!("{:?}", heapsight::snapshot("none"));
    heapsight::measure(|| {});
}
