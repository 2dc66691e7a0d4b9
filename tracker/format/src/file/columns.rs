//! The lists that grow with the heap. They are stored a column at a time, and mostly as differences,
//! because a heap repeats itself and the compressor then sees that.

use super::wire::{TOO_LARGE, Taken, Wire, take_count};
use crate::{BlockId, Blocks, Edge, FieldId, Graph, HeldAs, Length, Moment, RefCount, View};

pub(super) fn put_blocks(blocks: &Blocks, out: &mut Vec<u8>) {
    (blocks.len() as u64).put(out);
    put_differences(blocks.addresses.iter().copied(), out);
    put_column(blocks.sizes.iter().copied(), out);
    put_column(blocks.sites.iter().copied(), out);
    put_column(blocks.types.iter().copied(), out);
    put_differences(blocks.born.iter().map(|born| born.0.into()), out);
    (blocks.resident.len() as u64).put(out);
    put_differences(blocks.resident.iter().flat_map(|range| [range.start, range.end]), out);
}

pub(super) fn take_blocks(input: &mut &[u8]) -> Taken<Blocks> {
    let count = take_count(input)?;
    Ok(Blocks {
        addresses: take_differences(count, input, Ok)?,
        sizes: take_column(count, input)?,
        sites: take_column(count, input)?,
        types: take_column(count, input)?,
        born: take_differences(count, input, |born| narrow(born).map(Moment))?,
        resident: take_differences(2 * take_count(input)?, input, Ok)?
            .chunks_exact(2)
            .map(|bounds| bounds[0]..bounds[1])
            .collect(),
    })
}

pub(super) fn put_graph(graph: Option<&Graph>, out: &mut Vec<u8>) {
    graph.is_some().put(out);
    let Some(graph) = graph else { return };
    graph.threads.put(out);
    graph.roots.put(out);
    graph.fields.put(out);
    put_edges(graph, out);

    put_block_ids(graph.lengths.iter().map(|length| length.block), out);
    put_column(graph.lengths.iter().map(|length| length.kind), out);
    put_column(graph.lengths.iter().map(|length| length.spare_bytes), out);
    put_column(graph.lengths.iter().map(|length| length.capacity), out);
    put_column(graph.lengths.iter().map(|length| length.capacity.wrapping_sub(length.len)), out);
    put_column(graph.lengths.iter().map(|length| length.head), out);

    put_block_ids(graph.ref_counts.iter().map(|count| count.block), out);
    put_column(graph.ref_counts.iter().map(|count| count.strong), out);
    put_column(graph.ref_counts.iter().map(|count| count.weak), out);

    put_block_ids(graph.held_as.iter().map(|held| held.block), out);
    put_column(graph.held_as.iter().map(|held| held.type_id), out);

    put_block_ids(graph.views.iter().map(|view| view.block), out);
    put_column(graph.views.iter().map(|view| view.offset), out);
    put_column(graph.views.iter().map(|view| view.len), out);

    graph.tasks.put(out);
    graph.unknown_layouts.put(out);
}

pub(super) fn take_graph(input: &mut &[u8]) -> Taken<Option<Graph>> {
    if !bool::take(input)? {
        return Ok(None);
    }
    let (threads, roots, fields) = (Wire::take(input)?, Wire::take(input)?, Wire::take(input)?);
    let (first_edges, edges) = take_edges(input)?;

    let mut lengths = take_block_ids(input, |block| Length { block, ..Length::default() })?;
    fill(&mut lengths, input, |length, kind| length.kind = kind)?;
    fill(&mut lengths, input, |length, bytes| length.spare_bytes = bytes)?;
    fill(&mut lengths, input, |length, capacity| length.capacity = capacity)?;
    fill(&mut lengths, input, |length, spare| length.len = length.capacity.wrapping_sub(spare))?;
    fill(&mut lengths, input, |length, head| length.head = head)?;

    let mut ref_counts = take_block_ids(input, |block| RefCount { block, strong: 0, weak: 0 })?;
    fill(&mut ref_counts, input, |count, strong| count.strong = strong)?;
    fill(&mut ref_counts, input, |count, weak| count.weak = weak)?;

    let mut held_as = take_block_ids(input, |block| HeldAs { block, ..HeldAs::default() })?;
    fill(&mut held_as, input, |held, type_id| held.type_id = type_id)?;

    let mut views = take_block_ids(input, |block| View { block, offset: 0, len: 0 })?;
    fill(&mut views, input, |view, offset| view.offset = offset)?;
    fill(&mut views, input, |view, len| view.len = len)?;

    let (tasks, unknown_layouts) = (Wire::take(input)?, Wire::take(input)?);
    Ok(Some(Graph {
        threads,
        roots,
        fields,
        first_edges,
        edges,
        lengths,
        ref_counts,
        tasks,
        held_as,
        views,
        unknown_layouts,
    }))
}

fn put_edges(graph: &Graph, out: &mut Vec<u8>) {
    (graph.node_count() as u64).put(out);
    put_column(graph.first_edges.windows(2).map(|pair| pair[1] - pair[0]), out);
    put_differences(graph.edges.iter().map(|edge| edge.target.0.into()), out);
    put_column(graph.edges.iter().map(|edge| edge.kind), out);
    put_column(graph.edges.iter().map(|edge| edge.field.map_or(0, |field| field.0 + 1)), out);
}

fn take_edges(input: &mut &[u8]) -> Taken<(Vec<u32>, Vec<Edge>)> {
    let mut first_edges = vec![0; take_count(input)? + 1];
    let mut count = 0u64;
    fill(&mut first_edges[1..], input, |first, degree: u32| {
        count += u64::from(degree);
        *first = count as u32;
    })?;
    let mut edges = take_differences(narrow(count)? as usize, input, |target| {
        Ok(Edge { target: BlockId(narrow(target)?), ..Edge::default() })
    })?;
    fill(&mut edges, input, |edge, kind| edge.kind = kind)?;
    fill(&mut edges, input, |edge, field: u32| edge.field = field.checked_sub(1).map(FieldId))?;
    Ok((first_edges, edges))
}

fn put_block_ids(blocks: impl ExactSizeIterator<Item = BlockId>, out: &mut Vec<u8>) {
    (blocks.len() as u64).put(out);
    put_differences(blocks.map(|block| block.0.into()), out);
}

fn take_block_ids<T>(input: &mut &[u8], row: impl Fn(BlockId) -> T) -> Taken<Vec<T>> {
    take_differences(take_count(input)?, input, |block| Ok(row(BlockId(narrow(block)?))))
}

fn put_column(values: impl Iterator<Item = impl Wire>, out: &mut Vec<u8>) {
    values.for_each(|value| value.put(out));
}

fn take_column<T: Wire + Default + Clone>(count: usize, input: &mut &[u8]) -> Taken<Vec<T>> {
    let mut column = vec![T::default(); count];
    fill(&mut column, input, |slot, value| *slot = value)?;
    Ok(column)
}

/// Takes one value for each row.
fn fill<R, T: Wire>(
    rows: &mut [R],
    input: &mut &[u8],
    mut set: impl FnMut(&mut R, T),
) -> Taken<()> {
    for row in rows {
        set(row, T::take(input)?);
    }
    Ok(())
}

fn put_differences(values: impl Iterator<Item = u64>, out: &mut Vec<u8>) {
    let mut last = 0u64;
    for value in values {
        (value.wrapping_sub(last) as i64).put(out);
        last = value;
    }
}

fn take_differences<T>(
    count: usize,
    input: &mut &[u8],
    convert: impl Fn(u64) -> Taken<T>,
) -> Taken<Vec<T>> {
    let mut column = Vec::with_capacity(count.min(input.len()));
    let mut last = 0u64;
    for _ in 0..count {
        last = last.wrapping_add_signed(i64::take(input)?);
        column.push(convert(last)?);
    }
    Ok(column)
}

#[inline]
fn narrow(value: u64) -> Taken<u32> {
    value.try_into().map_err(|_| TOO_LARGE)
}
