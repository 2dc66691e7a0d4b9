//! A day in a web shop that uses more memory than it should. Run it, and ask heapsight why:
//!
//! ```text
//! cargo run --example shop
//! cargo run --bin heapsight -- dominators
//! cargo run --bin heapsight -- types --since opening
//! ```

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex};

heapsight::install!();

const PRODUCTS: u32 = 2_000;
const VISITORS: u32 = 10_000;
const PAGES_PER_VISIT: u32 = 33;
const INVOICE_BYTES: usize = 4096;

/// Nothing ever evicts a session.
static SESSIONS: LazyLock<Mutex<HashMap<u32, Session>>> = LazyLock::new(Mutex::default);

fn main() {
    let mut shop = Shop { catalogue: load_catalogue(), orders: VecDeque::new(), takings_cents: 0 };
    snapshot("opening");

    for visitor in 0..VISITORS {
        shop.serve(visitor);
        // One visitor in four buys, but the warehouse ships only one order for every ten.
        if visitor % 4 == 0 {
            shop.check_out(visitor);
        }
        if visitor % 10 == 0 {
            shop.ship();
        }
    }

    snapshot("closing");
    shop.print_accounts();
}

/// heapsight takes snapshots by itself too. These two have names, to compare them by.
fn snapshot(label: &str) {
    if let Err(error) = heapsight::snapshot(label) {
        eprintln!("no snapshot at {label}: {error}");
    }
}

struct Shop {
    catalogue: BTreeMap<u32, Arc<Product>>,
    orders: VecDeque<Order>,
    takings_cents: u64,
}

struct Product {
    name: String,
    description: String,
    price_cents: u64,
}

struct Session {
    user_agent: String,
    history: Vec<PageView>,
    cart: Vec<Arc<Product>>,
}

struct PageView {
    product: Arc<Product>,
    seconds: u32,
}

struct Order {
    items: Vec<Arc<Product>>,
    invoice: String,
}

fn load_catalogue() -> BTreeMap<u32, Arc<Product>> {
    let mut catalogue = BTreeMap::new();
    for id in 0..PRODUCTS {
        let name = format!("Teapot no. {id}");
        let description = "Glazed by hand, and safe in the dishwasher. ".repeat(10);
        let price_cents = 500 + u64::from(id);
        catalogue.insert(id, Arc::new(Product { name, description, price_cents }));
    }
    catalogue
}

impl Shop {
    fn serve(&self, visitor: u32) {
        let mut session = Session::new(visitor);
        for page in 0..PAGES_PER_VISIT {
            let product = &self.catalogue[&((visitor + 61 * page) % PRODUCTS)];
            session.view(product, page % 12);
        }
        SESSIONS.lock().unwrap().insert(visitor, session);
    }

    fn check_out(&mut self, visitor: u32) {
        let mut sessions = SESSIONS.lock().unwrap();
        let session = sessions.get_mut(&visitor).expect("every visitor has a session");
        let items = std::mem::take(&mut session.cart);
        self.orders.push_back(Order { invoice: write_invoice(&items), items });
    }

    fn ship(&mut self) {
        if let Some(order) = self.orders.pop_front() {
            self.takings_cents += order.items.iter().map(|item| item.price_cents).sum::<u64>();
        }
    }

    fn print_accounts(&self) {
        let sessions = SESSIONS.lock().unwrap();
        let on_phones = sessions.values().filter(|it| it.user_agent.contains("Android")).count();
        let views = sessions.values().flat_map(|session| &session.history);
        let dear_views = views.filter(|view| view.product.price_cents >= 2000);
        let minutes = dear_views.map(|view| view.seconds).sum::<u32>() / 60;
        let unsent_bytes: usize = self.orders.iter().map(|order| order.invoice.len()).sum();

        println!("{} visitors, {on_phones} of them on phones", sessions.len());
        println!("{minutes} minutes spent looking at our dearest teapots");
        println!("{} cents taken", self.takings_cents);
        println!("{} orders wait, with {unsent_bytes} bytes of invoices", self.orders.len());
    }
}

impl Session {
    fn new(visitor: u32) -> Self {
        let system = if visitor.is_multiple_of(3) { "Android 15; Mobile" } else { "X11; Linux" };
        let user_agent = format!("Mozilla/5.0 ({system}; rv:140.0) Gecko/20100101 Firefox/140.0");
        Self { user_agent, history: Vec::new(), cart: Vec::new() }
    }

    fn view(&mut self, product: &Arc<Product>, seconds: u32) {
        self.history.push(PageView { product: Arc::clone(product), seconds });
        if seconds > 10 {
            self.cart.push(Arc::clone(product));
        }
    }
}

fn write_invoice(items: &[Arc<Product>]) -> String {
    // Far more room than an invoice needs.
    let mut invoice = String::with_capacity(INVOICE_BYTES);
    for item in items {
        invoice += &format!("{}: {:.43} {} cents\n", item.name, item.description, item.price_cents);
    }
    invoice
}
