//! Finds the return addresses of the current thread.
//!
//! Either `Unwinder` has `new`, `unwind` (which returns a hash of the stack), `stack` and `is_cut` (which
//! describe the stack that was unwound last), and `guess` and `teach` (a way round unwinding it again).

#[cfg(not(portable))]
mod fast;
#[cfg(portable)]
mod portable;

#[cfg(not(portable))]
pub use fast::Unwinder;
#[cfg(portable)]
pub use portable::{CAN_UNWIND, Unwinder};

/// The size of what `teach` can remember about a stack.
pub const ANSWER_BITS: u32 = 18;
/// A stack that is deeper loses its outer frames.
const MAX_DEPTH: usize = 1024;

/// Called once, before any stack is unwound.
pub fn prepare() {
    #[cfg(not(portable))]
    crate::sys::eh_frame::prepare();
}
