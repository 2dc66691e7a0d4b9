use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use heapsight_cli::commands::Cli;
use heapsight_format::text::printable;

fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        // With stderr closed too, the status is all that can be told.
        let _ = writeln!(io::stderr(), "heapsight: {}", printable(&format!("{error:#}")));
        ExitCode::from(2)
    })
}
