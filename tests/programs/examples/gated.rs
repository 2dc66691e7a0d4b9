//! Three benchmarks for the regression gate. The tests copy this file into a project, and edit it there.

use std::hint::black_box;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

heapsight::install!();

const ORDERS: u32 = 2_000;
const WORKERS: u32 = 4;

#[derive(Clone)]
struct Order {
    items: Vec<u32>,
}

fn main() {
    let name = std::env::args().nth(1).expect("the name of a benchmark");
    let (sum, usage) = heapsight::measure_with_threads(match name.as_str() {
        "single" => single,
        "threaded" => threaded,
        _ => tasks,
    });
    usage.record("orders");
    assert_eq!(sum, ORDERS * 3);
}

#[inline(never)]
fn order(number: u32) -> Order {
    black_box(Order { items: vec![number; 3] })
}

fn count_items(order: &Order) -> u32 {
    // A clone goes here.
    order.items.len() as u32
}

fn single() -> u32 {
    let orders: Vec<_> = (0..ORDERS).map(order).collect();
    orders.iter().map(count_items).sum()
}

fn threaded() -> u32 {
    let (sender, receiver) = mpsc::channel();
    let next = Arc::new(Mutex::new(0..ORDERS));
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            let (sender, next) = (sender.clone(), Arc::clone(&next));
            scope.spawn(move || {
                let numbers = std::iter::from_fn(|| next.lock().unwrap().next());
                numbers.for_each(|number| sender.send(order(number)).unwrap());
            });
        }
        drop(sender);
        receiver.iter().map(|order| count_items(&order)).sum()
    })
}

fn tasks() -> u32 {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        for number in 0..ORDERS {
            let sender = sender.clone();
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                sender.send(order(number)).ok();
            });
        }
        drop(sender);
        let mut sum = 0;
        while let Some(order) = receiver.recv().await {
            sum += count_items(&order);
        }
        sum
    })
}
