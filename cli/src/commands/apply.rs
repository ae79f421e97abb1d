//! `drover apply`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow, bail};
use drover_store::Record;

use super::plan::Reviewed;
use crate::{
    follow::follow,
    output::{self, Format, Hint},
    remote::{self, Target},
    spec_file::SpecFile,
};

#[derive(clap::Args)]
pub struct Args {
    /// The spec
    file: PathBuf,
    /// Upload nothing unless the plan is still the one that `drover plan` gave this ID
    #[arg(long, value_name = "ID")]
    plan: Option<String>,
    /// Return once the spec is accepted
    #[arg(long)]
    no_wait: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let file = SpecFile::read(&args.file, args.format)?;
    let parsed = file.parse()?;
    let (context, cluster) = (args.target.connect().await?, parsed.spec.name());
    // Otherwise the upload would sit in the wrong bucket, to be refused there.
    let problems = drover_resources::misaddressed(&context.stack, &parsed.spec);
    if !problems.is_empty() {
        return Err(file.refuse(&parsed.locate(problems)));
    }
    if let Some(reviewed) = &args.plan
        && Reviewed::new(&context, &file, &parsed).await?.id != *reviewed
    {
        let hint = Hint("the spec or the cluster has changed since; review `drover plan` again".into());
        return Err(anyhow!("the plan is no longer `{reviewed}`, so nothing was uploaded").context(hint));
    }

    let key = format!("specs/{cluster}.yaml");
    let revision = remote::upload(&context, &key, file.bytes.clone()).await?;
    output::message(format_args!("Uploaded `{key}`"));
    remote::await_intake(async || {
        // Read first: if the record then holds nothing of ours, ours was passed over.
        let newest = context.aws.s3().head_object().bucket(&context.stack.spec_bucket).key(&key).send().await.ok();
        let record = Record::load(&context.store, cluster).await?;
        if let Some(refused) = record.refused.filter(|refused| refused.upload.revision == revision) {
            return Err(file.refuse(&refused.problems));
        }
        if record.accepted.is_some_and(|accepted| accepted.upload.revision == revision) {
            return Ok(Some(()));
        }
        if newest.is_some_and(|newest| newest.version_id() != Some(&revision)) {
            bail!("a newer upload has replaced this one");
        }
        Ok(None)
    })
    .await?;
    if args.no_wait {
        let message = format!("Accepted. `drover status {cluster}` shows its progress");
        return args.format.done(message, &serde_json::json!({ "revision": revision }));
    }
    follow(&context, cluster, &revision, args.format).await
}
