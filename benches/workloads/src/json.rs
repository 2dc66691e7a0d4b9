//! serde_json parses a document of a few megabytes to a value tree, over and over.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::words::word;

const RECORDS: u64 = 10_000;
const ROUNDS: usize = 30;

pub fn on_one_thread() -> u64 {
    parse(&document())
}

pub fn on_two_threads() -> u64 {
    let text = document();
    std::thread::scope(|scope| {
        let other = scope.spawn(|| parse(&text));
        parse(&text) + other.join().unwrap()
    })
}

fn parse(text: &str) -> u64 {
    (0..ROUNDS).map(|_| weigh(&serde_json::from_str(text).unwrap())).sum()
}

fn weigh(value: &Value) -> u64 {
    match value {
        Value::Array(items) => items.iter().map(weigh).sum(),
        Value::Object(fields) => fields.values().map(weigh).sum(),
        Value::String(text) => text.len() as u64,
        other => other.as_u64().unwrap_or(1),
    }
}

fn document() -> String {
    let rng = &mut Rng::with_seed(1);
    let records: Vec<_> = (0..RECORDS).map(|id| record(id, rng).to_string()).collect();
    format!("[{}]", records.join(","))
}

fn record(id: u64, rng: &mut Rng) -> Value {
    let tags: Vec<_> = (0..rng.u8(..6)).map(|_| word(rng)).collect();
    let lines: Vec<_> = (0..rng.u8(1..5))
        .map(|_| json!({ "item": word(rng), "count": rng.u8(1..10), "cents": rng.u16(..) }))
        .collect();
    json!({
        "id": id,
        "paid": rng.bool(),
        "customer": { "name": word(rng), "address": { "street": word(rng), "city": word(rng) } },
        "tags": tags,
        "lines": lines,
    })
}
