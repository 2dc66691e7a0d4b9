//! The first thing that went wrong with a run's automatic snapshots, which is said once.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use crate::mode;
use crate::sys::stderr;

/// The timer thread has no standard error, so noting a cause and saying it are separate steps.
#[derive(Default)]
pub struct Complaint {
    cause: OnceBox<String>,
    voiced: AtomicBool,
}

impl Complaint {
    pub fn note(&self, cause: impl Display) {
        mode::private(|| self.cause.get_or_init(|| Box::new(cause.to_string())));
    }

    pub fn voice(&self) {
        if let Some(cause) = self.cause.get()
            && !self.voiced.swap(true, Relaxed)
        {
            stderr::say(format_args!("{cause}"));
        }
    }
}
