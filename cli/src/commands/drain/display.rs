//! How a drain looks: its live progress, its report and its forecast.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

use comfy_table::{Table, presets};
use drover_drain::{Departure, Fate, Forecast, Ineligible, NodeState, PodReport, PodState, Progress, Report, Wait};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use crate::output;

#[derive(Serialize)]
pub struct NodeForecast {
    pub node: String,
    pub pods: Vec<Forecast>,
}

/// A line on standard error for each change and, on a terminal, a bar beneath them.
pub struct Live {
    started: Timestamp,
    bar: ProgressBar,
    /// Whether each pod, by UID, is dealt with.
    pods: HashMap<String, bool>,
}

impl Live {
    pub fn new(started: Timestamp) -> Self {
        let style = ProgressStyle::with_template("{elapsed:>7}  {bar:30} {pos}/{len} pods").expect("a valid template");
        let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(500));
        Self { started, bar, pods: HashMap::new() }
    }

    pub fn show(&mut self, change: Progress) {
        match change {
            Progress::Node { state: NodeState::Waiting(Wait::Turn | Wait::Cordon | Wait::Pods { .. }), .. } => {}
            Progress::Node { node, state } => self.say(&format!("node {}: {state}", node.name)),
            Progress::Pod { pod, .. } => {
                self.pods.insert(pod.uid.clone(), matches!(pod.state, PodState::Gone | PodState::Stays(_)));
                self.bar.set_length(self.pods.len() as u64);
                self.bar.set_position(self.pods.values().filter(|done| **done).count() as u64);
                let news = match &pod.state {
                    PodState::Waiting(Wait::Turn | Wait::Cordon) => return,
                    PodState::Gone => "gone".into(),
                    _ => outcome(&pod),
                };
                self.say(&format!("{}/{}: {news}", pod.namespace, pod.name));
            }
        }
    }

    pub fn say(&self, message: &str) {
        self.bar.suspend(|| output::message(format_args!("{:>7}  {message}", elapsed(self.started, Timestamp::now()))));
    }
}

pub fn report(report: &Report) -> String {
    let mut text = String::new();
    for node in &report.nodes {
        let after = |moment: Option<Timestamp>| moment.map_or("-".into(), |at| elapsed(node.since, at));
        let row = |pod: &PodReport| {
            let path = format!("{}/{}", pod.namespace, pod.name);
            let mut held_up = pod.held_up_by.iter().filter(|wait| pod.state != PodState::Waiting((*wait).clone()));
            vec![path, outcome(pod), after(pod.signalled_at), after(pod.gone_at), held_up.join("; ")]
        };
        let _ = writeln!(text, "{}: {} after {}", node.node.name, node.state, after(Some(node.at)));
        text += &table(&["POD", "OUTCOME", "SIGNALLED", "GONE", "WAITED WHILE"], node.pods.iter().map(row));
    }
    for pod in &report.swept {
        let _ = writeln!(text, "{pod}: let go, after an earlier drain left it held");
    }
    for (pod, why) in &report.still_held {
        let _ = writeln!(text, "{pod}: still held: {why}");
    }
    text
}

pub fn forecasts(nodes: &[NodeForecast]) -> String {
    let section = |NodeForecast { node, pods }: &NodeForecast| {
        let verdict = match pods.iter().filter(|pod| matches!(pod.fate, Fate::Blocked(_))).count() {
            0 => "nothing would block".into(),
            1 => "1 pod would block".into(),
            count => format!("{count} pods would block"),
        };
        let row = |pod: &Forecast| {
            let (fate, why) = match &pod.fate {
                Fate::HandOver => ("hand over", String::new()),
                Fate::Evict(why) => ("be evicted", why.to_string()),
                Fate::Finish(until) => ("run on", Wait::Finishing { until: *until }.to_string()),
                Fate::Stay(why) => ("stay", why.to_string()),
                Fate::Stopping => ("go", "it is already stopping".into()),
                Fate::Blocked(wait) => ("BLOCK", wait.to_string()),
                Fate::Delete(wait) => ("be deleted", wait.to_string()),
            };
            vec![format!("{}/{}", pod.namespace, pod.name), fate.into(), why]
        };
        format!("{node}: {verdict}\n{}", table(&["POD", "WOULD", "BECAUSE"], pods.iter().map(row)))
    };
    nodes.iter().map(section).collect()
}

fn outcome(pod: &PodReport) -> String {
    match (&pod.state, pod.departure, pod.no_handover) {
        (PodState::Waiting(wait), ..) => format!("waiting: {wait}"),
        (PodState::Stays(why), ..) => format!("stays: {why}"),
        (_, None, _) => "stopping".into(),
        (_, Some(Departure::Evicted), Some(why)) if why != Ineligible::NotDeployment => format!("evicted, since {why}"),
        (_, Some(departure), _) => departure.to_string(),
    }
}

fn elapsed(from: Timestamp, to: Timestamp) -> String {
    format!("{:.1}s", to.duration_since(from).as_secs_f64())
}

/// Indented columns, or nothing if there are no rows.
fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    if table.is_empty() { String::new() } else { table.lines().map(|line| format!(" {}\n", line.trim_end())).collect() }
}
