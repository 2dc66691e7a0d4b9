use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use super::flags::Flags;
use crate::input::Choice;
use crate::output::{Format, Report};
use crate::page::{Server, Subject};

#[derive(clap::Args)]
pub struct Args {
    /// A snapshot, a run folder, or a folder of runs [default: $HEAPSIGHT_DIR, or heapsight-out]
    path: Option<PathBuf>,
    /// Which snapshot of the run to open first: first, last, peak, a number or a label
    #[arg(long, value_name = "SNAPSHOT")]
    at: Option<Choice>,
    /// The port to listen on, at 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let subject = subject(args.path.as_deref(), args.at.as_ref())?;
    let server = Server::listen(args.port.unwrap_or(0))?;
    let snapshot = subject.source.snapshot()?;
    let mut report = Report::on(&subject.source, &snapshot.header);
    report.lines([format!("Open {} in a browser. Ctrl-C stops the server.", server.url)]);
    report.print(Format::Text)?;
    server.run(subject, snapshot);
    Ok(ExitCode::SUCCESS)
}

pub fn subject(path: Option<&Path>, at: Option<&Choice>) -> Result<Subject> {
    let (run, named) = Flags::choosing(path, at).run()?;
    let is_named = named.is_some();
    let source = named.map_or_else(|| run.choose(&Choice::Largest.with_graph()), Ok)?;
    Ok(Subject { run, source, is_named })
}
