//! The process as a whole: its environment, its hooks and its `/proc` files.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use super::pages::PAGE;

/// Takes no lock, but allocates. A set-uid program's environment is its caller's, and is not trusted.
pub fn variable(name: &CStr) -> Option<OsString> {
    // SAFETY: the name is terminated, and the value is copied at once. Whoever sets variables while
    // other threads run is responsible for that, as `env::set_var` says.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        let trusted = libc::getauxval(libc::AT_SECURE) == 0;
        (trusted && !value.is_null())
            .then(|| OsStr::from_bytes(CStr::from_ptr(value).to_bytes()).into())
    }
}

pub fn at_exit(hook: extern "C" fn()) {
    // SAFETY: libc drops the hook if its library is unloaded.
    unsafe { libc::atexit(hook) };
}

pub fn in_forked_child(hook: extern "C" fn()) {
    // SAFETY: as in `at_exit`.
    unsafe { libc::pthread_atfork(None, None, Some(hook)) };
}

/// Whether two blocks of `malloc` always start at least 32 bytes apart, as glibc's do.
pub fn malloc_is_roomy() -> bool {
    // SAFETY: the block is ours from `malloc` to `free`, and both calls take null.
    unsafe {
        let smallest = libc::malloc(1);
        let usable = libc::malloc_usable_size(smallest);
        libc::free(smallest);
        usable > 16
    }
}

pub fn resident_bytes() -> Option<u64> {
    statm_bytes(1)
}

/// The resident part of mapped files and shared memory.
pub fn resident_file_bytes() -> Option<u64> {
    statm_bytes(2)
}

fn statm_bytes(column: usize) -> Option<u64> {
    let pages: u64 =
        read_line("/proc/self/statm", &mut [0; 256])?.split(' ').nth(column)?.parse().ok()?;
    Some(pages * PAGE)
}

/// Reads a small `/proc` file. std passes a short path through the stack, and so does not allocate.
pub fn read_line<'a>(path: &str, buffer: &'a mut [u8]) -> Option<&'a str> {
    let length = File::open(path).ok()?.read(buffer).ok()?;
    std::str::from_utf8(&buffer[..length]).ok().map(str::trim_end)
}

/// An address in the executable.
pub fn entry_point() -> u64 {
    // SAFETY: the call takes only a number.
    unsafe { libc::getauxval(libc::AT_ENTRY) }
}
