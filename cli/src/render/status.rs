//! A cluster's status as text.

use comfy_table::{ContentArrangement, Table, presets};
use drover_nodes::status::{GroupStatus, NodeStatus};
use drover_store::Stage;
use itertools::Itertools;
use jiff::Timestamp;
use owo_colors::OwoColorize;

use super::{span, stage_word};
use crate::{commands::Status, output::plain};

const GAUGE_WIDTH: i64 = 10;
const RECENT: usize = 5;

fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(plain).collect_vec()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn overview(all: &[Status]) -> String {
    let row = |status: &Status| {
        let version = status.inventory.version.map(|version| version.to_string()).unwrap_or_default();
        vec![
            status.name.clone(),
            status.headline().into(),
            version,
            status.roster.nodes().count().to_string(),
            status.blockers.first().cloned().unwrap_or_default(),
        ]
    };
    format!("{}\n", table(&["CLUSTER", "STATE", "VERSION", "NODES", "BLOCKED ON"], all.iter().map(row)))
}

pub fn cluster(status: &Status, now: Timestamp) -> String {
    let (inventory, ago) = (&status.inventory, |at: Timestamp| span(now.duration_since(at)));
    let version = inventory.version.map(|version| format!(", Kubernetes {version}")).unwrap_or_default();
    let mut lines = vec![format!("{} is {}{version}", plain(&status.name).bold(), status.headline().bold())];
    lines.extend(status.pause.iter().map(|pause| {
        format!("Paused for another {}: {}", span(pause.until.duration_since(now)), plain(&pause.reason))
    }));
    if let Some(refused) = &status.refused {
        let in_force = if status.accepted.is_some() { "; the one before it stays in force" } else { "" };
        lines.push(format!(
            "\n{} {} ago{in_force}:",
            "The last upload was refused".red().bold(),
            ago(refused.upload.uploaded_at)
        ));
        lines.extend(refused.problems.iter().map(|problem| format!("  {}", plain(problem))));
    }

    let mut section = |title: &str, items: Vec<String>| {
        if !items.is_empty() {
            lines.push(format!("\n{}", title.bold()));
            lines.extend(items);
        }
    };
    let indented = |text: &String| format!("  {}", plain(text));
    section("Blocked", status.blockers.iter().map(indented).collect());
    let unfinished = inventory.resources.iter().filter(|it| !matches!(it.stage, Stage::Ready | Stage::Blocked));
    section(
        "Under way",
        unfinished
            .map(|it| {
                format!(
                    "  {} {}",
                    stage_word(it.stage),
                    plain(std::iter::once(&it.address).chain(&it.detail).join(": "))
                )
            })
            .collect(),
    );
    for (name, group) in &status.roster.groups {
        let nodes = table(
            &["NODE", "INSTANCE", "ZONE", "STATE", "AGE", "LIFETIME", "DUE"],
            group.nodes.iter().map(|node| node_row(node, now)),
        );
        let nodes = nodes.lines().filter(|_| !group.nodes.is_empty()).map(|line| format!("  {line}"));
        section(&format!("Group {}", plain(name)), std::iter::once(group_line(group, now)).chain(nodes).collect());
    }
    let drains = status.drains.reports.iter().take(RECENT).map(|report| {
        let state = format!("{:?}", report.state).to_lowercase();
        format!(
            "  {:>6} ago  {}",
            ago(report.at),
            plain(format!("{}: {state}, {} pods ({})", report.node.name, report.pods.len(), report.cause))
        )
    });
    section("Recent drains", drains.collect());
    let repairs = inventory.repairs.iter().rev().take(RECENT);
    section(
        "Repaired",
        repairs
            .map(|it| format!("  {:>6} ago  {}", ago(it.at), plain(format!("{}: {}", it.address, it.what))))
            .collect(),
    );
    section("Notes", inventory.notes.iter().map(indented).collect());
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn group_line(group: &GroupStatus, now: Timestamp) -> String {
    let image = group.image.iter().map(|image| {
        let age = image.created.map(|at| format!(", {} old", span(now.duration_since(at)))).unwrap_or_default();
        let newer = image.newer.as_ref().map(|id| format!("; {id} is newer")).unwrap_or_default();
        format!(", image {}{age}{newer}", image.id)
    });
    format!("  size {}{}", group.size, plain(image.format("")))
}

fn node_row(node: &NodeStatus, now: Timestamp) -> Vec<String> {
    let age = now.duration_since(node.launched);
    let gauge = node.expires.map(|expires| {
        let lifetime = expires.duration_since(node.launched);
        let used = (age.as_secs() * GAUGE_WIDTH / lifetime.as_secs().max(1)).clamp(0, GAUGE_WIDTH) as usize;
        format!("{}{} {}", "█".repeat(used), "░".repeat(GAUGE_WIDTH as usize - used), drover_spec::Duration(lifetime))
    });
    let due = node.causes.iter().cloned().chain(node.wait.as_ref().map(ToString::to_string)).join("; ");
    vec![
        node.node.clone().unwrap_or_default(),
        node.instance.clone(),
        node.zone.clone(),
        node.phase.to_string(),
        span(age),
        gauge.unwrap_or_default(),
        due,
    ]
}
