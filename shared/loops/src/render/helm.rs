//! The Helm program, run in a scratch folder with none of the function's credentials.

use std::{process::Stdio, time::Duration};

use drover_resources::workloads::{Object, Order, parse_yaml};
use drover_spec::Release;
use itertools::Itertools;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

/// Four runs must fit the function's time.
const TIME: Duration = Duration::from_secs(60);
/// Shorter values are too common to be told from the rest of a message.
const SHORTEST_SECRET: usize = 8;

/// A chart that has been downloaded.
pub struct Helm<'a> {
    order: &'a Order,
    home: TempDir,
}

impl<'a> Helm<'a> {
    pub async fn pull(order: &'a Order) -> Result<Self, String> {
        let unwritable = |error: std::io::Error| format!("cannot write the chart's values: {error}");
        let helm = Self { order, home: TempDir::new().map_err(unwritable)? };
        tokio::fs::write(helm.home.path().join("values.json"), order.values.to_string()).await.map_err(unwritable)?;

        let Release { repository, chart, version, .. } = &order.release;
        let source = match repository.starts_with("oci://") {
            true => vec![format!("{}/{chart}", repository.trim_end_matches('/'))],
            false => vec![chart.clone(), format!("--repo={repository}")],
        };
        let rest = [format!("--version={version}"), "--untar".into(), "--untardir=.charts".into()];
        let arguments = [vec!["pull".into()], source, rest.into()].concat();
        // A failure blocks the chart until the next scheduled check, so a blip gets a second chance.
        if helm.run(&arguments).await.is_err() {
            helm.run(&arguments).await?;
        }
        Ok(helm)
    }

    pub async fn template(&self) -> Result<Vec<Object>, String> {
        let Release { name, chart, namespace, .. } = &self.order.release;
        let arguments = [
            "template".into(),
            name.clone(),
            format!(".charts/{chart}"),
            format!("--namespace={namespace}"),
            format!("--kube-version={}.0", self.order.kubernetes),
            "--values=values.json".into(),
            "--include-crds".into(),
            "--skip-tests".into(),
        ];
        let text = self.run(&arguments).await.map_err(|message| redact(message, &self.order.values))?;
        let objects = parse_yaml(&text).and_then(|bodies| bodies.into_iter().map(Object::new).collect());
        objects.map_err(|reason| format!("the chart's output cannot be used: {reason}"))
    }

    async fn run(&self, arguments: &[String]) -> Result<String, String> {
        // The layer holds one for each architecture, in a folder that Lambda puts on the path.
        let mut helm = Command::new(format!("helm-{}", std::env::consts::ARCH));
        helm.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("HOME", self.home.path());
        helm.args(arguments).current_dir(&self.home).stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(TIME, helm.output()).await;
        let output = output.map_err(|_| format!("`helm {}` took more than {TIME:?}", arguments[0]))?;
        let output = output.map_err(|error| format!("cannot run Helm: {error}"))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        // Warnings come before the error, and quote values.
        let printed = String::from_utf8_lossy(&output.stderr);
        let reason = printed.split_once("Error: ").map_or_else(|| output.status.to_string(), |(_, it)| it.to_owned());
        Err(format!("`helm {}` failed: {}", arguments[0], reason.split("Use --debug").take(1).join("").trim()))
    }
}

/// Takes the values out of a message, since any of them may be a secret.
fn redact(message: String, values: &Value) -> String {
    match values {
        Value::String(text) if text.len() >= SHORTEST_SECRET => message.replace(text, "(a value)"),
        Value::Array(items) => items.iter().fold(message, redact),
        Value::Object(fields) => fields.values().fold(message, redact),
        _ => message,
    }
}
