//! `drover import eksctl`.

mod cluster;
mod groups;
mod identity;
mod ledger;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use drover_spec::Problem;
use itertools::Itertools;
use owo_colors::OwoColorize;
use serde_json::{Value, json};

use self::ledger::{Entry, Fate, Keys, Ledger};
use crate::{
    output::{self, Format, bad_input, plain},
    render,
    spec_file::SpecFile,
    yaml::{self, Comments},
};

/// Stands where only the user knows the value. No setting that gets it would accept it.
const TODO: &str = "TODO";

#[derive(clap::Args)]
pub struct Args {
    /// An eksctl `ClusterConfig`
    file: PathBuf,
    /// An IAM role or user to give full rights, since eksctl gives them to whoever runs it
    #[arg(long = "admin", value_name = "ARN")]
    admins: Vec<String>,
    /// `json` prints the spec, the fate of every key, and the gaps
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let file = SpecFile::read(&args.file, args.format)?;
    let config = drover_spec::read_yaml(&file.bytes).map_err(|problem| file.refuse(&[problem]))?;
    if !config["apiVersion"].as_str().is_some_and(|version| version.starts_with("eksctl.io/")) {
        let what = format!("`{}` is not an eksctl file", args.file.display());
        return Err(bad_input(what, "one begins with `apiVersion: eksctl.io/v1alpha5`"));
    }
    let ledger = Ledger::default();
    let spec = cluster::convert(Keys::new(String::new(), config, &ledger), &args.admins);
    let keys = ledger.take().into_iter().sorted_by(|a, b| (a.fate, &a.key).cmp(&(b.fate, &b.key))).collect_vec();
    let gaps = gaps(&spec);
    let text = yaml::spec(&spec, &comments(&keys, &gaps));
    match args.format {
        Format::Json => output::json(&json!({ "spec": text, "keys": keys, "gaps": gaps }))?,
        Format::Text => {
            output::data(text)?;
            report(&keys, &gaps);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// What the user must still supply, and all that validation would say once they have.
fn gaps(spec: &Value) -> Vec<Problem> {
    let (mut filled, mut gaps) = (spec.clone(), Vec::new());
    fill(&mut filled, "", &mut gaps);
    let problems = drover_spec::parse(yaml::spec(&filled, &Comments::new()).as_bytes()).err().unwrap_or_default();
    gaps.extend(problems.into_iter().map(|problem| Problem { position: None, ..problem }));
    gaps
}

/// Notes each blank and puts a sample in it, since a value that cannot be read hides the problems around it.
fn fill(value: &mut Value, path: &str, gaps: &mut Vec<Problem>) {
    let is_blank = *value == TODO || *value == json!([TODO]);
    let (sample, message) = match path.rsplit('.').next().unwrap_or(path) {
        "version" if is_blank => (json!("1.34"), "name the Kubernetes version"),
        "availabilityZones" if is_blank => {
            (json!(["us-east-1a", "us-east-1b"]), "name two to six zones, which eksctl would pick at random")
        }
        "admins" if is_blank => {
            (json!(["arn:aws:iam::111122223333:role/Admin"]), "name the IAM roles with full rights")
        }
        "instanceTypes" if is_blank => (json!(["m5.large"]), "name the instance types"),
        "vpcId" if is_blank => (json!("vpc-0a1b2c3d"), "name the VPC of these subnets"),
        _ => {
            if path.ends_with(".ssh") && value.get("publicKeyName") == Some(&Value::Null) {
                value["publicKeyName"] = "sample".into();
                gaps.push(Problem::new(path, "name an EC2 key pair in `publicKeyName`"));
            }
            match value {
                Value::Object(fields) => {
                    fields
                        .iter_mut()
                        .for_each(|(key, it)| fill(it, format!("{path}.{key}").trim_start_matches('.'), gaps));
                }
                Value::Array(items) => {
                    items.iter_mut().enumerate().for_each(|(index, it)| fill(it, &format!("{path}[{index}]"), gaps));
                }
                _ => {}
            }
            return;
        }
    };
    *value = sample;
    gaps.push(Problem::new(path, message));
}

fn comments(keys: &[Entry], gaps: &[Problem]) -> Comments {
    let mut comments = Comments::new();
    for Entry { key, note, .. } in keys.iter().filter(|entry| entry.fate == Fate::Unsupported) {
        comments.entry(String::new()).or_default().push(format!("Not carried over: {key}: {note}"));
    }
    for gap in gaps {
        comments.entry(gap.path.clone()).or_default().push(format!("{TODO}: {gap}"));
    }
    comments
}

fn report(keys: &[Entry], gaps: &[Problem]) {
    let line = |word: String, text: String| {
        output::message(render::hanging(&format!("{word} "), &plain(text), render::message_width()))
    };
    for Entry { key, fate, note } in keys {
        match fate {
            Fate::Carried => {}
            Fate::Changed => line("    changed".yellow().bold().to_string(), format!("{key}: {note}")),
            Fate::Unsupported => line("unsupported".red().bold().to_string(), format!("{key}: {note}")),
        }
    }
    gaps.iter().for_each(|gap| line("      to do".cyan().bold().to_string(), gap.to_string()));
    let [carried, changed, unsupported] =
        [Fate::Carried, Fate::Changed, Fate::Unsupported].map(|fate| keys.iter().filter(|it| it.fate == fate).count());
    let next = if gaps.is_empty() { "Next, run `drover plan`" } else { "Mend each TODO, then run `drover validate`" };
    output::message(format!("{carried} carried over, {changed} changed, {unsupported} unsupported. {next}").bold());
}
