//! However a program ends, it ends as it would have, and leaves evidence.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use heapsight_format::{Snapshot, Trigger, file, run_folder};

use crate::recording::blocks_of_size;
use crate::support::{Build, Program, Run, example};

const SIGABRT: i32 = 6;
const SIGKILL: i32 = 9;

fn ending(name: &str) -> Program {
    Program::new("endings", Build::Dev).arg(name)
}

#[track_caller]
fn assert_last_words(run: &Run) {
    let last = run.snapshots().pop().unwrap();
    assert_eq!((last.header.trigger, blocks_of_size(&last, 10_000)[0]), (Trigger::Signal, 1000));
}

#[test]
fn a_signal_leaves_a_snapshot_and_still_ends_every_thread() {
    for signal in [1, 2, 15] {
        let run = ending("signal").arg(signal.to_string()).run_to_any_end();
        assert_eq!((run.output.status.signal(), run.stdout()), (Some(signal), String::new()));
        assert_last_words(&run);
        assert!(!run.run_folders()[0].join(run_folder::STATUS).exists());
    }
}

#[test]
fn abort_leaves_a_snapshot() {
    let run = ending("abort").run_to_any_end();
    assert_eq!(run.output.status.signal(), Some(SIGABRT));
    assert_last_words(&run);
}

#[test]
fn a_program_that_handles_the_signal_lives() {
    assert_eq!(ending("graceful").run().snapshots().pop().unwrap().header.trigger, Trigger::Exit);
}

#[test]
fn a_killed_program_leaves_its_timeline() {
    let run = ending("killed").run_to_any_end();
    assert_eq!(run.output.status.signal(), Some(SIGKILL));
    let status =
        file::take_status(&fs::read(run.run_folders()[0].join(run_folder::STATUS)).unwrap())
            .unwrap();
    // It gains a megabyte a second, and dies with 12.5.
    assert!(status.now.live_bytes > 11_000_000 && status.timeline.len() > 10);

    // With whatever snapshots it had the time to take, and then with none.
    for _ in 0..2 {
        assert!(run.text(&["summary"]).contains("The run was cut short"));
        let summary = run.json(&["summary"]);
        let end = summary["timeline"].as_array().unwrap().last().unwrap();
        assert!(end["at_ms"].as_u64().unwrap() >= status.now.at.ms());
        run.paths().iter().for_each(|path| fs::remove_file(path).unwrap());
    }
    assert!(String::from_utf8_lossy(&run.cli(&["types"]).stderr).contains("cut short"));
}

#[track_caller]
fn assert_graph_before_the_limit(run: &Run, limit: u64) {
    let is_evidence = |snapshot: &&Snapshot| {
        snapshot.header.trigger == Trigger::Memory && snapshot.graph.is_some()
    };
    let snapshots = run.snapshots();
    let evidence =
        snapshots.iter().rfind(is_evidence).unwrap_or_else(|| panic!("{}", run.stderr()));
    assert!(evidence.header.totals.counts.live_bytes > limit / 4);
    for command in ["dominators", "suspects"] {
        assert_eq!(run.rows(&[command])[0]["path"], "endings::HOARD", "{}", run.text(&[command]));
    }
}

#[test]
fn the_holder_is_on_record_before_the_address_space_runs_out() {
    let run = ending("address-space").run_to_any_end();
    assert_eq!(run.output.status.signal(), Some(SIGABRT));
    assert_graph_before_the_limit(&run, 600 << 20);
}

const LIMIT: u64 = 200 << 20;

fn in_a_cgroup(scenario: &str) -> Option<Run> {
    let is_in_a_guest = std::env::var_os("PROGRAMS_RUNNER").is_some();
    let Some(group) = Cgroup::with_limit(scenario, LIMIT).filter(|_| !is_in_a_guest) else {
        eprintln!("skipped: no memory cgroup can be made here");
        return None;
    };
    let mut program = Program::at(Path::new("sh"));
    program.command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]);
    Some(program.arg(&group.0).arg(example("endings", Build::Dev)).arg(scenario).run_to_any_end())
}

#[test]
fn a_snapshot_does_not_kill_a_program_that_is_near_its_limit() {
    let Some(run) = in_a_cgroup("nearly-full") else { return };
    assert!(run.output.status.success(), "{}", run.output.status);
    assert!(run.stdout().starts_with("Ok(") || run.stdout().contains("too little memory"));
    assert_eq!(run.snapshots().pop().unwrap().header.trigger, Trigger::Exit);
}

#[test]
fn the_holder_is_on_record_before_a_cgroup_kills() {
    let Some(run) = in_a_cgroup("grow") else { return };
    assert_eq!(run.output.status.signal(), Some(SIGKILL));
    assert_graph_before_the_limit(&run, LIMIT);
    assert!(run.text(&["suspects"]).contains("The run was cut short"));
}

/// A new child of this process's own memory cgroup.
struct Cgroup(PathBuf);

impl Cgroup {
    fn with_limit(name: &str, bytes: u64) -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = |marker| groups.lines().find_map(|line| Some(line.split_once(marker)?.1));
        let (parent, limit, swap) = match own(":memory:") {
            Some(group) => (
                format!("/sys/fs/cgroup/memory{group}"),
                "memory.limit_in_bytes",
                "memory.swappiness",
            ),
            None => (format!("/sys/fs/cgroup{}", own("0::")?), "memory.max", "memory.swap.max"),
        };
        let group =
            Self(Path::new(&parent).join(format!("heapsight-{name}-{}", std::process::id())));
        fs::create_dir(&group.0).ok()?;
        fs::write(group.0.join(limit), bytes.to_string())
            .and(fs::write(group.0.join(swap), "0"))
            .ok()?;
        Some(group)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A snapshot that was being written may outlive the program for a moment.
        for _ in 0..50 {
            if !self.0.exists() || fs::remove_dir(&self.0).is_ok() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
}
