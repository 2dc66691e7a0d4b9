//! Linux, libc and raw memory behind safe functions. Unless one says otherwise, it neither
//! allocates nor takes a lock, and so may run inside the allocator.

pub mod arena;
pub mod child;
pub mod clock;
#[cfg(not(feature = "portable-unwinder"))]
pub mod eh_frame;
pub mod fatal;
pub mod frozen_heap;
pub mod frozen_memory;
pub mod pages;
pub mod process;
pub mod registers;
pub mod room;
pub mod signals;
pub mod stack;
pub mod stderr;
pub mod thread;
