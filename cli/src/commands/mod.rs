//! The command line. A command is a file with its `Args` and a `report` function, and two lines here.

mod baseline;
mod cargo;
mod check;
mod diff;
mod dominators;
mod export;
mod flags;
mod hierarchy;
mod leaks;
mod live;
mod object;
mod pages;
mod paths;
mod retainers;
mod roots;
mod serve;
mod sites;
mod snapshot;
mod spans;
mod summary;
mod suspects;
mod symbolize;
mod target;
mod tasks;
mod top;
mod types;
mod waste;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
pub use cargo::CargoCli;
use clap::{Parser, Subcommand};
use heapsight_format::text::printable;

/// Says which code allocated, which types fill a Rust heap, and who holds it.
///
/// Add `heapsight::install!();` to a program and run it. Then ask about the snapshots that it wrote.
/// With no command, this prints the summary.
#[derive(Parser)]
#[command(name = "heapsight", version, args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    summary: summary::Args,
}

#[derive(Subcommand)]
enum Command {
    /// What is going on: resident memory, suspects, and the largest types, sites and holders
    Summary(summary::Args),
    /// Which code allocates
    Sites(sites::Args),
    /// Which tracing spans allocate
    Spans(spans::Args),
    /// Which types fill the heap, and where they were allocated
    Types(types::Args),
    /// Types, grouped by module, by generic type or by trait
    Hierarchy(hierarchy::Args),
    /// Who holds the memory: what each variable, field and task keeps alive
    Dominators(dominators::Args),
    /// Which types and roots hold each type
    Retainers(retainers::Args),
    /// The ways from the roots to a type or a block
    Paths(paths::Args),
    /// Statics, threads, frames and tasks, with what they retain
    Roots(roots::Args),
    /// One block: its site, age, fields and referrers
    Object(object::Args),
    /// What is wrong: the likeliest causes of a process that is too large
    Suspects(suspects::Args),
    /// Capacity that nothing uses, and small views that pin large buffers
    Waste(waste::Args),
    /// Async tasks, by function and by the line at which they wait
    Tasks(tasks::Args),
    /// Blocks that no root reaches, and cycles of Rc or Arc
    Leaks(leaks::Args),
    /// How full the pages of the heap are, and which few blocks keep them in memory
    Pages(pages::Args),
    /// Watch a running process: its heap over time, and what is largest and growing
    Top(top::Args),
    /// Have a running process take a snapshot, and print its path
    Snapshot(snapshot::Args),
    /// Name the sites and types of a stripped run from a debug file
    Symbolize(symbolize::Args),
    /// What changed between two snapshots or runs, also of different builds
    Diff(diff::Args),
    /// Write the figures of every program and measurement to a file, to commit
    Baseline(baseline::Args),
    /// Compare runs with a baseline, and exit with 1 if they allocate more
    Check(check::Args),
    /// Browse the heap, down to single blocks
    Serve(serve::Args),
    /// Write a page for a browser, a flame graph, or a file for another tool
    Export(export::Args),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match self.command.unwrap_or(Command::Summary(self.summary)) {
            Command::Summary(args) => args.flags.print(summary::report(&args)?),
            Command::Sites(args) => args.flags.print(sites::report(&args)?),
            Command::Spans(args) => args.flags.print(spans::report(&args)?),
            Command::Types(args) => args.flags.print(types::report(&args)?),
            Command::Hierarchy(args) => args.flags.print(hierarchy::report(&args)?),
            Command::Dominators(args) => args.flags.print(dominators::report(&args)?),
            Command::Retainers(args) => args.flags.print(retainers::report(&args)?),
            Command::Paths(args) => args.flags.print(paths::report(&args)?),
            Command::Roots(args) => args.flags.print(roots::report(&args)?),
            Command::Object(args) => args.flags.print(object::report(&args)?),
            Command::Suspects(args) => args.flags.print(suspects::report(&args)?),
            Command::Waste(args) => args.flags.print(waste::report(&args)?),
            Command::Tasks(args) => args.flags.print(tasks::report(&args)?),
            Command::Leaks(args) => args.flags.print(leaks::report(&args)?),
            Command::Pages(args) => args.flags.print(pages::report(&args)?),
            Command::Top(args) => top::run(&args),
            Command::Snapshot(args) => snapshot::run(&args),
            Command::Symbolize(args) => symbolize::run(&args),
            Command::Diff(args) => args.flags.print(diff::report(&args)?),
            Command::Baseline(args) => baseline::run(&args),
            Command::Check(args) => check::run(&args),
            Command::Serve(args) => serve::run(&args),
            Command::Export(args) => export::run(&args),
        }
    }
}

/// An error is told on stderr, and is status 2.
pub fn exit_code(outcome: Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        // With stderr closed too, the status is all that can be told.
        let _ = writeln!(io::stderr(), "heapsight: {}", printable(&format!("{error:#}")));
        ExitCode::from(2)
    })
}
