//! Five services with one memory problem each, and a healthy one, written with no knowledge of how
//! `suspects` ranks. Each module states its right answer.

heapsight::install!();

const ROUNDS: u64 = 5;

fn main() {
    match std::env::args().nth(1).expect("a scenario").as_str() {
        "chat" => chat::run(),
        "payments" => payments::run(),
        "gateway" => gateway::run(),
        "telemetry" => telemetry::run(),
        "renderer" => renderer::run(),
        "search" => search::run(),
        other => panic!("no scenario {other}"),
    }
}

fn end_round(round: u64) {
    std::thread::sleep(std::time::Duration::from_millis(100));
    heapsight::snapshot(&format!("round-{round}")).unwrap();
}

/// Clients that leave are never unsubscribed. Three threads share the hub.
///
/// `growth` of `hub.rooms[*].listeners`: 600 listeners a round, each a 32-byte box and a 1,024-byte
/// outbox, so 3,168,000 bytes at the end, and 8 lists of 512 fat pointers (65,536 bytes).
mod chat {
    use std::collections::{BTreeMap, HashMap, VecDeque};
    use std::sync::{Arc, Barrier, LazyLock};

    use parking_lot::RwLock;

    static EMOJI: LazyLock<HashMap<String, Vec<u8>>> =
        LazyLock::new(|| (0..1500).map(|n| (format!(":emoji-{n}:"), vec![7; 4096])).collect());

    trait Listener: Send + Sync {
        fn deliver(&mut self, text: &str);
    }

    struct Socket {
        user: u64,
        outbox: Vec<u8>,
    }

    impl Listener for Socket {
        fn deliver(&mut self, text: &str) {
            self.outbox[..8].copy_from_slice(&self.user.to_le_bytes());
            self.outbox[8] = text.len() as u8;
        }
    }

    #[derive(Default)]
    struct Room {
        listeners: Vec<Box<dyn Listener>>,
        scrollback: VecDeque<String>,
    }

    #[derive(Default)]
    struct Hub {
        rooms: RwLock<BTreeMap<u64, Room>>,
        online: RwLock<HashMap<u64, String>>,
    }

    impl Hub {
        fn join(&self, user: u64) {
            self.online.write().insert(user, format!("user-{user}"));
            let socket = Box::new(Socket { user, outbox: vec![0; 1024] });
            self.rooms.write().entry(user % 8).or_default().listeners.push(socket);
        }

        fn say(&self, user: u64, text: String) {
            let mut rooms = self.rooms.write();
            let room = rooms.get_mut(&(user % 8)).unwrap();
            room.listeners.iter_mut().for_each(|listener| listener.deliver(&text));
            if room.scrollback.len() == 128 {
                room.scrollback.pop_front();
            }
            room.scrollback.push_back(text);
        }

        fn leave(&self, user: u64) {
            self.online.write().remove(&user);
        }
    }

    fn serve(hub: Arc<Hub>, worker: u64, clock: &Barrier) {
        for round in 0..super::ROUNDS {
            for client in 0..200 {
                let user = round * 600 + worker * 200 + client;
                hub.join(user);
                hub.say(user, "ping".repeat(EMOJI[":emoji-1:"].len() / 4));
                hub.leave(user);
            }
            clock.wait();
            clock.wait();
        }
    }

    pub fn run() {
        let (hub, clock) = (Arc::new(Hub::default()), Barrier::new(4));
        std::thread::scope(|scope| {
            for worker in 0..3 {
                let (hub, clock) = (hub.clone(), &clock);
                scope.spawn(move || serve(hub, worker, clock));
            }
            for round in 0..super::ROUNDS {
                clock.wait();
                super::end_round(round);
                clock.wait();
            }
        });
    }
}

/// The audit writer takes 200 of each round's 1,000 records. A bigger, bounded queue is always full.
///
/// `queue` of the `audit` channel: 4,000 records at the end, each with a 600-byte detail and a
/// 48-byte slot, so 2,592,000 bytes.
mod payments {
    use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
    use indexmap::IndexMap;

    enum Audit {
        Accepted { account: u64, detail: String },
        Refused { account: u64, detail: String },
    }

    struct Statement(Vec<u8>);

    struct Ledger {
        accounts: IndexMap<u64, String>,
        audit: Sender<Audit>,
        statements: Sender<Statement>,
    }

    impl Ledger {
        fn transfer(&mut self, payment: u64) {
            let account = payment * 7 % self.accounts.len() as u64;
            let detail = self.accounts[&account].clone();
            let record = match payment % 9 {
                0 => Audit::Refused { account, detail },
                _ => Audit::Accepted { account, detail },
            };
            self.audit.send(record).unwrap();
            let _ = self.statements.try_send(Statement(vec![1; 16 << 10]));
        }
    }

    fn write_out(
        audit: Receiver<Audit>,
        statements: Receiver<Statement>,
        ticks: Receiver<()>,
        written: Sender<u64>,
    ) {
        for () in ticks {
            let mut sum = 0;
            for record in audit.iter().take(200) {
                let (Audit::Accepted { account, detail } | Audit::Refused { account, detail }) =
                    record;
                sum += account + detail.len() as u64;
            }
            sum += statements.iter().take(4).map(|page| page.0.len() as u64).sum::<u64>();
            written.send(sum).unwrap();
        }
    }

    pub fn run() {
        let (audit, records) = unbounded();
        let (statements, pages) = bounded(256);
        let ((tick, ticks), (done, written)) = (bounded(0), bounded(0));
        let writer = std::thread::spawn(move || write_out(records, pages, ticks, done));
        let accounts = (0..8000).map(|id| (id, "a".repeat(600))).collect();
        let mut ledger = Ledger { accounts, audit, statements };
        for round in 0..super::ROUNDS {
            (0..1000).for_each(|payment| ledger.transfer(round * 1000 + payment));
            tick.send(()).unwrap();
            written.recv().unwrap();
            super::end_round(round);
        }
        drop(tick);
        writer.join().unwrap();
    }
}

/// One reply in four is lost upstream, and its request waits with no timeout. 300 idle connections
/// wait too, as they should, and hold more.
///
/// `stuck-tasks` of `handle`, waiting in `Upstream::call`: 100 a round, 500 at the end, each with a
/// 4,096-byte body, so 2,048,000 bytes and a few hundred more a task.
mod gateway {
    use std::future::Future;
    use std::pin::Pin;
    use std::sync::Arc;

    use parking_lot::Mutex;
    use slab::Slab;
    use tokio::sync::{mpsc, oneshot, watch};

    trait Service: Send + Sync {
        fn call(&self, id: u64) -> Pin<Box<dyn Future<Output = u16> + Send + '_>>;
    }

    struct Upstream {
        pending: Arc<Mutex<Slab<oneshot::Sender<u16>>>>,
        wire: mpsc::Sender<(usize, u64)>,
    }

    impl Service for Upstream {
        fn call(&self, id: u64) -> Pin<Box<dyn Future<Output = u16> + Send + '_>> {
            Box::pin(async move {
                let (reply, status) = oneshot::channel();
                let slot = self.pending.lock().insert(reply);
                self.wire.send((slot, id)).await.unwrap();
                status.await.unwrap_or(502)
            })
        }
    }

    async fn handle(service: Arc<dyn Service>, id: u64, body: Vec<u8>) -> usize {
        let status = service.call(id).await;
        body.len() + usize::from(status)
    }

    async fn keep_alive(mut shutdown: watch::Receiver<()>) -> usize {
        let window = vec![1u8; 16 << 10];
        let _ = shutdown.changed().await;
        window.len()
    }

    pub fn run() {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let (_stop, shutdown) = watch::channel(());
        for _ in 0..300 {
            runtime.spawn(keep_alive(shutdown.clone()));
        }
        let pending = Arc::new(Mutex::new(Slab::new()));
        let (wire, mut requests) = mpsc::channel(64);
        let service: Arc<dyn Service> = Arc::new(Upstream { pending: pending.clone(), wire });
        for round in 0..super::ROUNDS {
            let spawn = |id| (id, runtime.spawn(handle(service.clone(), id, vec![0; 4096])));
            let mut handlers: Vec<_> = (round * 400..(round + 1) * 400).map(spawn).collect();
            for _ in 0..400 {
                let (slot, id) = requests.blocking_recv().unwrap();
                if id % 4 != 0 {
                    pending.lock().remove(slot).send(200).unwrap();
                }
            }
            handlers.retain(|(id, _)| id % 4 != 0);
            for (_, handler) in handlers {
                runtime.block_on(handler).unwrap();
            }
            super::end_round(round);
        }
    }
}

/// Each device's last reading is a 24-byte view of the frame that it came in. Nothing grows.
///
/// `pinned-buffer` at `DEVICES[*].last.serial`: 400 frames of 8,192 bytes, 3,276,800 in all, of
/// which 3,267,200 are not in view. The firmware is bigger, and its chunks cover all of it.
mod telemetry {
    use std::sync::OnceLock;

    use bytes::{BufMut, Bytes, BytesMut};
    use dashmap::DashMap;

    static DEVICES: OnceLock<DashMap<u64, Device>> = OnceLock::new();

    struct Reading {
        serial: Bytes,
        level: u8,
    }

    #[derive(Default)]
    struct Device {
        last: Option<Reading>,
        levels: Vec<u8>,
    }

    fn receive(device: u64) -> BytesMut {
        let mut frame = BytesMut::with_capacity(8192);
        frame.put_bytes(device as u8, 8192);
        frame
    }

    fn ingest(id: u64) {
        let mut frame = receive(id);
        let reading = Reading { serial: frame.split_to(24).freeze(), level: frame[0] };
        let mut device = DEVICES.get_or_init(DashMap::new).entry(id).or_default();
        if let Some(previous) = device.last.replace(reading) {
            assert_eq!(previous.serial.len(), 24);
            device.levels = vec![previous.level; 64];
        }
    }

    pub fn run() {
        let image = Bytes::from(vec![9u8; 6 << 20]);
        let firmware: Vec<_> = (0..1536).map(|n| image.slice(n * 4096..(n + 1) * 4096)).collect();
        drop(image);
        for round in 0..super::ROUNDS {
            std::thread::scope(|scope| {
                scope.spawn(|| (0..200).for_each(ingest));
                scope.spawn(|| (200..400).for_each(ingest));
            });
            super::end_round(round);
        }
        assert_eq!(firmware.len(), 1536);
    }
}

/// A page's redraw handler captures the page, so no page is ever freed. The glyph cache, in a
/// thread-local, is bigger and still warming up, and the open pages have the same type.
///
/// `cycle` through `Page.handlers[*]`: 150 pages a round, 750 at the end, each with 2,048 bytes of
/// pixels and about 150 more, so 1,650,000 bytes.
mod renderer {
    use std::cell::RefCell;
    use std::collections::HashMap;
    use std::rc::Rc;

    thread_local! {
        static GLYPHS: RefCell<HashMap<u64, Rc<[u8]>>> = RefCell::default();
    }

    type Handler = Box<dyn Fn(u8)>;

    struct Page {
        pixels: RefCell<Vec<u8>>,
        handlers: RefCell<Vec<Handler>>,
    }

    fn open() -> Rc<Page> {
        Rc::new(Page { pixels: RefCell::new(vec![0; 2048]), handlers: RefCell::default() })
    }

    fn glyph(code: u64) -> Rc<[u8]> {
        let draw = || Rc::from(vec![code as u8; 2048]);
        GLYPHS.with_borrow_mut(|glyphs| glyphs.entry(code).or_insert_with(draw).clone())
    }

    fn preview(random: &mut fastrand::Rng) {
        let page = open();
        let target = page.clone();
        page.handlers.borrow_mut().push(Box::new(move |ink| target.pixels.borrow_mut()[0] = ink));
        for _ in 0..20 {
            let ink = glyph(random.u64(..2500))[0];
            page.handlers.borrow().iter().for_each(|redraw| redraw(ink));
        }
    }

    pub fn run() {
        let tabs: Vec<_> = (0..1000).map(|_| open()).collect();
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..super::ROUNDS {
            (0..150).for_each(|_| preview(&mut random));
            super::end_round(round);
        }
        assert_eq!(tabs.len(), 1000);
    }
}

/// Healthy: an index that is swapped for a new one, a cache that fills to its bound in the third
/// round, a ring of slow queries, reused buffers, and requests in flight that come and go.
mod search {
    use std::collections::{BTreeMap, VecDeque};
    use std::sync::Arc;

    use indexmap::IndexMap;
    use parking_lot::{Mutex, RwLock};
    use tokio::sync::Semaphore;

    type Index = BTreeMap<String, Vec<u32>>;

    #[derive(Default)]
    struct Engine {
        index: RwLock<Arc<Index>>,
        results: Mutex<IndexMap<u64, Vec<u32>>>,
        slow: Mutex<VecDeque<String>>,
        buffers: Mutex<Vec<Vec<u8>>>,
    }

    fn build_index(generation: u32) -> Index {
        let terms = 0..4000 + generation % 2 * 150;
        terms.map(|term| (format!("term-{term}"), vec![generation; 256])).collect()
    }

    async fn query(engine: Arc<Engine>, id: u64, turn: Arc<Semaphore>) {
        let text = format!("term-{}", id % 4000);
        let _ = turn.acquire().await;
        let mut buffer =
            engine.buffers.lock().pop().unwrap_or_else(|| Vec::with_capacity(64 << 10));
        buffer.extend(text.bytes());
        let hits = engine.index.read()[&text].clone();
        let mut results = engine.results.lock();
        if results.len() == 2000 {
            results.swap_remove_index(id as usize % 2000);
        }
        results.insert(id, hits);
        let mut slow = engine.slow.lock();
        slow.truncate(499);
        slow.push_front(text);
        buffer.clear();
        engine.buffers.lock().push(buffer);
    }

    pub fn run() {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let engine = Arc::new(Engine::default());
        let mut ids = 0..;
        for (round, load) in (0..).zip([700, 900, 600, 800, 950]) {
            *engine.index.write() = Arc::new(build_index(round as u32));
            let turn = Arc::new(Semaphore::new(0));
            let spawn = |id| runtime.spawn(query(engine.clone(), id, turn.clone()));
            let mut queries: Vec<_> = ids.by_ref().take(load).map(spawn).collect();
            super::end_round(round);
            turn.close();
            queries.drain(..).for_each(|query| runtime.block_on(query).unwrap());
        }
        super::end_round(super::ROUNDS);
    }
}
