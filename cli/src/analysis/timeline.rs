//! How did a figure go over time?

use std::ops::RangeInclusive;

/// Divides a stretch of time into columns. Each is the highest of the points `(ms, value)` in it, or else
/// the last point before it.
pub fn columns(
    points: impl Iterator<Item = (u64, u64)>,
    stretch_ms: RangeInclusive<u64>,
    count: u64,
) -> Vec<u64> {
    let (start, end) = stretch_ms.into_inner();
    let (mut points, mut latest) = (points.peekable(), 0);
    let column = |column: u64| {
        let (mut highest, until) = (None, start + end.saturating_sub(start) * column / count);
        while let Some((_, value)) = points.next_if(|&(ms, _)| ms <= until) {
            latest = value;
            highest = highest.max(Some(value));
        }
        highest.unwrap_or(latest)
    };
    (1..=count).map(column).collect()
}
