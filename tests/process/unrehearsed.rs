//! `suspects` on programs that it was not designed around.

use serde_json::Value;

use crate::support::{Build, Program, Run};

fn run(program: &str, scenario: &str) -> Run {
    Program::new(program, Build::Dev).arg(scenario).run()
}

/// Returns the only suspect. To `bytes`, containers may add up to an eighth, and a stale pointer may hide
/// one entry.
#[track_caller]
fn culprit(run: &Run, kind: &str, path: &str, bytes: u64) -> Value {
    let (rows, text) = (run.rows(&["suspects"]), run.text(&["suspects"]));
    let [only] = &rows[..] else { panic!("{text}") };
    assert!(only["kind"] == kind && only["path"].as_str().unwrap().ends_with(path), "{text}");
    let sizes = bytes - bytes / 200..=bytes + bytes / 8;
    assert!(sizes.contains(&only["bytes"].as_u64().unwrap()), "{only}");
    only.clone()
}

#[track_caller]
fn assert_healthy(run: &Run) {
    let text = run.text(&["suspects"]);
    assert!(text.contains("Nothing suspicious."), "{text}");
}

#[track_caller]
fn assert_says(suspect: &Value, words: &str) {
    assert!(suspect["cause"].as_str().unwrap().contains(words), "{suspect}");
}

#[test]
fn listeners_that_never_leave_a_shared_hub() {
    let run = run("unrehearsed", "chat");
    assert_eq!(culprit(&run, "growth", "::hub.rooms[*].listeners", 3_233_536)["count"], 3000);
    // A later snapshot is no baseline.
    let rows = run.rows(&["suspects", "--at", "round-3", "--since", "last"]);
    assert_eq!(rows[0]["count"], 2400);
}

#[test]
fn an_unbounded_queue_beside_a_larger_full_one() {
    assert_eq!(
        culprit(&run("unrehearsed", "payments"), "queue", "audit", 2_592_000)["count"],
        4000
    );
}

#[test]
fn requests_that_wait_for_lost_replies() {
    let suspect = culprit(&run("unrehearsed", "gateway"), "stuck-tasks", "::handle", 2_048_000);
    assert_eq!(suspect["count"], 500);
}

#[test]
fn views_that_pin_their_frames() {
    let run = run("unrehearsed", "telemetry");
    let suspect = culprit(&run, "pinned-buffer", "::DEVICES[*].last.serial", 3_267_200);
    assert_eq!(suspect["wasted_bytes"], 3_267_200);
}

#[test]
fn a_cycle_through_a_closure() {
    culprit(&run("unrehearsed", "renderer"), "cycle", "Page>.handlers[*].target", 1_650_000);
}

#[test]
fn a_busy_service_is_healthy() {
    assert_healthy(&run("unrehearsed", "search"));
}

#[test]
fn what_nothing_owns_is_blamed_on_what_points_at_it() {
    let watchers = run("subtle", "watchers");
    assert_says(&culprit(&watchers, "growth", "::watchers::watchers", 750 * 4112), "`Weak`");
    let paths = watchers.rows(&["paths", "--type", "^Arc<.u8"]);
    assert!(paths.iter().any(|way| way["edge"] == "weak"), "{paths:?}");
    let names = culprit(&run("subtle", "interner"), "growth", "subtle::NAMES", 2500 * 1000);
    assert_says(&names, "`Box::leak`");
}

#[test]
fn threads_that_never_end_are_counted() {
    let suspect = culprit(&run("subtle", "threads"), "growth", "::session::scratch", 50 << 16);
    assert_says(&suspect, "50 threads");
}

#[test]
fn text_grows_by_bytes() {
    let suspect = culprit(&run("subtle", "transcript"), "growth", "::text", 3_000_000);
    assert_says(&suspect, "to 2.9 MiB in use");
}

#[test]
fn a_map_that_is_flushed_whole_is_no_leak() {
    assert_healthy(&run("subtle", "flushed"));
    culprit(&run("subtle", "half-flushed"), "growth", "::pending", (2667 + 3000) * 1000);
}
