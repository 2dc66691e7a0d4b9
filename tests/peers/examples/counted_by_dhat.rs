//! Prints dhat's figures for the work.

#[global_allocator]
static ALLOCATOR: dhat::Alloc = dhat::Alloc;

fn main() {
    let _profiler = dhat::Profiler::builder().testing().build();
    let _kept = heapsight_peers::work();
    let it = dhat::HeapStats::get();
    let [live_blocks, live_bytes, peak_bytes] =
        [it.curr_blocks, it.curr_bytes, it.max_bytes].map(|figure| figure as u64);
    println!("{:?}", [live_blocks, live_bytes, it.total_blocks, it.total_bytes, peak_bytes]);
}
