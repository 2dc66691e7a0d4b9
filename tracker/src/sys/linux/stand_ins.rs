//! The four functions of libc's through which a program would see the tracker. The linker prefers these,
//! for the program's libraries too, and each passes the call on.

use std::ffi::c_int;
use std::io;

use super::signals::Uncancelled;
use super::timer;

/// Programs such as those with `ctrlc`, SDL or Python handle a signal only if nobody else does. So they
/// are shown the default where the tracker's handler is, and get that handler when they ask for the default.
#[cfg(any(target_env = "gnu", target_feature = "crt-static"))]
#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    use super::fatal;

    // SAFETY: by the caller's contract, each pointer is null or leads to an action.
    unsafe {
        let own = new.as_ref().and_then(|new| fatal::in_place_of(signal, new.sa_sigaction));
        let outcome = fatal::real_sigaction(signal, own.as_ref().map_or(new, |own| own), old);
        if outcome == 0 && !old.is_null() && (*old).sa_sigaction == fatal::own_handler() {
            old.write_bytes(0, 1);
        }
        outcome
    }
}

#[cfg(target_env = "gnu")]
#[unsafe(no_mangle)]
unsafe extern "C" fn signal(signal: c_int, new: libc::sighandler_t) -> libc::sighandler_t {
    use super::fatal;

    unsafe extern "C" {
        fn bsd_signal(signal: c_int, handler: libc::sighandler_t) -> libc::sighandler_t;
    }
    // SAFETY: the contract is the caller's own, and this is the same function under another name.
    unsafe {
        let old = bsd_signal(signal, new);
        if let Some(own) = fatal::in_place_of(signal, new) {
            fatal::real_sigaction(signal, &own, std::ptr::null_mut());
        }
        if old == fatal::own_handler() { libc::SIG_DFL } else { old }
    }
}

/// musl's own goes past the `sigaction` above, and cannot be linked beside this one.
#[cfg(all(target_env = "musl", target_feature = "crt-static"))]
#[unsafe(no_mangle)]
unsafe extern "C" fn signal(signal: c_int, new: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: an action is plain numbers, and the handler is the caller's to answer for.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        let new = libc::sigaction { sa_sigaction: new, sa_flags: libc::SA_RESTART, ..old };
        if sigaction(signal, &new, &mut old) == 0 { old.sa_sigaction } else { libc::SIG_ERR }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unshare(flags: c_int) -> c_int {
    // SAFETY: the contract is the caller's own.
    as_the_only_thread(|| unsafe { libc::syscall(libc::SYS_unshare, flags) } as c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setns(fd: c_int, kind: c_int) -> c_int {
    // SAFETY: the contract is the caller's own.
    as_the_only_thread(|| unsafe { libc::syscall(libc::SYS_setns, fd, kind) } as c_int)
}

/// The kernel refuses some namespaces to a process with a second thread, which may be only the timer.
fn as_the_only_thread(call: impl Fn() -> c_int) -> c_int {
    let outcome = call();
    let error = io::Error::last_os_error().raw_os_error();
    let may_be_the_timer = outcome < 0 && matches!(error, Some(libc::EINVAL | libc::EUSERS));
    let dismiss = || {
        let _uncancelled = Uncancelled::new();
        timer::dismiss()
    };
    if may_be_the_timer && dismiss() { call() } else { outcome }
}
