//! Writes into the run's folder. Listing that would call `malloc`, so its files are found by their numbers.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use heapsight_format::{Header, Profile, Snapshot, file, report, run_folder};

use super::Brief;
use super::thinning::{self, Kept};

const DRAFT: &str = "draft";

pub struct Publisher<'a> {
    pub brief: &'a Brief<'a>,
}

/// Those of one snapshot. Neither method allocates.
pub struct Files {
    snapshot: PathBuf,
    report: PathBuf,
    draft: PathBuf,
}

impl Files {
    pub fn are_published(&self) -> bool {
        self.snapshot.exists()
    }

    pub fn discard(&self) {
        let _ = (fs::remove_file(&self.draft), fs::remove_file(&self.report));
    }
}

impl Publisher<'_> {
    pub fn files(&self) -> Files {
        let snapshot = self.snapshot_path(self.brief.number);
        Files {
            report: snapshot.with_extension("txt"),
            draft: snapshot.with_extension(DRAFT),
            snapshot,
        }
    }

    pub fn create_folder(&self) -> Result<(), String> {
        self.brief.folder.create().map_err(|error| self.complaint(&error))
    }

    pub fn publish_names(&self, snapshot: &Snapshot) -> Result<(), String> {
        let path = self.brief.folder.path.join(run_folder::NAMES);
        write_whole(&path, |out| file::write(snapshot, out)).map_err(|error| self.complaint(&error))
    }

    /// Writes the snapshot and its report, and returns the path of the first.
    pub fn publish(&self, snapshot: &Snapshot) -> Result<PathBuf, String> {
        let previous = self.previous();
        let text = report::text(
            &snapshot.header,
            &snapshot.profile,
            previous.as_ref().map(|(header, profile)| (header, profile)),
        );
        let Files { snapshot: path, report: text_path, .. } = self.files();
        // Whoever sees the snapshot can count on its report.
        write_whole(&text_path, |out| out.write_all(text.as_bytes()))
            .and_then(|()| {
                write_whole(&path, |out| file::write(snapshot, out))
                    .inspect_err(|_| _ = fs::remove_file(&text_path))
            })
            .map_err(|error| self.complaint(&error))?;
        self.thin();
        Ok(path)
    }

    /// The last snapshot that was written before this one.
    pub fn previous(&self) -> Option<(Header, Profile)> {
        (1..self.brief.number).rev().find_map(|number| self.profile(number))
    }

    pub fn farewell(&self, last: &Snapshot) -> String {
        let headers = (1..self.brief.number).filter_map(|number| self.header(number));
        let live_bytes = |header: &Header| header.totals.counts.live_bytes;
        let larger = headers
            .max_by_key(live_bytes)
            .filter(|header| live_bytes(header) > live_bytes(&last.header));
        let larger = larger.and_then(|header| self.profile(header.number));
        let largest = larger
            .as_ref()
            .map_or((&last.header, &last.profile), |(header, profile)| (header, profile));
        report::farewell(&last.header, largest, &self.brief.folder.path)
    }

    fn thin(&self) {
        let files_of = |number| {
            ["heap", "txt"].map(|extension| self.snapshot_path(number).with_extension(extension))
        };
        let bytes_of = |number| {
            files_of(number)
                .iter()
                .filter_map(|path| fs::metadata(path).ok())
                .map(|file| file.len())
                .sum()
        };
        let sizes: Vec<(u32, u64)> = (1..=self.brief.number)
            .map(|number| (number, bytes_of(number)))
            .filter(|&(_, bytes)| bytes > 0)
            .collect();
        if sizes.iter().map(|(_, bytes)| bytes).sum::<u64>() > self.brief.settings.max_disk {
            let kept = sizes
                .into_iter()
                .filter_map(|(number, bytes)| Some(Kept { header: self.header(number)?, bytes }));
            for path in thinning::choose(kept.collect(), self.brief.settings.max_disk)
                .into_iter()
                .flat_map(files_of)
            {
                let _ = fs::remove_file(path);
            }
        }
    }

    /// None for a file that this run did not write.
    fn header(&self, number: u32) -> Option<Header> {
        let header = file::read_header(File::open(self.snapshot_path(number)).ok()?).ok()?;
        (header.run == *self.brief.run && header.number == number).then_some(header)
    }

    fn profile(&self, number: u32) -> Option<(Header, Profile)> {
        file::read_profile(File::open(self.snapshot_path(number)).ok()?).ok()
    }

    fn snapshot_path(&self, number: u32) -> PathBuf {
        run_folder::snapshot_path(&self.brief.folder.path, number)
    }

    fn complaint(&self, error: &io::Error) -> String {
        self.brief.folder.complaint(error).to_string()
    }
}

/// The file is private to the user, and appears whole or not at all.
fn write_whole(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_extension(DRAFT);
    // A mishap may have left one.
    let _ = fs::remove_file(&draft);
    let mut out = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    write(&mut out)
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| _ = fs::remove_file(&draft))
}
