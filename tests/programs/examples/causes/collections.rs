//! Collections that gain more than they lose.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hint::black_box;
use std::rc::{Rc, Weak};
use std::sync::{Mutex, mpsc};

use crate::serve;

struct Response {
    body: Vec<u8>,
}

#[derive(Default)]
struct Cache {
    entries: HashMap<u32, Response>,
    order: VecDeque<u32>,
}

impl Cache {
    fn store(&mut self, key: u32, limit: usize) {
        self.entries.insert(key, Response { body: vec![1; 1000] });
        self.order.push_back(key);
        if self.order.len() > limit {
            let evicted = self.order.pop_front().and_then(|key| self.entries.remove(&key));
            black_box(evicted.map(|response| response.body));
        }
    }
}

#[derive(Default)]
struct Proxy {
    pages: Cache,
    sessions: Cache,
}

pub fn healthy() {
    let mut proxy = Proxy::default();
    serve(5000, |id| {
        proxy.pages.store(id, 2000);
        proxy.sessions.store(id, 1000);
    });
    black_box(&proxy);
}

/// Pages are evicted, and take more room. Sessions never are.
pub fn cache() {
    let mut proxy = Proxy::default();
    serve(10_000, |id| {
        proxy.pages.store(id, 8000);
        if id % 8 == 0 {
            proxy.sessions.store(id, usize::MAX);
        }
    });
    black_box(&proxy);
}

struct Metrics {
    scraped: BTreeMap<&'static str, Vec<f64>>,
    unscraped: BTreeMap<&'static str, Vec<f64>>,
}

static METRICS: Mutex<Metrics> =
    Mutex::new(Metrics { scraped: BTreeMap::new(), unscraped: BTreeMap::new() });

/// One histogram keeps a window of samples, and the other keeps them all.
pub fn telemetry() {
    const WINDOW: usize = 1 << 18;
    const ROUTES: [&str; 4] = ["/", "/cart", "/login", "/search"];
    METRICS.lock().unwrap().scraped = ROUTES.map(|route| (route, vec![1.; WINDOW])).into();
    serve(8000, |id| {
        let (mut metrics, route) = (METRICS.lock().unwrap(), ROUTES[id as usize % 4]);
        metrics.scraped.get_mut(route).unwrap()[id as usize % WINDOW] = id.into();
        metrics.unscraped.entry(route).or_default().extend([f64::from(id); 16]);
    });
}

struct Document {
    text: Vec<u8>,
    views: RefCell<Vec<Rc<View>>>,
}

enum View {
    Preview { document: Weak<Document> },
    Editor { document: Rc<Document> },
}

fn open(view: fn(&Rc<Document>) -> View) -> Rc<Document> {
    let document = Rc::new(Document { text: vec![1; 2000], views: RefCell::default() });
    document.views.borrow_mut().push(Rc::new(view(&document)));
    document
}

/// A preview points back at its document weakly, and an editor strongly.
pub fn cycle() {
    let preview = |document: &_| View::Preview { document: Rc::downgrade(document) };
    let templates: Vec<_> = (0..3000).map(|_| open(preview)).collect();
    serve(500, |_| {
        let edited = open(|document| View::Editor { document: Rc::clone(document) });
        black_box(match &*edited.views.borrow()[0] {
            View::Editor { document } => document.text.len(),
            View::Preview { document } => document.strong_count(),
        });
    });
    black_box(&templates);
}

struct Workers {
    thumbnails: mpsc::Receiver<Response>,
    audit: mpsc::Receiver<Response>,
}

/// The thumbnails' backlog is long and stays so. The audit log handles three messages in four.
pub fn queue() {
    let ((to_thumbnails, thumbnails), (to_audit, audit)) = (mpsc::channel(), mpsc::channel());
    let workers = Workers { thumbnails, audit };
    let message = || Response { body: vec![1; 1000] };
    (0..5000).for_each(|_| to_thumbnails.send(message()).unwrap());
    serve(4000, |id| {
        to_thumbnails.send(message()).unwrap();
        workers.thumbnails.recv().unwrap();
        to_audit.send(message()).unwrap();
        if id % 4 != 0 {
            workers.audit.recv().unwrap();
        }
    });
    black_box(&workers);
}
