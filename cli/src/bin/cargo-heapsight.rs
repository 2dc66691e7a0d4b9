use std::env;
use std::process::ExitCode;

use heapsight_cli::cargo::rustc;
use heapsight_cli::commands::{CargoCli, exit_code};

fn main() -> ExitCode {
    let mut words = env::args_os().skip(1).peekable();
    // Cargo names the subcommand first. When it calls its wrapper, it names rustc.
    let is_subcommand = words.next_if_eq("heapsight").is_some();
    exit_code(match env::var_os(rustc::OUTER_WRAPPER) {
        Some(outer) if !is_subcommand => Err(rustc::exec(outer, words.collect())),
        _ => CargoCli::run(words.collect()),
    })
}
