//! When maintenance windows are open.

use std::ops::Range;

use drover_spec::Window;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp, ToSpan};

/// A group's windows. With none, it is always open.
pub struct Calendar<'a>(pub &'a [Window]);

impl Calendar<'_> {
    /// When a window next opens, or `None` if one is open at `now`.
    pub fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        let next = self.spans(now, now + SignedDuration::from_hours(15 * 24)).next()?;
        (next.start > now).then_some(next.start)
    }

    /// How long some window is open between two times.
    pub fn open_time(&self, from: Timestamp, to: Timestamp) -> SignedDuration {
        if self.0.is_empty() {
            return from.duration_until(to).max(SignedDuration::ZERO);
        }
        self.spans(from, to).map(|span| span.start.duration_until(span.end)).sum()
    }

    /// The open stretches between two times, in order and without overlap.
    fn spans(&self, from: Timestamp, to: Timestamp) -> impl Iterator<Item = Range<Timestamp>> {
        self.0
            .iter()
            .map(move |window| openings(window, from).take_while(move |span| span.start < to))
            .kmerge_by(|a, b| a.start < b.start)
            .map(move |span| span.start.max(from)..span.end.min(to))
            .filter(|span| !span.is_empty())
            .coalesce(|a, b| if b.start <= a.end { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) })
    }
}

/// Each opening of a window, from the day before `from`, since that one may run past midnight.
fn openings(window: &Window, from: Timestamp) -> impl Iterator<Item = Range<Timestamp>> {
    let zone = &window.time_zone.0;
    let (start, end) = (window.start.0, window.end.0);
    let days = zone.to_datetime(from).date().saturating_sub(1.day()).series(1.day());
    days.filter(|day| window.opens_on(day.weekday())).map_while(move |day| {
        let last_day = if end > start { day } else { day.tomorrow().ok()? };
        Some(zone.to_timestamp(day.to_datetime(start)).ok()?..zone.to_timestamp(last_day.to_datetime(end)).ok()?)
    })
}
