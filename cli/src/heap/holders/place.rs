//! Gives each block its holder, in one pass.
//!
//! A node that has its holder claims each block that it points at, for the holder that the edge leads
//! to. The [`Order`] sees to it that a block has all of its claims when its turn comes.

use heapsight_format::{BlockId, Edge, EdgeKind, FieldId, Snapshot, Task, TypeId};
use rustc_hash::FxHashMap;

use super::claims::{ClaimId, Claims};
use super::tree::{Item, Tree};
use super::{Holder, HolderId, Step};
use crate::graph::Order;
use crate::heap::{Holding, Reach};

/// Returns the holders, and the index of each block's.
pub(super) fn every_block<'a>(
    snapshot: &'a Snapshot,
    holding: &Holding<'a>,
) -> (Vec<Holder<'a>>, Vec<u32>) {
    let order = Order::of(holding.dominators());
    let mut placer = Placer::new(snapshot, holding);
    placer.claim_starts();
    let mut knots = order.knots.iter().peekable();
    for (position, &node) in order.nodes.iter().enumerate().skip(1) {
        if let Some((_, members)) = knots.next_if(|(first, _)| *first == position) {
            placer.settle_knot(members);
        }
        placer.visit(node);
    }
    (placer.tree.finish(), placer.slots)
}

struct Placer<'a, 'b> {
    snapshot: &'a Snapshot,
    holding: &'b Holding<'a>,
    tree: Tree<'a>,
    claims: Claims,
    /// By block: its claim until it is settled, and then its holder.
    slots: Vec<u32>,
    states: Vec<State>,
    tasks: FxHashMap<BlockId, &'a Task>,
    destinations: FxHashMap<(HolderId, Way, TypeId), HolderId>,
    homes: FxHashMap<(ClaimId, TypeId), HolderId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// So far, every edge to it continues another block.
    Inner,
    Value,
    Settled,
}

/// What an edge adds to a path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Way {
    Nothing,
    Field(FieldId),
    Guess,
}

impl<'a, 'b> Placer<'a, 'b> {
    fn new(snapshot: &'a Snapshot, holding: &'b Holding<'a>) -> Self {
        Self {
            snapshot,
            holding,
            tree: Tree::new(&snapshot.profile),
            claims: Claims::new(),
            slots: vec![ClaimId::NONE.0; snapshot.blocks.len()],
            states: vec![State::Inner; snapshot.blocks.len()],
            tasks: holding.graph.tasks.iter().map(|task| (task.block, task)).collect(),
            destinations: FxHashMap::default(),
            homes: FxHashMap::default(),
        }
    }

    fn claim_starts(&mut self) {
        for task in self.holding.unfinished_tasks() {
            self.states[task.block.index()] = State::Value;
            self.settle_at(task.block, HolderId::TOP);
        }
        for &orphan in &self.holding.orphans {
            let type_id = self.snapshot.blocks.types[orphan as usize];
            let no_root = self.tree.child(HolderId::TOP, Step::NoRoot, None);
            let holder = self.tree.child(no_root, Step::Orphan(type_id), None);
            self.tree.expect(holder, type_id);
            self.claim(BlockId(orphan), holder, true);
        }
    }

    fn visit(&mut self, node: u32) {
        let root = (node as usize).checked_sub(self.slots.len());
        let from = match root.map(|index| &self.holding.graph.roots[index]) {
            Some(root) => self.tree.root(&root.name, root.kind, root.type_id),
            None => {
                if self.states[node as usize] != State::Settled {
                    self.settle(BlockId(node), ClaimId(self.slots[node as usize]));
                }
                HolderId(self.slots[node as usize])
            }
        };
        for edge in self.holding.edges_of(node) {
            if self.states[edge.target.index()] != State::Settled {
                let way = Way::of(edge);
                let holder = self.destination(from, way, edge.target);
                self.claim(edge.target, holder, way != Way::Nothing || root.is_some());
            }
        }
    }

    /// Whoever leads to one member of a knot leads to them all.
    fn settle_knot(&mut self, members: &[u32]) {
        let claims = members.iter().map(|&member| ClaimId(self.slots[member as usize]));
        let union = self.claims.union(claims, &self.tree);
        for &member in members {
            self.states[member as usize] = State::Value;
            self.settle(BlockId(member), union);
        }
    }

    fn claim(&mut self, block: BlockId, holder: HolderId, is_value: bool) {
        let slot = &mut self.slots[block.index()];
        *slot = self.claims.with(ClaimId(*slot), holder, &self.tree).0;
        if is_value {
            self.states[block.index()] = State::Value;
        }
    }

    fn settle(&mut self, block: BlockId, claim: ClaimId) {
        let type_id = self.snapshot.blocks.types[block.index()];
        let home = self.homes.entry((claim, type_id));
        let home = *home.or_insert_with(|| self.tree.home(self.claims.get(claim), type_id));
        self.settle_at(block, home);
    }

    fn settle_at(&mut self, block: BlockId, mut home: HolderId) {
        if let Some(task) = self.tasks.get(&block) {
            let function = &self.snapshot.profile.frames[task.function.index()].function;
            home = self.tree.child(home, Step::Task(function), None);
        }
        let index = block.index();
        let item = Item {
            type_id: self.snapshot.blocks.types[index],
            bytes: self.snapshot.blocks.sizes[index],
            is_value: self.states[index] == State::Value,
            is_guessed: self.holding.reach[index] == Reach::Guessed,
            holds_others: self.holding.edges_of(block.0).next().is_some(),
        };
        self.tree.count(home, item);
        (self.slots[index], self.states[index]) = (home.0, State::Settled);
    }

    /// The holder that an edge leads to.
    fn destination(&mut self, from: HolderId, way: Way, target: BlockId) -> HolderId {
        let type_id = self.snapshot.blocks.types[target.index()];
        let (tree, fields) = (&mut self.tree, &self.holding.graph.fields);
        *self.destinations.entry((from, way, type_id)).or_insert_with(|| {
            let holder = match way {
                Way::Nothing => from,
                Way::Guess => tree
                    .recursion(from, type_id)
                    .unwrap_or_else(|| tree.child(from, Step::Guess(type_id), None)),
                Way::Field(last) => tree.recursion(from, type_id).unwrap_or_else(|| {
                    let ids = std::iter::successors(Some(last), |id| fields[id.index()].parent);
                    let steps: Vec<_> = ids.map(|id| &fields[id.index()]).collect();
                    steps.iter().rfold(from, |parent, field| {
                        tree.child(parent, Step::Field(&field.step), field.type_id)
                    })
                }),
            };
            tree.expect(holder, type_id);
            holder
        })
    }
}

impl Way {
    fn of(edge: &Edge) -> Self {
        match (edge.field, edge.kind) {
            (Some(field), _) => Self::Field(field),
            (None, EdgeKind::Guessed) => Self::Guess,
            (None, _) => Self::Nothing,
        }
    }
}
