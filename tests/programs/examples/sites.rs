//! Allocates in many ways. The comment on each case lists the types that its line allocates.
#![allow(dead_code, clippy::result_large_err)]

use std::collections::*;
use std::error::Error;
use std::ffi::{CString, OsString};
use std::hint::black_box as hide;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, mpsc};

use bytes::{Bytes, BytesMut};

heapsight::install!();

/// Each `N` has a layout of its own, so that the optimiser merges no two cases.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Row<const N: usize>([u64; N]);

fn row<const N: usize>() -> Row<N> {
    hide(Row([7; N]))
}

fn rows<const N: usize>() -> impl Iterator<Item = Row<N>> {
    (0..hide(100)).map(|index| Row([index; N]))
}

#[inline(never)]
fn case<T>(make: impl FnOnce() -> T) {
    std::mem::forget(hide(make()));
}

#[inline(always)]
fn with<T, R>(mut value: T, change: impl FnOnce(&mut T) -> R) -> T {
    std::mem::forget(change(hide(&mut value)));
    value
}

#[rustfmt::skip]
fn vectors() {
    case(|| with(Vec::new(), |all| all.push(row::<1>()))); // Vec<Row<1>>
    case(|| Vec::<Row<2>>::with_capacity(hide(9))); // Vec<Row<2>>
    case(|| vec![row::<3>(); hide(9)]); // Vec<Row<3>>
    case(|| vec![0u32; hide(9)]); // Vec<u32>
    case(|| vec![row::<4>(), row()]); // Vec<Row<4>>
    case(|| rows::<5>().collect::<Vec<_>>()); // Vec<Row<5>>
    case(|| rows::<6>().filter(|row| row.0[0] > 3).collect::<Vec<_>>()); // Vec<Row<6>>
    case(|| with(Vec::new(), |all| all.extend(rows::<7>()))); // Vec<Row<7>>
    case(|| hide(&[row::<8>()][..]).to_vec()); // Vec<Row<8>>
    case(|| with(Vec::new(), |all| all.resize(hide(9), row::<9>()))); // Vec<Row<9>>
    case(|| rows::<10>().collect::<Box<[_]>>()); // Box<[Row<10>]>
    case(|| with(VecDeque::new(), |all| all.push_back(row::<11>()))); // VecDeque<Row<11>>
    case(|| rows::<12>().collect::<VecDeque<_>>()); // VecDeque<Row<12>>
    case(|| with(BinaryHeap::new(), |all| all.push(row::<13>()))); // BinaryHeap<Row<13>>
    let nested = vec![vec![1u16]];
    case(|| hide(&nested).clone()); // Vec<Vec<u16>> and Vec<u16>
    case(|| vec![vec![1i64; hide(3)]; hide(3)]); // Vec<Vec<i64>> and Vec<i64>
    let names = vec![String::from("name")];
    case(|| hide(&names).clone()); // String and Vec<String>
    let queues = VecDeque::from([vec![1i16]]);
    case(|| hide(&queues).clone()); // Vec<i16> and VecDeque<Vec<i16>>
}

#[rustfmt::skip]
fn text() {
    case(|| String::from(hide("text"))); // String
    case(|| (hide("text").to_owned(), 1u8)); // String
    case(|| hide(123).to_string()); // String
    case(|| format!("{} and {}", hide(1), hide("two"))); // String
    case(|| with(String::new(), |text| text.push_str(hide("text")))); // String
    case(|| hide("Text").to_uppercase()); // String
    case(|| hide(["a", "b"]).join(", ")); // String
    case(|| hide("text").chars().rev().collect::<String>()); // String
    case(|| (hide("text").as_bytes().to_vec(), 1u64)); // Vec<u8>
    case(|| Box::<str>::from(hide("text"))); // Box<str>
    let boxed = Box::<str>::from("text");
    case(|| (hide(&boxed).clone(), 1u64)); // Box<str>
    case(|| with(String::new(), |text| hide(&b"text"[..]).read_to_string(text))); // String
    case(|| hide(Path::new("a")).join("b")); // PathBuf
    case(|| with(PathBuf::new(), |path| path.push(hide("a")))); // PathBuf
    case(|| with(OsString::new(), |text| text.push(hide("a")))); // OsString
    case(|| CString::new(hide("text"))); // CString
}

#[rustfmt::skip]
fn pointers() {
    case(|| Box::new(row::<14>())); // Box<Row<14>>
    case(|| Box::new([row::<15>(), row()])); // Box<[Row<15>; 2]>
    case(|| (Box::<Mutex<u128>>::default(), 1)); // Box<Mutex<u128>>
    case(|| Box::new(std::io::Error::from_raw_os_error(hide(1))) as Box<dyn Error>); // Box<io::Error>
    let boxed = Box::new(row::<16>());
    case(|| hide(&boxed).clone()); // Box<Row<16>>
    case(|| Rc::new(row::<17>())); // Rc<Row<17>>
    case(|| Arc::new(Mutex::new(row::<18>()))); // Arc<Mutex<Row<18>>>
    case(|| Arc::<str>::from(hide("text"))); // Arc<str>
    case(|| (Rc::<str>::from(hide("text")), 1u64)); // Rc<str>
    case(|| Arc::<[Row<19>]>::from(hide(&[row()][..]))); // Arc<[Row<19>]>
    case(|| rows::<20>().collect::<Rc<[_]>>()); // Rc<[Row<20>]>
    case(|| Arc::<Row<21>>::new_cyclic(|_| row())); // Arc<Row<21>>
    case(|| Box::new(adder(row()))); // Box<adder::{closure#0}>
    case(|| Box::pin(serve(row()))); // Box<serve::{async fn}>
}

fn adder(row: Row<22>) -> impl Fn() -> u64 {
    move || row.0.iter().sum()
}

async fn serve(row: Row<23>) {
    std::future::pending::<()>().await;
    hide(row);
}

#[rustfmt::skip]
fn maps() {
    case(|| with(HashMap::new(), |map| map.insert(1u8, row::<24>()))); // HashMap<u8, Row<24>>
    case(|| HashMap::<u8, Row<25>>::with_capacity(hide(9))); // HashMap<u8, Row<25>>
    case(|| with(HashMap::new(), |map| _ = map.entry(1u8).or_insert(row::<26>()))); // HashMap<u8, Row<26>>
    case(|| rows::<27>().zip(0u8..).collect::<HashMap<_, _>>()); // HashMap<Row<27>, u8>
    case(|| rows::<28>().collect::<HashSet<_>>()); // HashSet<Row<28>>
    let map = HashMap::from([(1u16, vec![1i32])]);
    case(|| hide(&map).clone()); // HashMap<u16, Vec<i32>> and Vec<i32>
    case(|| with(BTreeMap::new(), |map| map.extend((0u8..).zip(rows::<29>())))); // BTreeMap<u8, Row<29>>
    case(|| with(BTreeSet::new(), |set| set.insert(row::<30>()))); // BTreeSet<Row<30>>
    case(|| rows::<31>().collect::<LinkedList<_>>()); // LinkedList<Row<31>>
}

#[rustfmt::skip]
fn messages() {
    case(|| with(mpsc::channel(), |(sender, _)| sender.send(row::<32>()))); // mpsc::channel<Row<32>>
    case(|| mpsc::sync_channel::<Row<33>>(hide(9))); // mpsc::channel<Row<33>>
    case(|| with(crossbeam_channel::unbounded(), |(sender, _)| sender.send(row::<34>()))); // crossbeam_channel::channel<Row<34>>
    case(|| crossbeam_channel::bounded::<Row<35>>(hide(9))); // crossbeam_channel::channel<Row<35>>
    case(|| tokio::sync::mpsc::channel::<Row<36>>(hide(9))); // tokio::mpsc::channel<Row<36>>
    case(|| (tokio::sync::oneshot::channel::<Row<37>>(), 1)); // tokio::oneshot::channel<Row<37>>
    case(|| with(BytesMut::new(), |bytes| bytes.extend_from_slice(hide(b"text")))); // bytes::BytesMut
    case(|| Bytes::copy_from_slice(hide(b"text"))); // bytes::Bytes
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    case(|| runtime.spawn(serve(row()))); // tokio::task<serve::{async fn}>
}

/// Two types of one layout, whose generic functions the optimiser merges.
mod twins {
    use super::{HashMap, case, hide, with};

    #[derive(Clone)]
    pub struct Left([u32; 77]);
    #[derive(Clone)]
    pub struct Right([u32; 77]);

    #[rustfmt::skip]
    pub fn fill() {
        case(|| with(Vec::new(), |all| all.push(Left([hide(1); 77])))); // Vec<twins::Left>
        case(|| with(Vec::new(), |all| all.push(Right([hide(2); 77])))); // Vec<twins::Right>
        case(|| with(HashMap::new(), |map| map.insert(1, Left([hide(1); 77])))); // HashMap<i32, twins::Left>
        case(|| with(HashMap::new(), |map| map.insert(2, Right([hide(2); 77])))); // HashMap<i32, twins::Right>
    }
}

fn main() {
    vectors();
    text();
    pointers();
    maps();
    messages();
    twins::fill();
}
