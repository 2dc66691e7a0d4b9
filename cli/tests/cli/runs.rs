//! Folders of runs, and the binary to ask about them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use heapsight_format::{Snapshot, file, run_folder};
use serde_json::Value;
use tempfile::TempDir;

/// A working folder with a `heapsight-out` in it.
pub struct Runs(TempDir);

impl Runs {
    pub fn of(snapshots: impl IntoIterator<Item = Snapshot>) -> Self {
        let runs = Self(TempDir::new().unwrap());
        runs.add("app-1", snapshots);
        runs
    }

    /// Numbers the snapshots from 1, and writes them as a run.
    pub fn add(&self, name: &str, snapshots: impl IntoIterator<Item = Snapshot>) {
        let folder = self.path("heapsight-out").join(name);
        fs::create_dir_all(&folder).unwrap();
        for (number, mut snapshot) in (1..).zip(snapshots) {
            snapshot.header.number = number;
            let out = File::create(run_folder::snapshot_path(&folder, number)).unwrap();
            file::write(&snapshot, out).unwrap();
        }
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(relative)
    }

    /// The arguments are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_heapsight"));
        command.env_clear().current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    #[track_caller]
    pub fn text(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --format json"))).unwrap()
    }

    /// Each row as the values of these fields, with spaces between them.
    #[track_caller]
    pub fn rows(&self, arguments: &str, fields: &str) -> Vec<String> {
        let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let row = |row: &Value| {
            let cells = fields.split(' ').map(|f| cell(row.pointer(&format!("/{f}")).expect(f)));
            cells.collect::<Vec<_>>().join(" ")
        };
        self.json(arguments)["rows"].as_array().unwrap().iter().map(row).collect()
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, causes: &[&str]) {
        let output = self.command(arguments).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{message}");
        assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
    }
}
