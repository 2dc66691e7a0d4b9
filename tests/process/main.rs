//! Whole-process tests: each builds a program whose heap is known, runs it, and asks the CLI.

mod dhat;
mod graph;
mod recording;
mod reports;
mod shop;
mod snapshots;
mod support;
