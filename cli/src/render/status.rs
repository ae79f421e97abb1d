//! A cluster's status as text.

use drover_nodes::status::{GroupStatus, NodeStatus, Phase};
use drover_store::{Progress, Stage};
use itertools::Itertools;
use jiff::Timestamp;
use owo_colors::{AnsiColors, OwoColorize};

use super::{drains, hanging, layout::table, short_name, span, stage_word};
use crate::{commands::Status, output::plain};

const GAUGE_WIDTH: i64 = 10;
const RECENT: usize = 5;

fn headline(status: &Status) -> String {
    let colour = match status.headline() {
        "settled" => AnsiColors::Green,
        "blocked" | "refused" => AnsiColors::Red,
        "working" | "rotating" => AnsiColors::Cyan,
        _ => AnsiColors::Yellow,
    };
    status.headline().color(colour).bold().to_string()
}

pub fn overview(all: &[Status], width: usize) -> String {
    let row = |status: &Status| {
        let version = status.inventory.version.map(|version| version.to_string()).unwrap_or_default();
        vec![
            plain(&status.name),
            headline(status),
            version,
            status.roster.nodes().count().to_string(),
            status.blockers.first().map(plain).unwrap_or_default(),
        ]
    };
    let header = ["CLUSTER", "STATE", "VERSION", "NODES", "BLOCKED ON"];
    format!("{}\n", table("", &header, &["VERSION", "NODES"], &all.iter().map(row).collect_vec(), width).join("\n"))
}

pub fn cluster(status: &Status, now: Timestamp, width: usize) -> String {
    let (inventory, ago) = (&status.inventory, |at: Timestamp| span(now.duration_since(at)));
    let version = inventory.version.map(|version| format!(", Kubernetes {version}")).unwrap_or_default();
    let mut lines = vec![format!("{} is {}{version}", plain(&status.name).bold(), headline(status))];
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
        lines.extend(refused.problems.iter().map(|problem| hanging("  ", &plain(problem), width)));
    }

    let mut section = |title: &str, items: Vec<String>| {
        if !items.is_empty() {
            lines.push(format!("\n{}", title.bold()));
            lines.extend(items);
        }
    };
    let indented = |text: &String| hanging("  ", &plain(text), width);
    section("Blocked", status.blockers.iter().map(indented).collect());
    let unfinished = inventory.resources.iter().filter(|it| !matches!(it.stage, Stage::Ready | Stage::Blocked));
    let progress = |it: &Progress| {
        let what = plain(std::iter::once(&it.address).chain(&it.detail).join(": "));
        hanging(&format!("  {} ", stage_word(it.stage)), &what, width)
    };
    section("Under way", unfinished.map(progress).collect());
    for (name, group) in &status.roster.groups {
        let header = ["NODE", "INSTANCE", "ZONE", "STATE", "AGE", "LIFETIME", "DUE"];
        let rows = group.nodes.iter().map(|node| node_row(node, now)).collect_vec();
        let nodes = table("  ", &header, &["ZONE", "INSTANCE", "LIFETIME"], &rows, width);
        let about = hanging("  ", &group_line(group, now), width);
        section(&format!("Group {}", plain(name)), std::iter::once(about).chain(nodes).collect());
    }
    section("Recent drains", drains::lines(&status.drains.reports, now, width));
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
    format!("size {}{}", group.size, plain(image.format("")))
}

fn node_row(node: &NodeStatus, now: Timestamp) -> Vec<String> {
    let age = now.duration_since(node.launched);
    let gauge = node.expires.map(|expires| {
        let lifetime = expires.duration_since(node.launched);
        let used = (age.as_secs() * GAUGE_WIDTH / lifetime.as_secs().max(1)).clamp(0, GAUGE_WIDTH) as usize;
        let colour = match used {
            _ if now > expires => AnsiColors::Red,
            8.. => AnsiColors::Yellow,
            _ => AnsiColors::Green,
        };
        let (full, empty) = ("█".repeat(used), "░".repeat(GAUGE_WIDTH as usize - used));
        format!("{}{} {}", full.color(colour), empty.dimmed(), drover_spec::Duration(lifetime))
    });
    let due = node.causes.iter().cloned().chain(node.wait.as_ref().map(ToString::to_string)).join("; ");
    let colour = match node.phase {
        Phase::Ready => AnsiColors::Green,
        Phase::NotReady => AnsiColors::Red,
        Phase::Joining | Phase::Draining | Phase::Terminating => AnsiColors::Cyan,
    };
    vec![
        short_name(node.node.as_ref().unwrap_or(&node.instance)),
        plain(&node.instance),
        plain(&node.zone),
        node.phase.to_string().color(colour).to_string(),
        span(age),
        gauge.unwrap_or_default(),
        plain(due),
    ]
}
