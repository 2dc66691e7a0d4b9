//! On a deterministic program, heapsight's totals are dhat's.

use heapsight_format::Counts;

use crate::support::{Build, Program, Run};

/// Live blocks and bytes, total blocks and bytes, and peak bytes.
type Figures = [u64; 5];

fn printed<const LINES: usize>(run: &Run) -> [Figures; LINES] {
    let stdout = run.stdout();
    let lines = stdout.lines().map(|line| serde_json::from_str(line).unwrap());
    lines.collect::<Vec<Figures>>().try_into().unwrap()
}

fn figures(it: Counts) -> Figures {
    [it.live_blocks, it.live_bytes, it.total_blocks, it.total_bytes, it.peak_bytes]
}

// In a dev build, because an optimiser may remove different allocations from the two programs.
#[test]
fn totals_equal_those_of_dhat() {
    let [dhat] = printed(&Program::new("counted_by_dhat", Build::Dev).run());
    let [live_blocks, live_bytes, total_blocks, total_bytes, peak_bytes] = dhat;
    assert!(1_000 < live_blocks && live_blocks < total_blocks, "{dhat:?}");
    assert!(live_bytes < peak_bytes && peak_bytes < total_bytes, "{dhat:?}");

    let run = Program::new("counted_by_heapsight", Build::Dev).run();
    let [before, after] = printed(&run);
    // heapsight also sees what the runtime allocates before `main`. What is left of that is live at
    // the peak too.
    let unseen_by_dhat = [before[0], before[1], before[2], before[3], before[1]];
    let expected: Figures = std::array::from_fn(|index| dhat[index] + unseen_by_dhat[index]);
    assert_eq!(after, expected, "stats()");

    let snapshot = run.labelled("after");
    assert_eq!(figures(snapshot.header.totals.counts), expected, "the header");
    let sites = snapshot.profile.sites.iter().map(|site| site.counts);
    assert_eq!(figures(sites.sum()), expected, "the sum of the sites");
    let blocks = [snapshot.blocks.len() as u64, snapshot.blocks.sizes.iter().sum()];
    assert_eq!(blocks, expected[..2], "the blocks");
}
