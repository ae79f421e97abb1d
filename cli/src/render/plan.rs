//! A plan as a diff.

use drover_resources::{Action, Change, Effect, Gate, Plan, Step};
use itertools::Itertools;
use owo_colors::OwoColorize;
use serde_json::Value;

use crate::output::plain;

pub fn text(plan: &Plan) -> String {
    let shown = plan.steps.iter().filter(|step| step.action != Action::Keep || matches!(step.gate, Gate::Blocked(_)));
    let mut lines: Vec<String> = shown.flat_map(step_lines).collect();
    lines.extend(plan.notes.iter().map(|note| format!("{} {}", "note:".cyan().bold(), plain(note))));
    if !lines.is_empty() {
        lines.push(String::new());
    }
    lines.push(summary(plan).bold().to_string());
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn summary(plan: &Plan) -> String {
    let (nodes, resources): (Vec<_>, Vec<_>) = plan.changes().partition(|step| step.address.starts_with("nodes/"));
    if nodes.is_empty() && resources.is_empty() {
        return "No changes.".into();
    }
    let verbs = [
        (Action::Create, "create"),
        (Action::Update, "change"),
        (Action::Recreate, "make again"),
        (Action::Delete, "delete"),
    ];
    let counts = verbs.map(|(action, verb)| (resources.iter().filter(|step| step.action == action).count(), verb));
    let resources =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, verb)| format!("{count} to {verb}")).join(", ");
    let upgrades = plan.changes().any(|step| {
        step.action == Action::Update
            && step.address.starts_with("cluster/")
            && step.changes.iter().any(|it| it.field == "version")
    });
    let nodes = match nodes.iter().flat_map(|step| &step.changes).filter_map(|change| change.to.as_u64()).sum() {
        _ if upgrades => "The upgrade replaces every node that runs one of AWS's images.".into(),
        0 => "No node is replaced.".into(),
        1 => "1 node will be drained.".into(),
        count => format!("{count} nodes will be drained, within their budgets."),
    };
    if resources.is_empty() { nodes } else { format!("{resources}. {nodes}") }
}

fn step_lines(step: &Step) -> Vec<String> {
    let address = plain(&step.address);
    let mut lines = vec![match step.action {
        Action::Create => format!("+ {address}").green().bold().to_string(),
        Action::Update => format!("~ {address}").yellow().bold().to_string(),
        Action::Recreate => format!("! {address} (deleted, then made again)").red().bold().to_string(),
        Action::Delete => format!("- {address}").red().bold().to_string(),
        Action::Keep => format!("  {address}").bold().to_string(),
    }];
    for Change { field, from, to, effect } in &step.changes {
        let mark = if *effect == Effect::RollsNodes && !step.address.starts_with("nodes/") {
            " (replaces nodes)".red().to_string()
        } else {
            String::new()
        };
        lines.extend(differences(field, from, to).into_iter().map(|line| format!("    {line}{mark}")));
    }
    if let Gate::Blocked(reason) = &step.gate {
        lines.push(format!("    {} {}", "blocked:".red().bold(), plain(reason)));
    }
    lines
}

/// One line for each part of a value that differs.
fn differences(path: &str, from: &Value, to: &Value) -> Vec<String> {
    let name = plain(path);
    match (from, to) {
        _ if from == to => Vec::new(),
        (Value::Object(from), Value::Object(to)) => {
            let part = |key: &String| {
                differences(
                    &format!("{path}.{key}"),
                    from.get(key).unwrap_or(&Value::Null),
                    to.get(key).unwrap_or(&Value::Null),
                )
            };
            from.keys().chain(to.keys()).sorted().dedup().flat_map(part).collect()
        }
        (Value::Array(from), Value::Array(to))
            if !(from.iter().all(|item| to.contains(item)) && from.len() == to.len()) =>
        {
            let removed = from
                .iter()
                .filter(|item| !to.contains(item))
                .map(|item| format!("{name}: {}", format!("- {}", brief(item)).red()));
            let added = to
                .iter()
                .filter(|item| !from.contains(item))
                .map(|item| format!("{name}: {}", format!("+ {}", brief(item)).green()));
            removed.chain(added).collect()
        }
        (Value::Null, to) => vec![format!("{name}: {}", brief(to))],
        (from, to) => vec![format!("{name}: {} -> {}", brief(from).red(), brief(to).green())],
    }
}

fn brief(value: &Value) -> String {
    match value {
        Value::Null => "(none)".into(),
        Value::String(text) => plain(text),
        Value::Array(items) => format!("[{}]", items.iter().map(brief).join(", ")),
        Value::Object(fields) => {
            format!("{{{}}}", fields.iter().map(|(key, value)| format!("{}: {}", plain(key), brief(value))).join(", "))
        }
        other => other.to_string(),
    }
}
