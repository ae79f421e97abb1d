//! Live progress of one revision, until the cluster settles or is blocked.

use std::{
    collections::HashMap,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use drover_loops::Context;
use drover_nodes::status::Roster;
use drover_store::{Inventory, Progress, Record, Stage, State};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use owo_colors::OwoColorize;

use crate::{
    output::{self, Format, plain},
    render::stage_word,
};

const POLL: Duration = Duration::from_millis(400);
/// Rotation names a blocker as soon as it meets one, and many pass by themselves.
const LASTING_BLOCKER: Duration = Duration::from_secs(20);
const LINES_UNDER_SPINNER: usize = 8;

pub async fn follow(context: &Context, cluster: &str, revision: &str, format: Format) -> Result<ExitCode> {
    let mut display = Display::new();
    let mut blocked_since = None;
    let (inventory, blockers) = loop {
        let store = &context.store;
        let (record, inventory, roster) = futures::try_join!(
            Record::load(store, cluster),
            Inventory::load(store, cluster),
            Roster::load(store, cluster)
        )?;
        if inventory.revision.as_deref() == Some(revision) {
            display.show(&inventory.resources);
            let moving_nodes = inventory.resources.iter().any(|resource| resource.address.starts_with("nodes/"));
            let draining = roster.nodes().any(|node| node.phase == drover_nodes::status::Phase::Draining);
            let blockers = if moving_nodes && !draining { roster.blockers() } else { Vec::new() };
            blocked_since = blocked_since.or(Some(Instant::now())).filter(|_| !blockers.is_empty());
            if inventory.state != State::Working || blocked_since.is_some_and(|since| since.elapsed() > LASTING_BLOCKER)
            {
                break (inventory, blockers);
            }
        }
        if record.revision() != Some(revision) {
            bail!("a newer upload or request has replaced this one");
        }
        tokio::time::sleep(POLL).await;
    };

    let took = display.finish();
    for note in &inventory.notes {
        output::message(format_args!("{} {}", "note:".cyan().bold(), plain(note)));
    }
    for blocker in &blockers {
        output::message(format_args!("{} {}", "blocked:".red().bold(), plain(blocker)));
    }
    let (verdict, succeeded) = match inventory.state {
        State::Settled => (format!("`{cluster}` is settled, after {took}"), true),
        State::Destroyed => (format!("`{cluster}` is destroyed, after {took}"), true),
        State::Released => (format!("`{cluster}` is released, and still running"), true),
        State::Paused => (format!("`{cluster}` is paused; `drover resume` lets this go on"), false),
        State::Blocked | State::Working => {
            (format!("`{cluster}` is blocked; Drover keeps trying, and `drover status {cluster}` shows on what"), false)
        }
    };
    output::message(verdict.bold());
    if format == Format::Json {
        output::json(
            &serde_json::json!({ "revision": revision, "state": inventory.state, "resources": inventory.resources, "blockers": blockers }),
        )?;
    }
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A line for each resource that gets somewhere, above a spinner with those under way. Logs get the lines alone.
struct Display {
    spinner: ProgressBar,
    started: Instant,
    unfinished: HashMap<String, Progress>,
}

impl Display {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner:.cyan} {elapsed:.dim} {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let spinner = ProgressBar::new_spinner().with_style(style);
        spinner.enable_steady_tick(Duration::from_millis(120));
        Self { spinner, started: Instant::now(), unfinished: HashMap::new() }
    }

    fn show(&mut self, resources: &[Progress]) {
        let mut before = std::mem::take(&mut self.unfinished);
        for resource in resources {
            let was = before.remove(&resource.address);
            let is_news = match resource.stage {
                Stage::Ready => was.is_some(),
                Stage::Blocked => was.as_ref() != Some(resource),
                Stage::Waiting => resource.address.starts_with("nodes/") && was.is_none(),
                stage => self.spinner.is_hidden() && was.is_none_or(|was| was.stage != stage),
            };
            if is_news {
                self.line(stage_word(resource.stage), resource);
            }
            if resource.stage != Stage::Ready {
                self.unfinished.insert(resource.address.clone(), resource.clone());
            }
        }
        // A group that was only planned changes its name once it can be created.
        for gone in
            before.into_values().filter(|gone| !gone.address.ends_with('*')).sorted_by_key(|gone| gone.address.clone())
        {
            let word = if gone.address.starts_with("nodes/") { "done" } else { "deleted" };
            self.line(format!("{word:>8}").green().to_string(), &Progress { detail: None, ..gone });
        }

        let (waiting, active): (Vec<_>, Vec<_>) =
            resources.iter().filter(|it| it.stage != Stage::Ready).partition(|it| it.stage == Stage::Waiting);
        let ready = resources.len() - waiting.len() - active.len();
        let lines = active
            .iter()
            .chain(&waiting)
            .take(LINES_UNDER_SPINNER)
            .map(|it| format!("\n{:7}{} {}", "", stage_word(it.stage), describe(it)));
        self.spinner.set_message(format!("{ready} of {} resources are ready{}", resources.len(), lines.format("")));
    }

    fn line(&self, word: String, resource: &Progress) {
        let elapsed = format!("{:>6}", self.elapsed());
        self.spinner.suspend(|| output::message(format_args!("{} {word} {}", elapsed.dimmed(), describe(resource))));
    }

    fn elapsed(&self) -> String {
        crate::render::span(jiff::SignedDuration::from_secs(self.started.elapsed().as_secs() as i64))
    }

    fn finish(self) -> String {
        self.spinner.finish_and_clear();
        self.elapsed()
    }
}

fn describe(resource: &Progress) -> String {
    plain(std::iter::once(&resource.address).chain(&resource.detail).join(": "))
}
