//! What a spec builds in AWS.

mod driver;
mod examples;
mod fields;
mod kinds;
mod pitfalls;
mod platforms;
mod preflight;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_cloud::{Aws, Stack};
use drover_loops::Context;
use drover_tests::sandbox::{Cluster, STACK};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

/// A call that tried to change something.
#[derive(Debug, Deserialize)]
struct Request {
    action: String,
    params: Value,
    error: Option<String>,
}

impl Request {
    /// Its parameters as compact JSON with sorted keys, and then any user data.
    fn text(&self) -> String {
        let mut params = self.params.clone();
        params.sort_all_objects();
        let user_data = params["LaunchTemplateData"]["UserData"].as_str().unwrap_or_default();
        format!("{params}\n{}", String::from_utf8(BASE64_STANDARD.decode(user_data).unwrap()).unwrap())
    }
}

async fn requests(cluster: &Cluster<'_>) -> Vec<Request> {
    cluster.ask("requests", json!({})).await
}

async fn context(config: aws_config::SdkConfig) -> Context {
    let aws = Aws::new(config);
    let stack = Stack::find(&aws, STACK).await.unwrap().unwrap();
    Context::new(aws, stack)
}

/// `spec` with each text replaced, all of which it must hold.
#[track_caller]
fn edit(spec: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(spec.into(), |spec, (from, to)| {
        assert!(spec.contains(from), "the spec has no `{from}`");
        spec.replace(from, to)
    })
}

/// Makes a role as a user would have, and returns its ARN.
async fn make_role(cluster: &Cluster<'_>, path: &str, name: &str) -> String {
    let statement =
        json!({ "Effect": "Allow", "Principal": { "Service": "ec2.amazonaws.com" }, "Action": "sts:AssumeRole" });
    let trust = json!({ "Version": "2012-10-17", "Statement": [statement] }).to_string();
    let create = aws_sdk_iam::Client::new(&cluster.aws).create_role().path(path).role_name(name);
    create.assume_role_policy_document(trust).send().await.unwrap().role.unwrap().arn
}

async fn assert_nothing_was_denied(cluster: &Cluster<'_>) {
    let denied = cluster.calls().await.into_iter().filter(|call| call.denied()).join("\n");
    assert!(denied.is_empty(), "IAM denied:\n{denied}");
}
