//! Recent drains, each drawn from its start to its end.

use drover_drain::{NodeReport, NodeState};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use owo_colors::OwoColorize;

use super::{hanging, layout::table, short_name, span};
use crate::output::plain;

const FINISHED_SHOWN: usize = 8;
const TIMELINE_WIDTH: i128 = 20;

pub fn lines(reports: &[NodeReport], now: Timestamp, width: usize) -> Vec<String> {
    let (finished, running): (Vec<_>, Vec<_>) = reports.iter().partition(|report| report.state.is_finished());
    let shown = running.iter().chain(finished.iter().take(FINISHED_SHOWN)).collect_vec();
    let took =
        |report: &NodeReport| (if report.state.is_finished() { report.at } else { now }).duration_since(report.since);
    let longest = shown.iter().map(|report| took(report)).max().unwrap_or_default();
    let row = |report: &&&NodeReport| {
        vec![
            short_name(&report.node.name),
            // What follows in brackets names the instance.
            plain(report.cause.split(" (").next().unwrap_or_default()),
            format!("{} ago", span(now.duration_since(report.since))),
            span(took(report)),
            timeline(report, took(report), longest),
            outcome(report),
        ]
    };
    let header = ["NODE", "CAUSE", "BEGAN", "TOOK", "PODS LEAVING", "OUTCOME"];
    let mut lines =
        table("  ", &header, &["CAUSE", "PODS LEAVING", "TOOK"], &shown.iter().map(row).collect_vec(), width);
    for report in running {
        lines.extend(report.blockers().map(|(pod, wait)| {
            let what = format!("{}/{} on {}: {wait}", pod.namespace, pod.name, short_name(&report.node.name));
            hanging(&format!("  {} ", "blocked:".red().bold()), &plain(what), width)
        }));
    }
    lines
}

/// A line as long as the drain, on the scale of the longest, with a dot wherever a pod left.
fn timeline(report: &NodeReport, took: SignedDuration, longest: SignedDuration) -> String {
    let cell = |after: SignedDuration| {
        (after.min(took).as_millis() * (TIMELINE_WIDTH - 1) / longest.as_millis().max(1)).max(0)
    };
    let left = report.pods.iter().filter_map(|pod| pod.gone_at).map(|at| cell(at.duration_since(report.since)));
    let left = left.collect_vec();
    let line: String = (0..=cell(took)).map(|at| if left.contains(&at) { '●' } else { '─' }).collect();
    match report.state {
        NodeState::Waiting(_) => line.cyan().to_string(),
        NodeState::Drained | NodeState::Gone => line.green().to_string(),
        NodeState::Expired | NodeState::GaveUp | NodeState::Withdrawn => line.red().to_string(),
    }
}

fn outcome(report: &NodeReport) -> String {
    let departures = report.pods.iter().filter_map(|pod| pod.departure).map(|how| how.to_string()).sorted();
    let counts = departures.dedup_with_count().map(|(count, how)| format!("{count} {how}"));
    plain(std::iter::once(report.state.to_string()).chain(counts).join(", "))
}
