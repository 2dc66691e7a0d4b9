//! Guards that keep the tracker's system calls from showing in the program.

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn GetLastError() -> u32;
    safe fn SetLastError(error: u32);
}

/// Puts the thread's last error back when dropped.
pub struct KeptErrno(u32);

impl KeptErrno {
    pub fn new() -> Self {
        Self(GetLastError())
    }
}

impl Drop for KeptErrno {
    fn drop(&mut self) {
        SetLastError(self.0);
    }
}

pub use KeptErrno as Uncancelled;

/// Nothing interrupts a thread on Windows, so this only keeps the last error.
pub struct Undisturbed(KeptErrno);

impl Undisturbed {
    pub fn new() -> Self {
        Self(KeptErrno::new())
    }

    pub fn forget_failed_write(&self) {}
}
