//! `measure` in a test binary, with the harness and the other tests allocating around it.

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;

use heapsight::{Usage, measure, measure_all_threads, measure_future, measure_with_threads};

heapsight::install!();

fn block<const N: usize>() -> Box<[u8; N]> {
    black_box(Box::new([0; N]))
}

fn figures(usage: &Usage) -> [u64; 5] {
    [usage.total_blocks, usage.total_bytes, usage.peak_bytes, usage.live_blocks, usage.live_bytes]
}

fn amid_noise(test: impl FnOnce()) {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    thread::spawn(block::<7>).join().unwrap();
                }
            });
        }
        let outcome = catch_unwind(AssertUnwindSafe(test));
        done.store(true, Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn counts_the_work_alone() {
    amid_noise(|| {
        for _ in 0..200 {
            let (_, usage) = measure(|| (0..128).for_each(|_| drop(block::<10>())));
            assert_eq!(figures(&usage), [128, 1280, 10, 0, 0]);
        }
    });
}

#[test]
fn freeing_an_older_block_hides_nothing() {
    let older = block::<1000>();
    let (_kept, usage) = measure(|| {
        drop(older);
        block::<1000>()
    });
    assert_eq!(figures(&usage), [1, 1000, 1000, 1, 1000]);
}

#[test]
fn a_realloc_is_a_new_block() {
    let mut older = Vec::<u8>::with_capacity(10);
    let ((), usage) = measure(|| {
        older.reserve_exact(100);
        older.reserve_exact(300);
        // A 32-bit system may grant any size that can be asked for.
        #[cfg(target_pointer_width = "64")]
        assert!(older.try_reserve_exact(1 << 60).is_err());
        older.shrink_to(50);
    });
    assert_eq!(figures(&usage), [3, 450, 300, 1, 50]);
}

#[test]
fn measurements_nest() {
    let (inner, outer) = measure(|| {
        let first = block::<1>();
        let (second, inner) = measure(|| {
            drop((first, block::<20>()));
            block::<300>()
        });
        drop(second);
        inner
    });
    assert_eq!(figures(&inner), [2, 320, 300, 1, 300]);
    assert_eq!(figures(&outer), [3, 321, 300, 0, 0]);
}

#[test]
fn a_panic_ends_the_measurement() {
    let ((), outer) = measure(|| {});
    assert!(catch_unwind(|| measure(|| panic!())).is_err());
    assert_eq!(figures(&measure(block::<5>).1), [1, 5, 5, 1, 5]);
    outer.assert_no_allocation();
}

#[test]
fn a_block_that_another_thread_frees_is_not_live() {
    let (sender, receiver) = mpsc::sync_channel::<Box<[u8; 100]>>(1);
    let freed = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| receiver.into_iter().for_each(|block| _ = (drop(block), freed.wait())));
        let hand_over = || _ = (sender.send(block()), freed.wait());
        hand_over();
        let ((), usage) = measure(|| (0..3).for_each(|_| hand_over()));
        drop(sender);
        assert_eq!(figures(&usage), [3, 300, 100, 0, 0]);
    });
}

#[test]
fn a_future_is_followed_from_thread_to_thread() {
    let mut polls = 0;
    let work = std::future::poll_fn(|_| {
        polls += 1;
        std::mem::forget(block::<100>());
        if polls < 3 { Poll::Pending } else { Poll::Ready(()) }
    });
    let mut future = Box::pin(measure_future(measure_future(work)));
    let mut poll_elsewhere = || {
        let poll =
            || (block::<7>(), future.as_mut().poll(&mut Context::from_waker(Waker::noop()))).1;
        thread::scope(|scope| scope.spawn(poll).join().unwrap())
    };
    assert!(poll_elsewhere().is_pending() && poll_elsewhere().is_pending());
    let Poll::Ready((((), inner), outer)) = poll_elsewhere() else { panic!() };
    assert_eq!([figures(&inner), figures(&outer)], [[3, 300, 300, 3, 300]; 2]);
}

const MEGA: u64 = 1_000_000;

fn megabyte() {
    black_box(vec![0u8; MEGA as usize]);
}

#[test]
fn threads_that_the_work_starts_are_taken_in_and_no_others() {
    let stranger = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| (stranger.wait(), thread::spawn(megabyte).join(), stranger.wait()));
        let ((), usage) = measure_with_threads(|| {
            let child = thread::spawn(|| (megabyte(), thread::spawn(megabyte).join()));
            thread::scope(|scope| _ = scope.spawn(megabyte));
            let _ = (stranger.wait(), stranger.wait(), child.join());
        });
        assert_eq!(usage.total_bytes / MEGA, 3);
    });
    assert_eq!(measure(|| thread::spawn(megabyte).join()).1.total_bytes / MEGA, 0);
}

#[test]
fn a_pool_that_already_runs_can_be_taken_in() {
    let turn = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| (turn.wait(), drop(black_box(vec![0u8; 1 << 30])), turn.wait()));
        let (_, usage) = measure_all_threads(|| (turn.wait(), turn.wait()));
        assert_eq!(
            [usage.total_bytes, usage.peak_bytes, usage.live_bytes].map(|bytes| bytes >> 30),
            [1, 1, 0]
        );
    });
}

#[test]
fn a_failed_assertion_names_the_sites_and_types_to_blame() {
    let line = line!() + 2;
    let (_kept, usage) = measure(|| {
        drop(black_box(Vec::<u32>::with_capacity(250)));
        black_box(String::with_capacity(30))
    });
    usage.assert_blocks_at_most(2).assert_bytes_at_most(1030).assert_peak_at_most(1000);
    let failure = |check: fn(&Usage) -> &Usage| {
        *catch_unwind(|| check(&usage)).unwrap_err().downcast::<String>().unwrap()
    };
    let names = |message: &str| ["Vec<u32>", "String"].map(|name| message.contains(name));

    let total = failure(Usage::assert_no_allocation);
    assert!(
        total.starts_with("expected no allocation, but the work allocated 1,030 bytes in 2 blocks"),
        "{total}"
    );
    assert!(
        names(&total) == [true, true] && total.contains(&format!("measure.rs:{line}")),
        "{total}"
    );
    assert_eq!(names(&failure(|usage| usage.assert_peak_at_most(999))), [true, false]);
    assert_eq!(names(&failure(Usage::assert_nothing_live)), [false, true]);
    assert!(catch_unwind(|| usage.assert_blocks_at_most(1)).is_err());
    assert!(catch_unwind(|| usage.assert_bytes_at_most(1029)).is_err());
}
