use std::process::ExitCode;

use clap::Parser;
use heapsight_cli::commands::{Cli, exit_code};

fn main() -> ExitCode {
    exit_code(Cli::parse().run())
}
