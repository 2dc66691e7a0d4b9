//! Times each command on a run of four snapshots that grow to five million blocks:
//! `cargo bench --bench large_heap [BLOCKS] [tangled]`.
//!
//! A fifth of the blocks are one list, and the rest a binary tree. A tenth of all are also in a table.
//! Addresses are shuffled within windows of 4,096 blocks, as in a heap that has been in use.
//! With `tangled`, the blocks have 50 types, and each also points at one other block at random.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Instant;

use heapsight_format::*;

const WINDOW: usize = 4096;
const SNAPSHOTS: u32 = 4;
const TANGLED_TYPES: u32 = 50;

fn main() {
    let count = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(5_000_000);
    let is_tangled = std::env::args().any(|word| word == "tangled");
    let path = format!("{}/large", env!("CARGO_TARGET_TMPDIR"));
    std::fs::create_dir_all(&path).unwrap();
    for number in 1..=SNAPSHOTS {
        let mut snapshot = heap(count - (SNAPSHOTS - number) as usize * (count / 50), is_tangled);
        snapshot.header.number = number;
        let file = File::create(run_folder::snapshot_path(path.as_ref(), number)).unwrap();
        file::write(&snapshot, file).unwrap();
    }
    println!("{count} blocks in {path}");
    for command in [
        "types",
        "sites",
        "hierarchy",
        "dominators",
        "summary",
        "suspects",
        "waste",
        "tasks",
        "leaks",
        "pages",
        "roots",
        "retainers",
        "paths --type Rc",
        "object --id 0x1000",
        "export -o - --to v8",
        "export -o - --to hprof",
        "export -o - --to dot",
        "export -o - --to dot --top 0",
        "export -o - --to flamegraph --by holder",
        "export -o - --to pprof",
    ] {
        let start = Instant::now();
        let mut cli = Command::new(env!("CARGO_BIN_EXE_heapsight"));
        assert!(
            cli.args(command.split(' '))
                .arg(&path)
                .stdout(Stdio::null())
                .status()
                .unwrap()
                .success()
        );
        println!("{command:40}{:6.2} s", start.elapsed().as_secs_f64());
    }
    serve(&path);
}

/// Times the first answers from the server's start, and then each click by itself.
fn serve(path: &str) {
    let start = Instant::now();
    let mut cli = Command::new(env!("CARGO_BIN_EXE_heapsight"));
    let mut server = cli.args(["serve", path]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.starts_with("Open http://")).unwrap();
    let [_, _, host, token, ..] = Vec::from_iter(line.split('/'))[..] else { panic!("{line}") };
    let time = |question: &str, since: Instant| {
        let mut stream = TcpStream::connect(host).unwrap();
        write!(stream, "GET /{token}/api/{question} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
        let answer = io::read_to_string(stream).unwrap();
        assert!(answer.starts_with("HTTP/1.1 200") && !answer.contains("{\"error\""), "{answer}");
        println!("serve: {question:32}{:6.3} s", since.elapsed().as_secs_f64());
    };
    for question in ["overview", "dominators", "suspects", "blocks", "compare/3"] {
        time(question, start);
    }
    for question in [
        "roots",
        "blocks?type=Rc%3CTree%3E",
        "blocks?sort=id",
        "blocks?holder=1&page=20",
        "block?id=0x1000",
    ] {
        time(question, Instant::now());
    }
    server.kill().unwrap();
    server.wait().unwrap();
}

fn heap(count: usize, is_tangled: bool) -> Snapshot {
    let mut random = fastrand::Rng::with_seed(1);
    let mut items: Vec<usize> = (0..count).collect();
    items.chunks_mut(WINDOW).for_each(|window| random.shuffle(window));
    let mut blocks = vec![BlockId(0); count];
    items.iter().enumerate().for_each(|(block, &item)| blocks[item] = BlockId::new(block));

    let tree = count / 5 * 4;
    let edge = |item: usize, field| Edge {
        target: blocks[item],
        kind: EdgeKind::Shared,
        field: Some(FieldId(field)),
    };
    let mut graph = Graph { first_edges: vec![0], ..Graph::default() };
    for &item in &items {
        let next = if item < tree {
            2 * item + 1..tree.min(2 * item + 3)
        } else {
            item + 1..count.min(item + 2)
        };
        graph.edges.extend(next.map(|item| edge(item, 0)));
        graph.edges.extend(is_tangled.then(|| edge(random.usize(..count), 2)));
        graph.first_edges.push(graph.edges.len() as u32);
    }
    let table = (0..count / 10).map(|_| edge(random.usize(..count), 1)).collect();
    for (name, edges) in
        [("TREE", vec![edge(0, 0)]), ("LIST", vec![edge(tree, 0)]), ("TABLE", table)]
    {
        graph.roots.push(Root { name: name.into(), ..Root::default() });
        graph.edges.extend(edges);
        graph.first_edges.push(graph.edges.len() as u32);
    }
    // A quarter of the blocks have room to spare, and a few are tasks.
    let every = |step| (0..count).step_by(step).map(BlockId::new);
    let spare = |block| Length { block, len: 1, capacity: 2, spare_bytes: 16, ..Length::default() };
    graph.lengths = every(4).map(spare).collect();
    graph.tasks = every(1000).map(|block| Task { block, ..Task::default() }).collect();
    graph.fields = [".next", "[*]", ".peer"]
        .map(|step| Field { step: step.into(), ..Field::default() })
        .into();

    let mut snapshot = Snapshot { graph: Some(graph), ..Snapshot::default() };
    snapshot.profile.frames.push(Frame::default());
    let kind = |&item: &usize| match is_tangled {
        true => random.u32(..TANGLED_TYPES),
        false => u32::from(item >= tree),
    };
    let kinds: Vec<_> = items.iter().map(kind).collect();
    let mut tallies = vec![0; if is_tangled { TANGLED_TYPES as usize } else { 2 }];
    kinds.iter().for_each(|&kind| tallies[kind as usize] += 1);
    for (index, live_blocks) in tallies.into_iter().enumerate() {
        let (site, type_id) = (SiteId::new(index), TypeId::new(index));
        let live_bytes = live_blocks * 32;
        let (total_blocks, total_bytes) = (live_blocks, live_bytes);
        let counts =
            Counts { live_blocks, live_bytes, total_blocks, total_bytes, ..Counts::default() };
        snapshot.profile.types.push(Type { name: format!("Rc<Node{index}>"), known: true });
        snapshot.profile.sites.push(Site { type_id, counts, ..Site::default() });
        snapshot.profile.tallies.push(Tally { site, type_id, live_blocks, live_bytes });
        snapshot.header.totals.counts += counts;
    }
    snapshot.blocks = Blocks {
        resident: Vec::new(),
        addresses: (0..count as u64).map(|block| 0x1000 + block * 48).collect(),
        sizes: vec![32; count],
        sites: kinds.iter().copied().map(SiteId).collect(),
        types: kinds.iter().copied().map(TypeId).collect(),
        born: vec![Moment(0); count],
    };
    snapshot
}
