//! A thread's handle. It comes from the system allocator, so it is no block, but the name in it is one.

use crate::graph::plan::{Context, Planner, Visit};
use crate::graph::types::Ty;

pub fn handle(planner: &mut Planner, ty: Ty, context: Context) -> Option<Visit> {
    let inner = ty.member("inner")?;
    let plan = planner.plan(inner.ty(), context);
    Some(Box::new(move |walk, at| {
        walk.run(plan, at + inner.offset);
        walk.guess_thread_name(at + inner.offset, context.field);
        Some(())
    }))
}
