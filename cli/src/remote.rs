//! The deployed stack, as the command line reaches it: it reads state, and writes only to the spec bucket.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use drover_cloud::{Aws, Stack};
use drover_loops::Context;
use drover_store::{Command, Document, Record, Request, StackRecord};

use crate::output::{Hint, bad_input};

/// S3 can take over a minute to deliver an event, and five after the stack is first deployed.
const INTAKE_PATIENCE: Duration = Duration::from_secs(360);

#[derive(clap::Args)]
#[command(next_help_heading = "Stack")]
pub struct Target {
    /// The name of Drover's stack
    #[arg(long, env = "DROVER_STACK", default_value = "drover")]
    stack: String,
    /// The AWS profile [default: as for the AWS CLI]
    #[arg(long)]
    pub profile: Option<String>,
    /// The AWS region [default: as for the AWS CLI]
    #[arg(long)]
    region: Option<String>,
}

impl Target {
    pub async fn connect(&self) -> Result<Context> {
        let mut loader = aws_config::from_env();
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(region) = &self.region {
            loader = loader.region(aws_config::Region::new(region.clone()));
        }
        let aws = Aws::load(loader).await;
        let region = aws
            .config()
            .region()
            .ok_or_else(|| bad_input("no AWS region is set", "pass `--region`, or set `AWS_REGION`"))?;
        let stack = (Stack::find(&aws, &self.stack).await.context("cannot read the stack's settings"))
            .context(Hint("check your AWS credentials, and that they have the stack's reader policy".into()))?;
        let missing = || {
            bad_input(
                format!("there is no stack `{}` in `{region}`", self.stack),
                "deploy one, or pass `--stack` or `--region`",
            )
        };
        let stack = stack.ok_or_else(missing)?;
        Ok(Context::new(aws, stack))
    }
}

/// The record of a cluster that the stack has heard of.
pub async fn record(context: &Context, cluster: &str) -> Result<Record> {
    let record = context.store.get(&Record::key(cluster)).await?;
    record
        .ok_or_else(|| bad_input(format!("the stack has no cluster `{cluster}`"), "`drover status` lists its clusters"))
}

/// Puts an object in the spec bucket, and returns its version.
pub async fn upload(context: &Context, key: &str, bytes: Vec<u8>) -> Result<String> {
    let request = context.aws.s3().put_object().bucket(&context.stack.spec_bucket).key(key).body(bytes.into());
    let reply =
        request.send().await.map_err(drover_cloud::Error::from).with_context(|| format!("cannot upload `{key}`"))?;
    reply.version_id.context("the spec bucket has lost its versioning")
}

/// Polls until `intake` has given its verdict.
pub async fn await_intake<T>(look: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    let poll = async {
        let mut pause = Duration::from_millis(50);
        loop {
            if let Some(verdict) = look().await? {
                return Ok(verdict);
            }
            tokio::time::sleep(pause).await;
            pause = pause.mul_f32(1.3).min(Duration::from_secs(2));
        }
    };
    let silent = || {
        anyhow!("the stack has not answered").context(Hint("look at its log group, and then at `drover status`".into()))
    };
    tokio::time::timeout(INTAKE_PATIENCE, poll).await.map_err(|_| silent())?
}

/// Sends a command and waits until it is on record. Returns its ID.
pub async fn request(context: &Context, cluster: Option<&str>, command: Command) -> Result<String> {
    if let Some(cluster) = cluster
        && record(context, cluster).await?.accepted.is_none()
    {
        return Err(bad_input(
            format!("no spec of `{cluster}` was ever accepted"),
            format!("`drover status {cluster}` says why"),
        ));
    }
    let request = Request { cluster: cluster.map(String::from), command };
    let id = upload(context, &format!("{}{}.json", request.prefix(), uuid::Uuid::new_v4()), request.encode()?).await?;
    let answer = await_intake(async || {
        let answers = match cluster {
            Some(cluster) => Record::load(&context.store, cluster).await?.answers,
            None => context.store.get::<StackRecord>(StackRecord::KEY).await?.unwrap_or_default().answers,
        };
        Ok(answers.into_iter().find(|answer| answer.request == id))
    });
    match answer.await?.refusal {
        Some(reason) => bail!("refused: {reason}"),
        None => Ok(id),
    }
}
