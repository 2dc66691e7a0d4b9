//! The README's example, whose heap follows from its constants.

use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{Build, Program, Run, row};

static SHOP: LazyLock<Run> = LazyLock::new(|| Program::new("shop", Build::Dev).run());

const PRODUCTS: u64 = 2_000;
const VISITORS: u64 = 10_000;
const WAITING_ORDERS: u64 = VISITORS / 4 - VISITORS / 10;
/// Growing by doubling, a history of 33 views of 16 bytes has room for 64.
const HISTORY_BYTES: u64 = 64 * 16;
/// Two products, in the smallest `Vec` that `push` makes.
const CART_BYTES: u64 = 4 * 8;
const INVOICE_BYTES: u64 = 4096;

fn at_closing(arguments: &[&str]) -> Vec<Value> {
    SHOP.rows(&[arguments, &["--at", "closing"]].concat())
}

fn figures(row: &Value, blocks: &str, bytes: &str) -> (u64, u64) {
    (row[blocks].as_u64().unwrap(), row[bytes].as_u64().unwrap())
}

fn live(row: &Value) -> (u64, u64) {
    figures(row, "live_blocks", "live_bytes")
}

#[test]
fn types_have_their_exact_sizes() {
    let rows = at_closing(&["types"]);
    let of = |name| live(row(&rows, "type", name));
    assert_eq!(of("Vec<shop::PageView>"), (VISITORS, VISITORS * HISTORY_BYTES));

    // Two counts, two strings and a price.
    assert_eq!(of("Arc<shop::Product>"), (PRODUCTS, PRODUCTS * (16 + 2 * 24 + 8)));

    let carts = VISITORS - VISITORS / 4 + WAITING_ORDERS;
    assert_eq!(of("Vec<Arc<shop::Product>>"), (carts, carts * CART_BYTES));

    // 16,384 buckets, each a padded key, three containers and a control byte; then a spare group.
    let (tables, table_bytes) = of("HashMap<u32, shop::Session>");
    assert_eq!(tables, 1);
    assert!([8, 16].contains(&(table_bytes - 16_384 * (8 + 3 * 24 + 1))), "{table_bytes}");
}

#[test]
fn sites_name_the_lines_that_allocate() {
    let source = include_str!("../../examples/shop.rs");
    let rows = at_closing(&["sites"]);
    let at = |code: &str| {
        let line = 1 + source.lines().position(|line| line.contains(code)).unwrap();
        rows.iter().find(|row| row["site"]["line"] == line).expect(code)
    };

    let history = at("self.history.push");
    assert_eq!(history["site"]["function"], "shop::Session::view");
    let growth_bytes = (4 + 8 + 16 + 32 + 64) * 16;
    let totals = figures(history, "total_blocks", "total_bytes");
    assert_eq!(totals, (VISITORS * 5, VISITORS * growth_bytes));

    let invoices = at("String::with_capacity");
    assert_eq!(live(invoices), (WAITING_ORDERS, WAITING_ORDERS * INVOICE_BYTES));
    assert_eq!(invoices["total_blocks"], VISITORS / 4);
}

#[test]
fn the_session_cache_and_the_order_queue_hold_the_heap() {
    let rows = at_closing(&["dominators"]);
    let retained = |path| row(&rows, "path", path)["retained_bytes"].as_u64().unwrap();
    assert_eq!(rows[0]["path"], "shop::SESSIONS");
    assert_eq!(retained("shop::SESSIONS[*].history"), VISITORS * HISTORY_BYTES);

    // The catalogue shares the products, so the queue alone holds only these.
    let queue_bytes = 2048 * 2 * 24;
    assert_eq!(
        retained("shop::main::shop.orders"),
        queue_bytes + WAITING_ORDERS * (CART_BYTES + INVOICE_BYTES)
    );
}
