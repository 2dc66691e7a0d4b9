//! Does what a snapshot could disturb, and checks that it is not.

use std::hint::black_box;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{fs, ptr, thread};

heapsight::install!();

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "unseen" => unseen(),
        "single-threaded" => single_threaded(),
        "idle-threads" => idle_threads(),
        "worker-at-exit" => worker_at_exit(),
        "file-size-limit" => file_size_limit(),
        "mapped-lock" => mapped_lock(),
        "fork" => fork(),
        "faulting-block" => faulting_block(),
        other => panic!("{other}"),
    }
}

fn churn(time: Duration, mut each_round: impl FnMut()) {
    let start = Instant::now();
    while start.elapsed() < time {
        each_round();
        black_box(vec![1u8; 1 + start.elapsed().as_micros() as usize]);
    }
}

fn unseen() {
    let reader = thread::spawn(|| {
        let (mut silent, _other) = UnixStream::pair().unwrap();
        silent.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
        silent.read(&mut [0]).unwrap_err().kind()
    });
    churn(Duration::from_millis(500), || {
        // SAFETY: the status may be null.
        assert_eq!(unsafe { libc::waitpid(-1, ptr::null_mut(), libc::WNOHANG) }, -1);
        black_box(vec![1u8; 10]);
        assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::ECHILD));
    });
    heapsight::snapshot("blocked").unwrap();
    assert_eq!(reader.join().unwrap(), io::ErrorKind::WouldBlock);
}

fn single_threaded() {
    churn(Duration::from_millis(1200), || {
        (0..100).for_each(|index| drop(black_box(Box::new(index))))
    });
    assert_eq!(fs::read_dir("/proc/self/task").unwrap().count(), 1);
}

/// Nothing allocates after the first millisecond.
fn idle_threads() {
    thread::spawn(|| thread::sleep(Duration::MAX));
    thread::sleep(Duration::from_millis(500));
    assert_eq!(fs::read_dir("/proc/self/task").unwrap().count(), 3);
}

/// The worker wakes while the last snapshot is being written.
fn worker_at_exit() {
    std::mem::forget((0..300_000).map(Box::new).collect::<Vec<_>>());
    let started = std::sync::Arc::new(std::sync::Barrier::new(2));
    let worker = started.clone();
    thread::spawn(move || {
        worker.wait();
        thread::sleep(Duration::from_millis(100));
        println!("{}", String::from("too late"));
    });
    started.wait();
}

fn file_size_limit() {
    let limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the limit is readable.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
    black_box(vec![1u8; 2 << 20]);
}

/// Gives up a lock on a mapped file while a snapshot of the peak is being written, and takes it again.
fn mapped_lock() {
    let locked = || {
        let file = fs::File::options().read(true).append(true).create(true).open("lock").unwrap();
        // SAFETY: the call takes only numbers.
        (unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } == 0)
            .then_some(file)
    };
    let file = locked().unwrap();
    // SAFETY: a new mapping, which is not read, and then unmapped.
    unsafe {
        let mapping = libc::mmap(
            ptr::null_mut(),
            4096,
            libc::PROT_READ,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        );
        black_box((0..1_000_000).map(Box::new).collect::<Vec<_>>());
        thread::sleep(Duration::from_millis(200));
        libc::munmap(mapping, 4096);
    }
    drop(file);
    assert!(locked().is_some());
}

fn fork() {
    let inherited = black_box(vec![1u8; 1111]);
    let churner = thread::spawn(|| churn(Duration::from_millis(200), || {}));
    // SAFETY: the child only allocates, which glibc allows after `fork`, and exits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let own = black_box(vec![1u8; 2222]);
        std::process::exit(black_box(own).len() as i32 % 100);
    }
    let mut status = 0;
    // SAFETY: `status` is writable.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(libc::WEXITSTATUS(status), 22);
    churner.join().unwrap();
    std::mem::forget(inherited);
}

/// Lays an empty file over a live block, so that reading the block raises `SIGBUS`.
fn faulting_block() {
    #[repr(align(4096))]
    struct Page(#[expect(dead_code)] [*const u8; 512]);
    static HELD: std::sync::atomic::AtomicPtr<Page> =
        std::sync::atomic::AtomicPtr::new(ptr::null_mut());

    let page = Box::into_raw(Box::new(Page([ptr::null(); 512])));
    HELD.store(black_box(page), std::sync::atomic::Ordering::Relaxed);
    // SAFETY: the page is ours, and is never used or freed again.
    unsafe {
        let empty = libc::memfd_create(c"empty".as_ptr(), 0);
        let flags = libc::MAP_PRIVATE | libc::MAP_FIXED;
        assert_eq!(
            libc::mmap(page.cast(), 4096, libc::PROT_READ | libc::PROT_WRITE, flags, empty, 0),
            page.cast()
        );
    }
    heapsight::snapshot("faulting").unwrap();
}
