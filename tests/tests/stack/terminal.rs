//! A day with the command line: review, apply, connect, watch, and hear of the outcome.

use std::{process::Stdio, time::Duration};

use drover_tests::sandbox::{ACCOUNT, Cluster, REGION, Run, Sandbox, repository};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

async fn aws(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    serde_json::from_str(&sandbox.run("aws", arguments).await.success()).unwrap_or_default()
}

/// Credentials with the stack's reader policy and nothing else, as environment variables.
async fn reader(cluster: &Cluster<'_>) -> [(&'static str, String); 3] {
    let (iam, name) = (aws_sdk_iam::Client::new(&cluster.aws), format!("{}-reader", cluster.name));
    let principal = json!({"AWS": format!("arn:aws:iam::{ACCOUNT}:root")});
    let trust = json!({"Statement": [{"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}]});
    let made = iam.create_role().role_name(&name).assume_role_policy_document(trust.to_string()).send().await.unwrap();
    iam.attach_role_policy().role_name(&name).policy_arn(cluster.sandbox.output("ReaderPolicy")).send().await.unwrap();
    let role = made.role.unwrap().arn;
    let reply =
        aws(cluster.sandbox, &["sts", "assume-role", "--role-session-name", "review", "--role-arn", &role]).await;
    [
        ("AWS_ACCESS_KEY_ID", "AccessKeyId"),
        ("AWS_SECRET_ACCESS_KEY", "SecretAccessKey"),
        ("AWS_SESSION_TOKEN", "SessionToken"),
    ]
    .map(|(variable, key)| (variable, reply["Credentials"][key].as_str().unwrap().to_owned()))
}

/// Subscribes a new queue to the cluster's outcomes, as docs/operations.md does, and returns its URL.
async fn subscribe(cluster: &Cluster<'_>) -> String {
    let (sandbox, name) = (cluster.sandbox, cluster.name.as_str());
    let queue = aws_sdk_sqs::Client::new(&cluster.aws).create_queue().queue_name(name).send().await.unwrap();
    let pattern = json!({"source": ["drover"], "detail": {"cluster": [name]}}).to_string();
    aws(sandbox, &["events", "put-rule", "--name", name, "--event-pattern", &pattern]).await;
    let target = format!("Id=queue,Arn=arn:aws:sqs:{REGION}:{ACCOUNT}:{name}");
    aws(sandbox, &["events", "put-targets", "--rule", name, "--targets", &target]).await;
    queue.queue_url.unwrap()
}

/// Takes outcomes from the queue until one is of this kind, and returns its detail.
async fn outcome(cluster: &Cluster<'_>, queue: &str, kind: &str) -> Value {
    let receive = aws_sdk_sqs::Client::new(&cluster.aws).receive_message().queue_url(queue).visibility_timeout(3600);
    let next = async || {
        let event: Value =
            serde_json::from_str(receive.clone().send().await.unwrap().messages().first()?.body()?).unwrap();
        (event["detail-type"] == kind).then(|| event["detail"].clone())
    };
    cluster.eventually(kind, next).await
}

fn parsed(run: Run) -> Value {
    serde_json::from_str(&run.success()).unwrap()
}

#[tokio::test]
async fn a_reader_reviews_a_plan_and_only_that_plan_is_applied() {
    let cluster = Sandbox::shared().cluster("reviewed").await;
    let (sandbox, credentials) = (cluster.sandbox, reader(&cluster).await);
    let as_reader = async |arguments: &[&str]| {
        let output = sandbox.command("drover").envs(credentials.clone()).args(arguments).output().await.unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Run { code: output.status.code(), stdout, stderr }
    };
    let spec =
        cluster.spec("nodeGroups: [{name: main, instanceTypes: [m5.large], minSize: 1, maxSize: 2, maxLifetime: 7d}]");
    let file = cluster.file(&spec).display().to_string();

    let id = parsed(as_reader(&["plan", &file, "--format", "json"]).await)["id"].as_str().unwrap().to_owned();
    let comment = as_reader(&["plan", &file, "--format", "markdown", "--exit-code"]).await;
    assert_eq!(comment.code, Some(3), "{comment:?}");
    assert!(comment.stdout.contains("```diff\n+ ") && comment.stdout.contains(&id), "{comment:?}");
    assert!(as_reader(&["apply", &file]).await.stderr.contains("AccessDenied"));

    cluster.file(&spec.replace("7d", "1d"));
    let edited = sandbox.drover(&["apply", &file, "--plan", &id]).await;
    assert!(edited.code == Some(1) && edited.stderr.contains("nothing was uploaded"), "{edited:?}");
    assert_eq!(cluster.record().await.accepted, None);

    cluster.file(&spec);
    assert_eq!(parsed(sandbox.drover(&["apply", &file, "--plan", &id, "--format", "json"]).await)["state"], "settled");
    assert_eq!(as_reader(&["plan", &file, "--exit-code"]).await.success(), "No changes.\n");
    let outdated = sandbox.drover(&["apply", &file, "--plan", &id]).await;
    assert!(outdated.stderr.contains("nothing was uploaded"), "{outdated:?}");
    cluster.file(&spec.replace("7d", "1d"));
    assert_eq!(as_reader(&["plan", &file, "--exit-code"]).await.code, Some(3));

    let kubeconfig = sandbox.dir().join("reviewed.kubeconfig").display().to_string();
    std::fs::write(&kubeconfig, "users: [{name: other, user: {token: '0123'}}]\n").unwrap();
    for _ in 0..2 {
        as_reader(&["kubeconfig", "reviewed", "--kubeconfig", &kubeconfig]).await.success();
    }
    let node = cluster.nodes(1).await.remove(0).node;
    assert!(sandbox.run("kubectl", &["--kubeconfig", &kubeconfig, "get", "nodes"]).await.success().contains(&node));
    let users =
        parsed(sandbox.run("kubectl", &["--kubeconfig", &kubeconfig, "config", "view", "--raw", "-ojson"]).await);
    assert_eq!(users["users"].as_array().unwrap().len(), 2);
    assert_eq!(users["users"][1], json!({"name": "other", "user": {"token": "0123"}}));
    assert_eq!(parsed(as_reader(&["status", "reviewed", "--format", "json"]).await)["state"], "settled");
}

#[tokio::test]
async fn outcomes_are_published_and_a_watch_shows_the_drain() {
    let cluster = Sandbox::shared().cluster("announced").await;
    let (sandbox, queue) = (cluster.sandbox, subscribe(&cluster).await);
    let revision = cluster.upload(&cluster.spec("nodeGroup: []")).await;
    assert_eq!(outcome(&cluster, &queue, "Spec Refused").await["revision"], revision);

    let spec = cluster.spec("nodeGroups: [{name: main, instanceTypes: [m5.large], minSize: 1, maxSize: 2}]");
    let revision = cluster.upload(&spec).await;
    assert_eq!(outcome(&cluster, &queue, "Cluster Settled").await["revision"], revision);

    let old = cluster.nodes(1).await.remove(0);
    let mut watch =
        sandbox.command("drover").args(["status", "announced", "--watch"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert!(lines.next_line().await.unwrap().unwrap().starts_with("announced is "));
    let shown_name = old.node.split('.').next().unwrap();
    let on_roster = async || sandbox.drover(&["status", "announced"]).await.stdout.contains(&format!("{shown_name} "));
    cluster.until("the node to show in the status", on_roster).await;
    let asked = sandbox.drover(&["rotate", "announced", "--node", shown_name, "--format", "json"]).await;
    assert!(parsed(asked)["request"].is_string());

    assert_eq!(outcome(&cluster, &queue, "Node Drained").await["instance"], old.id);
    let shown = async { while lines.next_line().await.unwrap().unwrap() != "Recent drains" {} };
    tokio::time::timeout(Duration::from_secs(240), shown).await.expect("the watch shows the drain");
}

#[tokio::test]
async fn the_sample_events_are_understood() {
    let cluster = Sandbox::shared().cluster("sample").await;
    let functions = aws(cluster.sandbox, &["lambda", "list-functions", "--query", "Functions[].FunctionName"]).await;
    let invoke = async |function: &str, event: &str| -> Value {
        let mut names = functions.as_array().unwrap().iter().filter_map(Value::as_str);
        let name = names.find(|name| name.contains(function)).unwrap();
        let (payload, reply) = (repository().join("events").join(event), cluster.sandbox.dir().join("sample.reply"));
        let (payload, file) = (format!("fileb://{}", payload.display()), reply.display().to_string());
        let invoked =
            aws(cluster.sandbox, &["lambda", "invoke", "--function-name", name, "--payload", &payload, &file]).await;
        let reply = std::fs::read_to_string(reply).unwrap();
        assert_eq!(invoked["FunctionError"], Value::Null, "{reply}");
        serde_json::from_str(&reply).unwrap_or_default()
    };

    let turn = invoke("Reconcile", "loops/turn.json").await;
    assert_eq!((&turn["number"], &turn["waitSeconds"]), (&json!(1), &Value::Null));
    invoke("Intake", "intake/upload.json").await;
    for (event, key) in [("upload", Some("specs/sample.yaml")), ("schedule", None)] {
        let text = std::fs::read_to_string(repository().join(format!("events/intake/{event}.json"))).unwrap();
        assert_eq!(serde_json::from_str::<drover_loops::intake::Event>(&text).unwrap().key(), key);
    }
}
