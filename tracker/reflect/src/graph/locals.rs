//! Starts the walk at the locals. A moved-from local looks like a live one, so the order in which
//! they claim blocks decides whose name a block is shown under.

use std::cmp::Reverse;
use std::collections::HashSet;

use heapsight_format::{Origin, Root, RootKind, ThreadId};

use super::links::Rank;
use super::plan::Context;
use super::rules::coroutine;
use super::types::Ty;
use super::walk::{PIECES, Walk};
use crate::locals::{Local, Place, locals};
use crate::{Image, Program};

impl Walk<'_> {
    pub fn locals(&mut self, program: &Program, image: &Image) {
        let mut locals: Vec<_> = (0_i64..).zip(locals(program, image)).collect();
        locals.sort_by_cached_key(|(index, local)| {
            // Values move to later threads, inner frames and later variables. But it is the later
            // clone of an `Arc` that is given away, and the outer of two drops that has the whole value.
            let is_shared =
                matches!(self.planner.types.get(local.type_die).base_name(), "Arc" | "Rc");
            let depth = if local.dropping { usize::MAX - local.depth } else { local.depth };
            let thread = Reverse(image.threads[local.thread].tid);
            (
                local.frame.origin != Origin::User,
                local.closed,
                !local.dropping,
                thread,
                depth,
                if is_shared { *index } else { -index },
            )
        });
        let mut seen = HashSet::new();
        let mut references = Vec::new();
        for (_, local) in &locals {
            let ty = self.planner.types.get(local.type_die);
            let address = self.locate(local);
            let is_open = local.frame.origin == Origin::User && !local.closed && !local.dropping;
            if let Some(referent) = referent(ty) {
                let address = self
                    .word(address)
                    .filter(|address| image.threads[local.thread].stack.contains(address));
                references.extend(address.map(|address| (local, referent, address)));
            } else if address == PIECES || seen.insert((address, ty.size)) {
                self.local(local, ty, address, if is_open { Rank::Local } else { Rank::Foreign });
            }
        }
        // Where the optimiser has lost a variable, a callee may still have a reference to it.
        for (local, ty, address) in references {
            if seen.insert((address, ty.size)) {
                self.local(local, ty, address, Rank::Foreign);
            }
        }
    }

    fn locate(&mut self, local: &Local) -> u64 {
        match &local.place {
            Place::Memory(address) => *address,
            Place::Pieces(pieces) => {
                self.pieces.clone_from(pieces);
                PIECES
            }
        }
    }

    fn local(&mut self, local: &Local, ty: Ty, address: u64, rank: Rank) {
        if address != PIECES && !self.points_into_heap(address..address + ty.size)
            || !ty.has_pointers()
        {
            return;
        }
        let in_frame = coroutine::is_coroutine(ty);
        let name = match in_frame {
            true => scope_name(&coroutine::function_name(ty)).into(),
            false if local.dropping => "value being dropped".into(),
            false => format!("{}::{}", scope_name(&local.frame.function), local.name),
        };
        let type_id = Some(self.planner.names.known(&ty.spelled()));
        let (thread, frame) =
            (Some(ThreadId::new(local.thread)), Some(self.planner.frame(local.frame.clone())));
        self.start_root(Root { kind: RootKind::Local, name, type_id, thread, frame }, rank);
        let plan = self.planner.plan(ty, Context { in_frame, ..Context::default() });
        self.run(plan, address);
    }
}

/// What a `&T`, a `&mut T` or a `Pin<&mut T>` refers to.
fn referent(ty: Ty) -> Option<Ty> {
    let reference = if ty.name.starts_with("Pin<&") { ty.wrapped()?.ty() } else { ty };
    reference.pointee().filter(|_| reference.name.starts_with('&'))
}

/// The body of `#[tokio::main]` is an async block that the user did not write.
fn scope_name(function: &str) -> &str {
    function.strip_suffix("::{async block#0}").unwrap_or(function)
}
