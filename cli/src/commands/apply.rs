//! `drover apply`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use drover_store::Record;

use crate::{
    follow::follow,
    output::{self, Format},
    remote::{self, Target},
    spec_file::SpecFile,
};

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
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
        output::message(format_args!("Accepted. `drover status {cluster}` shows its progress"));
        return Ok(ExitCode::SUCCESS);
    }
    follow(&context, cluster, &revision, args.format).await
}
