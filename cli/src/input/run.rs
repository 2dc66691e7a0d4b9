use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use heapsight_format::{Header, file, report, run_folder, text};

use super::{NoSnapshot, Source, Unfinished, cannot_read, read};
use crate::running::read_status;

/// The snapshots of one process.
pub struct Run {
    /// Oldest first, and at least one.
    pub snapshots: Vec<(PathBuf, Header)>,
    unfinished: OnceLock<Option<Unfinished>>,
}

/// Which snapshot of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Last,
    /// The one with the largest live heap.
    Largest,
    /// That one if it has a graph, and else the largest that has.
    WithGraph(Box<Choice>),
    /// As the user typed it: a number, a label, `first`, `last` or `peak`.
    Named(String),
}

impl Run {
    /// The run of a snapshot file, the run in a folder, or the newest in a folder of runs.
    pub fn find(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Self::around(path);
        }
        let has_status = |folder: &Path| folder.join(run_folder::STATUS).is_file();
        let folders = folders_of(path, has_status)?;
        let newest = folders.into_iter().max_by_key(|folder| started(folder));
        let folder = newest.expect("there is at least one folder");
        if snapshots_in(&folder)?.is_empty() {
            let status = read_status(&folder)?;
            let unfinished = Unfinished::of(&folder, &status.run.clone(), Some(status));
            bail!(NoSnapshot { folder, unfinished });
        }
        Self::open(&folder)
    }

    /// A run folder itself, or the run folders in a folder of runs. There is at least one.
    pub fn folders(path: &Path) -> Result<Vec<PathBuf>> {
        folders_of(path, |_| false)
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
        Ok(Self::of(snapshots))
    }

    /// One snapshot, whatever lies beside it.
    pub fn alone(path: &Path) -> Result<Self> {
        let snapshots = vec![(path.into(), read(path, file::read_header)?)];
        Ok(Self { snapshots, unfinished: None.into() })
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
        Ok(Self::of(snapshots))
    }

    fn of(snapshots: Vec<(PathBuf, Header)>) -> Self {
        Self { snapshots, unfinished: OnceLock::new() }
    }

    /// None for a run that came to its end.
    pub fn unfinished(&self) -> Option<&Unfinished> {
        let (path, last) = self.snapshots.last()?;
        self.unfinished.get_or_init(|| Unfinished::after(&path.with_file_name(""), last)).as_ref()
    }

    pub fn choose(&self, choice: &Choice) -> Result<Source> {
        let mut source = self.source(&self.pick(choice)?.0);
        if let Choice::WithGraph(wanted) = choice {
            let (path, header) = self.pick(wanted)?;
            source.notes.extend((*path != source.path).then(|| lacks_graph(header)));
        }
        Ok(source)
    }

    /// One of its snapshots.
    pub fn source(&self, path: &Path) -> Source {
        Source {
            path: path.into(),
            last_number: self.snapshots.last().map(|(_, header)| header.number),
            notes: self.unfinished().iter().map(ToString::to_string).collect(),
        }
    }

    fn pick(&self, choice: &Choice) -> Result<&(PathBuf, Header)> {
        let chosen = match choice {
            Choice::Last => self.snapshots.last(),
            Choice::Largest => self.largest(),
            Choice::Named(name) => Some(self.named(name).with_context(|| self.lacks(name))?),
            Choice::WithGraph(wanted) => {
                let wanted = self.pick(wanted)?;
                let others =
                    self.snapshots.iter().filter(|it| it.1.has_graph && !wanted.1.has_graph);
                others.max_by_key(|(_, header)| header.totals.counts.live_bytes).or(Some(wanted))
            }
        };
        Ok(chosen.expect("a run has a snapshot"))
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

impl Choice {
    pub fn with_graph(&self) -> Self {
        Self::WithGraph(Box::new(self.clone()))
    }
}

/// Says why a snapshot was passed over.
fn lacks_graph(header: &Header) -> String {
    format!(
        "There is no graph in {}, with {} live, so this is the largest snapshot that has one.",
        report::which(header, None),
        text::bytes(header.totals.counts.live_bytes),
    )
}

impl FromStr for Choice {
    type Err = Infallible;

    fn from_str(name: &str) -> Result<Self, Infallible> {
        Ok(Self::Named(name.into()))
    }
}

/// The folders that have snapshots, and those that count without any.
fn folders_of(path: &Path, counts: fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let is_run = |folder: &Path| anyhow::Ok(!snapshots_in(folder)?.is_empty() || counts(folder));
    if is_run(path)? {
        return Ok(vec![path.into()]);
    }
    let mut folders = Vec::new();
    for entry in path.read_dir().with_context(|| cannot_read(path))? {
        let folder = entry.with_context(|| cannot_read(path))?.path();
        if folder.is_dir() && is_run(&folder)? {
            folders.push(folder);
        }
    }
    if folders.is_empty() {
        bail!("no snapshots in {}: they are named like 0001.heap", path.display());
    }
    folders.sort();
    Ok(folders)
}

fn snapshots_in(folder: &Path) -> Result<Vec<PathBuf>> {
    run_folder::snapshots(folder).with_context(|| cannot_read(folder))
}

/// When a run started. One that cannot be read is dated by its file, so that it is opened, and its
/// damage told, whenever it may be the newest.
fn started(folder: &Path) -> Option<SystemTime> {
    let (run, first) = match snapshots_in(folder).ok()?.into_iter().next() {
        Some(first) => (read(&first, file::read_header).map(|header| header.run), first),
        None => (read_status(folder).map(|status| status.run), folder.join(run_folder::STATUS)),
    };
    match run {
        Ok(run) => Some(SystemTime::UNIX_EPOCH + Duration::from_micros(run.started_us)),
        Err(_) => first.symlink_metadata().and_then(|file| file.modified()).ok(),
    }
}
