//! A catalogue on loopback, with a leak. `docs/services.md` finds it while the service runs.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tracing::info_span;
use tracing_subscriber::prelude::*;

#[cfg(feature = "heapsight")]
heapsight::install!();

struct Shop {
    products: HashMap<u32, Product>,
    requests: AtomicU64,
    /// What is being served right now, for whoever looks into a slow request.
    in_flight: Mutex<HashMap<u64, Trace>>,
}

struct Product {
    name: String,
    cents: u32,
    tags: Vec<String>,
}

struct Trace {
    _headers: HeaderMap,
    _log: String,
}

async fn product(
    State(shop): State<Arc<Shop>>,
    Path(id): Path<u32>,
    headers: HeaderMap,
) -> Result<Json<Value>, StatusCode> {
    let _request = info_span!("request").entered();
    let request = shop.begin(headers);
    // The leak: this returns early, and the trace stays in flight for ever.
    let product = shop.products.get(&id).ok_or(StatusCode::NOT_FOUND)?;
    let page = info_span!("render").in_scope(|| product.render(id));
    shop.in_flight.lock().unwrap().remove(&request);
    Ok(Json(page))
}

impl Shop {
    fn open() -> Self {
        let product = |id| Product {
            name: format!("Product {id}"),
            cents: 100 + id,
            tags: (0..4).map(|tag| format!("tag-{}", (id + tag) % 50)).collect(),
        };
        let products = (0..980).map(|id| (id, product(id))).collect();
        Self { products, requests: AtomicU64::new(0), in_flight: Mutex::default() }
    }

    fn begin(&self, headers: HeaderMap) -> u64 {
        let request = self.requests.fetch_add(1, Ordering::Relaxed);
        let trace = Trace { _headers: headers, _log: "begun\n".repeat(500) };
        self.in_flight.lock().unwrap().insert(request, trace);
        request
    }
}

impl Product {
    fn render(&self, id: u32) -> Value {
        json!({ "id": id, "name": self.name, "cents": self.cents, "tags": self.tags })
    }
}

fn main() -> std::io::Result<()> {
    #[cfg(feature = "heapsight")]
    let layer = heapsight::layer();
    // A registry with no layer at all never frees its spans.
    #[cfg(not(feature = "heapsight"))]
    let layer = tracing_subscriber::layer::Identity::new();
    let subscriber = tracing_subscriber::registry().with(layer);
    tracing::subscriber::set_global_default(subscriber).expect("there is no other");

    let routes = Router::new().route("/products/{id}", get(product));
    let routes = routes.with_state(Arc::new(Shop::open()));
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        println!("pid {} port {}", std::process::id(), listener.local_addr()?.port());
        axum::serve(listener, routes).await
    })
}
