//! Hears of the signals that are about to end the program, and then lets them.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::{mem, ptr};

use once_cell::race::OnceRef;

use super::signals::{KeptErrno, Uncancelled, Undisturbed, set_of};
use super::spare::Stack;
use super::{clock, thread};

const SIGNALS: [c_int; 4] = [libc::SIGABRT, libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

/// What to do about one. It runs in a signal handler, at any point of the program.
pub type Hook = fn(Omen);

#[derive(Clone, Copy)]
pub struct Omen(c_int);

static HOOK: OnceRef<'static, Hook> = OnceRef::new();
/// The process that is being ended, which a child of `fork` is not, and the thread that sees to it.
static DYING: AtomicU64 = AtomicU64::new(0);
static DYING_SINCE_NS: AtomicU64 = AtomicU64::new(0);
/// `timeout` signals its child and then its group. So soon after the first, a signal is the same one.
const ECHO_NS: u64 = 500_000_000;

/// Takes only the signals that have their default action. It is called again after `fork`, with the same
/// hook, since the child may be process 1 or no longer be.
pub fn catch(hook: &'static Hook) {
    let _ = HOOK.set(hook);
    for signal in SIGNALS {
        if [libc::SIG_DFL, own_handler()].contains(&action_of(signal).sa_sigaction) {
            set_action(signal, in_place_of(signal, libc::SIG_DFL));
        }
    }
}

/// The tracker's action, if it is to stand in for this handler.
pub(super) fn in_place_of(signal: c_int, handler: libc::sighandler_t) -> Option<libc::sigaction> {
    let is_watched = handler == libc::SIG_DFL && SIGNALS.contains(&signal) && HOOK.get().is_some();
    // The kernel drops what process 1 does not handle, and a handler would interrupt its waits.
    (is_watched && (signal == libc::SIGABRT || IS_HIDDEN && pid() != 1)).then(|| libc::sigaction {
        sa_sigaction: own_handler(),
        sa_flags: libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NODEFER,
        ..default_action()
    })
}

/// Keeps a thread from ending the process in some other way, while another sees a signal through.
pub fn stand_aside_if_dying() {
    let _uncancelled = Uncancelled::new();
    while DYING.load(Relaxed) >> 32 == pid() {
        // SAFETY: the call has no arguments.
        unsafe { libc::pause() };
    }
}

impl Omen {
    /// Halts a thread, which would be dead by now without the tracker and must not go on working.
    pub fn halt(self, tid: u32) {
        if tid != thread::tid() {
            // SAFETY: the call takes only numbers.
            unsafe { libc::syscall(libc::SYS_tgkill, pid(), tid, self.0) };
        }
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let _errno = KeptErrno::new();
    // A handler that has replaced this one may call it in turn, and then the program means to live.
    let action = action_of(signal);
    if action.sa_sigaction != own_handler() {
        return;
    }
    // SAFETY: with `SA_SIGINFO` the kernel passes this.
    let is_from_a_thread =
        action.sa_flags & libc::SA_SIGINFO != 0 && unsafe { (*info).si_code } == libc::SI_TKILL;
    if pid() == 1 && !is_from_a_thread {
        return;
    }
    let this_thread = pid() << 32 | u64::from(thread::tid());
    let first = DYING.fetch_update(AcqRel, Acquire, |who| {
        (who >> 32 != pid()).then(|| {
            DYING_SINCE_NS.store(clock::coarse(), Relaxed);
            this_thread
        })
    });
    let is_echo = || clock::coarse().saturating_sub(DYING_SINCE_NS.load(Relaxed)) < ECHO_NS;
    match first {
        Ok(_) => run_hook(Omen(signal)),
        Err(who) if who != this_thread && (is_from_a_thread || is_echo()) => stand_aside_if_dying(),
        Err(_) if !is_from_a_thread && is_echo() => return,
        // A second Ctrl-C ends the program at once.
        Err(_) => {}
    }
    set_action(signal, None);
    // SAFETY: the old mask may be null.
    unsafe {
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(&[signal]), ptr::null_mut());
        libc::raise(signal);
    }
}

fn run_hook(omen: Omen) {
    // `abort` gets through even to a thread that is in the middle of the tracker's own work.
    let Some(hook) = HOOK.get().filter(|_| !Undisturbed::is_active()) else { return };
    if !is_on_signal_stack() {
        return hook(omen);
    }
    // That stack is tiny. The kernel would take it for free once it is left, so no signal may come.
    let _undisturbed = Undisturbed::new();
    // SAFETY: only the first thread to get a signal comes here, and the process ends with it.
    unsafe { Stack::LastWords.run(&mut || hook(omen)) }
}

/// Whether `stand_ins` can hide the handler. A shared musl has no second name for `sigaction`.
const IS_HIDDEN: bool = cfg!(any(target_env = "gnu", target_feature = "crt-static"));

unsafe extern "C" {
    #[cfg_attr(any(target_env = "gnu", target_feature = "crt-static"), link_name = "__sigaction")]
    #[cfg_attr(
        not(any(target_env = "gnu", target_feature = "crt-static")),
        link_name = "sigaction"
    )]
    pub(super) fn real_sigaction(
        signal: c_int,
        new: *const libc::sigaction,
        old: *mut libc::sigaction,
    ) -> c_int;
}

pub(super) fn own_handler() -> libc::sighandler_t {
    // A function may have several addresses, and a static has one value.
    static HANDLER: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) = on_signal;
    HANDLER as libc::sighandler_t
}

fn default_action() -> libc::sigaction {
    // SAFETY: it is plain numbers, and `SIG_DFL` is 0.
    unsafe { mem::zeroed() }
}

fn action_of(signal: c_int) -> libc::sigaction {
    let mut action = default_action();
    // SAFETY: `action` is writable.
    unsafe { real_sigaction(signal, ptr::null(), &mut action) };
    action
}

/// None is the default.
fn set_action(signal: c_int, own: Option<libc::sigaction>) {
    // SAFETY: the handler is the default or `on_signal`, which has the signature that the flags name.
    unsafe { real_sigaction(signal, &own.unwrap_or_else(default_action), ptr::null_mut()) };
}

fn is_on_signal_stack() -> bool {
    // SAFETY: `stack_t` is plain numbers, and writable.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        stack.ss_flags & libc::SS_ONSTACK != 0
    }
}

fn pid() -> u64 {
    std::process::id().into()
}
