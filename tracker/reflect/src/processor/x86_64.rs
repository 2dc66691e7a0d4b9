use std::ops::RangeInclusive;

use gimli::{Register, Vendor, X86_64};

use super::Branch;
use crate::Memory;
use crate::program::Tls;

pub const REGISTERS: usize = 17;
pub const SP: Register = X86_64::RSP;
pub const BP: Register = X86_64::RBP;
pub const RETURN_ADDRESS: Register = X86_64::RA;
/// `rbx`, `rbp` and `r12` to `r15`.
pub const CALLEE_SAVED: [u16; 6] = [3, 6, 12, 13, 14, 15];
pub const VENDOR: Vendor = Vendor::Default;

/// What the address of an instruction is a multiple of.
pub const CODE_ALIGNMENT: usize = 1;
/// How far below its caller's stack pointer a function may have its return address.
pub const RETURN_DEPTH: RangeInclusive<u64> = 8..=8;
/// Whether a function that says nothing of its return address has it in a register. If not, it has none.
pub const HAS_LINK_REGISTER: bool = false;
/// From the thread pointer to the word that points at libc's vector of each module's thread-locals.
pub const TLS_VECTOR: u64 = 8;
/// The bits of a pointer that the processor ignores, and that an allocator may fill with a tag.
pub const TAG: u64 = 0;

/// Where a thread has the executable's thread-locals.
pub fn own_tls(thread_pointer: u64, tls: Tls) -> Option<u64> {
    thread_pointer.checked_sub(tls.size.next_multiple_of(tls.align.max(1)))
}

/// If this is the code that returns from a signal handler: how far above the stack pointer the kernel has
/// saved each register, and `pc`. Only some such code has an unwind table.
pub fn signal_frame(code: &[u8]) -> Option<([u64; REGISTERS], u64)> {
    const IN_CONTEXT: [u64; REGISTERS] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
    // mov rax, 15; syscall
    code.starts_with(&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05])
        .then(|| (IN_CONTEXT.map(|index| 40 + 8 * index), 40 + 8 * 16))
}

/// How far the stack pointer lies below the frame pointer, which is set by the instruction before `at`.
pub fn reserved_bytes(text: &[u8], at: usize) -> Option<RangeInclusive<u64>> {
    /// A frame may be aligned to as much as this.
    const MAX_ALIGNMENT: u64 = 256;
    /// A frame of this size is reserved a page at a time, so the start of its prologue does not tell it.
    const PROBED: u64 = 4096;
    let least = least_reserved(text.get(at..)?);
    Some(least..=least + if least < PROBED { MAX_ALIGNMENT } else { 1 << 20 })
}

/// The least by which the instructions after `mov rbp, rsp` lower the stack pointer.
fn least_reserved(mut code: &[u8]) -> u64 {
    let mut reserved = 0;
    loop {
        match *code {
            // push
            [0x50..=0x57, ref rest @ ..] | [0x41, 0x50..=0x57, ref rest @ ..] => code = rest,
            // and rsp, imm8 and and rsp, imm32
            [0x48, 0x83, 0xe4, _, ref rest @ ..]
            | [0x48, 0x81, 0xe4, _, _, _, _, ref rest @ ..] => {
                code = rest;
                continue;
            }
            // mov r11, rsp; sub r11, imm32, which starts a loop over the pages
            [0x49, 0x89, 0xe3, 0x49, 0x81, 0xeb, a, b, c, 0, ..] => {
                return reserved + u64::from_le_bytes([a, b, c, 0, 0, 0, 0, 0]);
            }
            // sub rsp, imm8 and sub rsp, imm32
            [0x48, 0x83, 0xec, bytes @ 0..0x80, ..] => return reserved + u64::from(bytes),
            [0x48, 0x81, 0xec, a, b, c, 0, ..] => {
                return reserved + u64::from_le_bytes([a, b, c, 0, 0, 0, 0, 0]);
            }
            _ => return reserved,
        }
        reserved += 8;
    }
}

/// Where the branch that ends at `end` goes, be it through the global offset table.
pub fn target(memory: &dyn Memory, end: u64, branch: Branch) -> Option<u64> {
    let (direct, through_table) = if branch == Branch::Call { (0xe8, 0x15) } else { (0xe9, 0x25) };
    let &[prefix, opcode, a, b, c, d] = memory.bytes(end.checked_sub(6)?, 6)? else { return None };
    let address = end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
    match (prefix, opcode) {
        (0xff, _) if opcode == through_table => memory.word(address),
        _ => (opcode == direct).then_some(address),
    }
}

/// Whether a thread that has come back to `resumed_at` can go on making calls that leave no return address
/// on its stack. `counts` tells the code that may run for long.
pub fn may_call_unseen(_: &dyn Memory, _resumed_at: u64, _counts: impl Fn(u64) -> bool) -> bool {
    false
}

/// Decodes `lea rdi, [base + offset]; call callee` into the slot and the distance to the callee.
pub fn call_with_slot(code: &[u8]) -> Option<((Register, i32), i64)> {
    let (short, long) = (|byte: u8| i32::from(byte as i8), i32::from_le_bytes);
    let (slot, length) = match *code.strip_prefix(&[0x48, 0x8d])? {
        [0x7c, 0x24, a, ..] => ((SP, short(a)), 5),
        [0xbc, 0x24, a, b, c, d, ..] => ((SP, long([a, b, c, d])), 8),
        [0x7d, a, ..] => ((BP, short(a)), 4),
        [0xbd, a, b, c, d, ..] => ((BP, long([a, b, c, d])), 7),
        _ => return None,
    };
    let [0xe8, a, b, c, d, ..] = code[length..] else { return None };
    Some((slot, length as i64 + 5 + i64::from(long([a, b, c, d]))))
}
