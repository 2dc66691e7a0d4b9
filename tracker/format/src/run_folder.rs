//! The names of the files in a run's folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// The snapshot with this number. Its text report has the extension `txt`.
pub fn snapshot_path(run: &Path, number: u32) -> PathBuf {
    run.join(format!("{number:04}.heap"))
}

/// The numbered snapshots in a folder, oldest first.
pub fn snapshots(run: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(run)? {
        let path = entry?.path();
        if let Some(number) = number_of(&path) {
            found.push((number, path));
        }
    }
    found.sort();
    Ok(found.into_iter().map(|(_, path)| path).collect())
}

/// The number in a snapshot's file name.
pub fn number_of(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.strip_suffix(".heap")?.parse().ok()
}
