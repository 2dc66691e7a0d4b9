//! Prints heapsight's figures from before and after the work, and takes a snapshot after it.

heapsight::install!();

fn main() {
    let before = heapsight::stats();
    let _kept = heapsight_peers::work();
    let after = heapsight::stats();
    heapsight::snapshot("after").unwrap();
    for it in [before, after] {
        let figures =
            [it.live_blocks, it.live_bytes, it.total_blocks, it.total_bytes, it.peak_bytes];
        println!("{figures:?}");
    }
}
