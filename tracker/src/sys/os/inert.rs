//! Where nothing can be tracked. The allocator passes every call on, and so only the API reaches this.

// It needs only std.
#[path = "windows/private.rs"]
pub mod private;

use std::ffi::{CStr, OsString};

pub const CAN_TRACK: bool = false;

pub fn variable(_: &CStr) -> Option<OsString> {
    None
}

pub fn parent_id() -> u32 {
    0
}

pub fn at_exit(_: extern "C" fn()) {}

pub fn in_forked_child(_: extern "C" fn()) {}

pub fn pin_library() {}

pub mod thread {
    use std::ffi::c_void;
    use std::io;

    pub type Outcome = ();

    pub unsafe fn spawn(_: extern "system" fn(*mut c_void), _: *mut c_void) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub mod signals {
    pub use {Undisturbed as KeptErrno, Undisturbed as Uncancelled};

    pub struct Undisturbed;

    impl Undisturbed {
        pub fn new() -> Self {
            Self
        }

        pub fn forget_failed_write(&self) {}
    }
}

pub mod stderr {
    use std::io::{self, Write};

    pub fn remember() {}

    pub fn write(text: &[u8]) {
        let _ = io::stderr().write_all(text);
    }
}
