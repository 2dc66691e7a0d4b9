use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use heapsight_format::{Header, file, run_folder};

use super::{Source, cannot_read, read};

/// The snapshots of one process.
pub struct Run {
    /// Oldest first, and at least one.
    pub snapshots: Vec<(PathBuf, Header)>,
}

/// Which snapshot of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Last,
    /// The one with the largest live heap.
    Largest,
    /// As the user typed it: a number, a label, `first`, `last` or `peak`.
    Named(String),
}

impl Run {
    /// The run of a snapshot file, the run in a folder, or the newest in a folder of runs.
    pub fn find(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Self::around(path);
        }
        let runs = Self::folders(path)?.into_iter().map(|folder| (started(&folder), folder));
        Self::open(&runs.max().expect("there is at least one folder").1)
    }

    /// A run folder itself, or the run folders in a folder of runs. There is at least one.
    pub fn folders(path: &Path) -> Result<Vec<PathBuf>> {
        if !snapshots_in(path)?.is_empty() {
            return Ok(vec![path.into()]);
        }
        let mut folders = Vec::new();
        for entry in path.read_dir().with_context(|| cannot_read(path))? {
            let folder = entry.with_context(|| cannot_read(path))?.path();
            if folder.is_dir() && !snapshots_in(&folder)?.is_empty() {
                folders.push(folder);
            }
        }
        if folders.is_empty() {
            bail!("no snapshots in {}: they are named like 0001.heap", path.display());
        }
        folders.sort();
        Ok(folders)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let mut snapshots = Vec::new();
        for path in snapshots_in(folder)? {
            match read(&path, file::read_header) {
                Ok(header) => snapshots.push((path, header)),
                // A process that is still running thins out its snapshots.
                Err(_) if path.symlink_metadata().is_err() => {}
                Err(error) => return Err(error),
            }
        }
        if snapshots.is_empty() {
            bail!("no snapshots in {}", folder.display());
        }
        Ok(Self { snapshots })
    }

    /// One snapshot, whatever lies beside it.
    pub fn alone(path: &Path) -> Result<Self> {
        Ok(Self { snapshots: vec![(path.into(), read(path, file::read_header)?)] })
    }

    pub fn open_all(folders: &[PathBuf]) -> Result<Vec<Self>> {
        folders.iter().map(|folder| Self::open(folder)).collect()
    }

    /// A snapshot, and the others of its process that lie beside it.
    fn around(path: &Path) -> Result<Self> {
        let own = read(path, file::read_header)?;
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(".".as_ref());
        let mut snapshots =
            if snapshots_in(folder)?.is_empty() { vec![] } else { Self::open(folder)?.snapshots };
        snapshots.retain(|(_, header)| header.run == own.run && header.number != own.number);
        snapshots.push((path.into(), own));
        snapshots.sort_by_key(|(_, header)| header.number);
        Ok(Self { snapshots })
    }

    pub fn choose(&self, choice: &Choice) -> Result<Source> {
        let last = self.snapshots.last();
        let chosen = match choice {
            Choice::Last => last,
            Choice::Largest => self.largest(),
            Choice::Named(name) => Some(self.named(name).with_context(|| self.lacks(name))?),
        };
        let (path, _) = chosen.expect("a run has a snapshot");
        Ok(Source { path: path.clone(), last_number: last.map(|(_, header)| header.number) })
    }

    /// Of equal ones, the latest.
    fn largest(&self) -> Option<&(PathBuf, Header)> {
        self.snapshots.iter().max_by_key(|(_, header)| header.totals.counts.live_bytes)
    }

    /// A label that the user chose wins over our words, but a number is always that snapshot's.
    fn named(&self, name: &str) -> Option<&(PathBuf, Header)> {
        let latest = |fits: &dyn Fn(&Header) -> bool| self.snapshots.iter().rfind(|s| fits(&s.1));
        let word = name.trim().to_lowercase();
        let is_word = |label: &String| label.trim().to_lowercase() == word;
        latest(&|header| word.parse() == Ok(header.number))
            .or_else(|| latest(&|header| header.label.as_deref() == Some(name)))
            .or_else(|| latest(&|header| header.label.as_ref().is_some_and(is_word)))
            .or_else(|| match word.as_str() {
                "first" => self.snapshots.first(),
                "last" => self.snapshots.last(),
                "peak" => self.largest(),
                _ => None,
            })
    }

    fn lacks(&self, name: &str) -> String {
        let names = self.snapshots.iter().map(|(_, header)| match &header.label {
            Some(label) => format!("{} \"{label}\"", header.number),
            None => header.number.to_string(),
        });
        let names = names.collect::<Vec<_>>().join(", ");
        format!("the run has no snapshot \"{name}\"; choose first, last, peak, or one of {names}")
    }
}

impl FromStr for Choice {
    type Err = Infallible;

    fn from_str(name: &str) -> Result<Self, Infallible> {
        Ok(Self::Named(name.into()))
    }
}

fn snapshots_in(folder: &Path) -> Result<Vec<PathBuf>> {
    run_folder::snapshots(folder).with_context(|| cannot_read(folder))
}

/// When a run started. One that cannot be read is dated by its file, so that it is opened, and its
/// damage told, whenever it may be the newest.
fn started(folder: &Path) -> Option<SystemTime> {
    let first = snapshots_in(folder).ok()?.into_iter().next()?;
    match read(&first, file::read_header) {
        Ok(header) => Some(SystemTime::UNIX_EPOCH + Duration::from_micros(header.run.started_us)),
        Err(_) => first.symlink_metadata().and_then(|file| file.modified()).ok(),
    }
}
