//! A plan as a diff.

use anstream::adapter::strip_str;
use drover_resources::{Action, Change, Effect, Gate, Plan, Step};
use itertools::Itertools;
use owo_colors::OwoColorize;
use serde_json::Value;

use super::hanging;
use crate::output::plain;

/// GitHub refuses a comment of more than 65,536 characters.
const MARKDOWN_BUDGET: usize = 60_000;

pub fn text(plan: &Plan) -> String {
    let mut lines = diff(plan, super::width());
    if !lines.is_empty() {
        lines.push(String::new());
    }
    lines.push(summary(plan).bold().to_string());
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// A comment for a pull request. All text from the spec stays inside a fence that it cannot close.
pub fn markdown(plan: &Plan, cluster: &str, id: &str, caveat: Option<&str>) -> String {
    let lines = diff(plan, usize::MAX);
    let (mut body, mut shown) = (String::new(), 0);
    for line in lines.iter().map(|line| strip_str(line).to_string()) {
        if body.len() + line.len() > MARKDOWN_BUDGET {
            body += &format!("  ... and {} more lines, which `drover plan` prints\n", lines.len() - shown);
            break;
        }
        (body, shown) = (body + &line + "\n", shown + 1);
    }
    let fence = "`".repeat(body.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    let details = format!("<details><summary>Changes</summary>\n\n{fence}diff\n{body}{fence}\n\n</details>");
    let parts = [
        Some(format!("### Plan for `{cluster}`")),
        Some(format!("**{}**", summary(plan))),
        caveat.map(String::from),
        (!body.is_empty()).then_some(details),
        Some(format!("To apply just this, pass `--plan {id}` to `drover apply`.")),
    ];
    format!("{}\n", parts.iter().flatten().join("\n\n"))
}

fn diff(plan: &Plan, width: usize) -> Vec<String> {
    let is_shown =
        |step: &&Step| step.action != Action::Keep || matches!(step.gate, Gate::Blocked(_) | Gate::Unread(_));
    let steps = plan.steps.iter().filter(is_shown).flat_map(|step| step_lines(step, width));
    let notes = plan.notes.iter().map(|note| hanging(&format!("{} ", "note:".cyan().bold()), &plain(note), width));
    steps.chain(notes).collect()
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

fn step_lines(step: &Step, width: usize) -> Vec<String> {
    let address = plain(&step.address);
    let mut lines = vec![match step.action {
        Action::Create => format!("+ {address}").green().bold().to_string(),
        Action::Update => format!("~ {address}").yellow().bold().to_string(),
        Action::Recreate => format!("! {address} (deleted, then made again)").red().bold().to_string(),
        Action::Delete => format!("- {address}").red().bold().to_string(),
        Action::Keep => format!("  {address}").bold().to_string(),
    }];
    let wrapped = |line: &str| hanging("      ", line, width).replacen("  ", "", 1);
    for Change { field, from, to, effect } in &step.changes {
        let mark = if *effect == Effect::RollsNodes && !step.address.starts_with("nodes/") {
            " (replaces nodes)".red().to_string()
        } else {
            String::new()
        };
        lines.extend(differences(field, from, to).into_iter().map(|line| wrapped(&format!("{line}{mark}"))));
    }
    match &step.gate {
        Gate::Blocked(reason) => lines.push(wrapped(&format!("{} {}", "blocked:".red().bold(), plain(reason)))),
        Gate::Unread(reason) => lines.push(wrapped(&format!("{} {}", "not read:".red().bold(), plain(reason)))),
        _ => {}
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
