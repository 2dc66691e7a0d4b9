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

/// Returns the holders, and each block's.
pub(super) fn every_block<'a>(
    snapshot: &'a Snapshot,
    holding: &Holding<'a>,
) -> (Vec<Holder<'a>>, Vec<HolderId>) {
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
    drop(order);
    placer.finish()
}

struct Placer<'a, 'b> {
    snapshot: &'a Snapshot,
    holding: &'b Holding<'a>,
    tree: Tree<'a>,
    claims: Claims,
    /// By block.
    slots: Vec<Slot>,
    tasks: FxHashMap<BlockId, &'a Task>,
    destinations: FxHashMap<(HolderId, Way, TypeId), HolderId>,
    homes: FxHashMap<(ClaimId, TypeId), HolderId>,
}

/// All that the pass needs of a block, together, because it meets blocks in no order.
#[derive(Clone, Copy)]
struct Slot {
    type_id: TypeId,
    /// Its claim until it is settled, and then its holder.
    id: u32,
    is_settled: bool,
    /// False while every edge to it continues another block.
    is_value: bool,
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
        let slot =
            |&type_id| Slot { type_id, id: ClaimId::NONE.0, is_settled: false, is_value: false };
        Self {
            snapshot,
            holding,
            tree: Tree::new(&snapshot.profile),
            claims: Claims::new(),
            slots: snapshot.blocks.types.iter().map(slot).collect(),
            tasks: holding.graph.tasks.iter().map(|task| (task.block, task)).collect(),
            destinations: FxHashMap::default(),
            homes: FxHashMap::default(),
        }
    }

    fn claim_starts(&mut self) {
        for task in self.holding.unfinished_tasks() {
            self.slots[task.block.index()].is_value = true;
            self.settle_at(task.block, HolderId::TOP);
        }
        for &orphan in &self.holding.orphans {
            let type_id = self.slots[orphan as usize].type_id;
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
                let Slot { type_id, id, is_settled, .. } = self.slots[node as usize];
                if !is_settled {
                    self.settle(BlockId(node), ClaimId(id));
                }
                let home = HolderId(self.slots[node as usize].id);
                if self.holding.edges_of(node).next().is_some() {
                    self.tree.holds_others(home, type_id);
                }
                home
            }
        };
        for edge in self.holding.edges_of(node) {
            if !self.slots[edge.target.index()].is_settled {
                let way = Way::of(edge);
                let holder = self.destination(from, way, edge.target);
                self.claim(edge.target, holder, way != Way::Nothing || root.is_some());
            }
        }
    }

    /// Whoever leads to one member of a knot leads to them all.
    fn settle_knot(&mut self, members: &[u32]) {
        let claims = members.iter().map(|&member| ClaimId(self.slots[member as usize].id));
        let union = self.claims.union(claims, &self.tree);
        for &member in members {
            self.slots[member as usize].is_value = true;
            self.settle(BlockId(member), union);
        }
    }

    fn claim(&mut self, block: BlockId, holder: HolderId, is_value: bool) {
        let slot = &mut self.slots[block.index()];
        slot.id = self.claims.with(ClaimId(slot.id), holder, &self.tree).0;
        slot.is_value |= is_value;
    }

    fn settle(&mut self, block: BlockId, claim: ClaimId) {
        let type_id = self.slots[block.index()].type_id;
        let home = self.homes.entry((claim, type_id));
        let home = *home.or_insert_with(|| self.tree.home(self.claims.get(claim), type_id));
        self.settle_at(block, home);
    }

    fn settle_at(&mut self, block: BlockId, mut home: HolderId) {
        if let Some(task) = self.tasks.get(&block) {
            let function = &self.snapshot.profile.frames[task.function.index()].function;
            home = self.tree.child(home, Step::Task(function), None);
        }
        let slot = &mut self.slots[block.index()];
        (slot.id, slot.is_settled) = (home.0, true);
    }

    fn finish(mut self) -> (Vec<Holder<'a>>, Vec<HolderId>) {
        let facts = self.snapshot.blocks.sizes.iter().zip(&self.holding.reach);
        for (&Slot { type_id, id, is_value, .. }, (&bytes, &reach)) in self.slots.iter().zip(facts)
        {
            let is_guessed = reach == Reach::Guessed;
            self.tree.count(HolderId(id), Item { type_id, bytes, is_value, is_guessed });
        }
        (self.tree.finish(), self.slots.into_iter().map(|slot| HolderId(slot.id)).collect())
    }

    /// The holder that an edge leads to.
    fn destination(&mut self, from: HolderId, way: Way, target: BlockId) -> HolderId {
        let type_id = self.slots[target.index()].type_id;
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
