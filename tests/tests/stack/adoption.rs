//! Clusters that Drover did not make: observed, tended, released, imported and adopted.

use aws_sdk_eks::types::AuthenticationMode;
use drover_tests::kubernetes::{Observer, Workload};
use drover_tests::sandbox::{Cluster, Sandbox};
use itertools::Itertools;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use serde_json::Value;

use crate::by_hand;
use crate::uploads::{assert_no_writes, assert_nothing_was_denied};

fn existing(name: &str, control_plane: &str) -> String {
    format!(
        "apiVersion: drover/v1
kind: Cluster
metadata: {{name: {name}}}
controlPlane: {{type: existing, {control_plane}}}
nodeDefaults: {{maxLifetime: 7d}}
nodeGroups:
  - name: main
  - {{name: others, match: {{tags: {{kubernetes.io/cluster/{name}: '*'}}}}}}
"
    )
}

async fn refusal(cluster: &Cluster<'_>, spec: &str) -> String {
    let run = cluster.drover_with("apply", spec).await;
    assert_eq!(run.code, Some(2), "{}", run.stderr);
    run.stderr
}

async fn ids(cluster: &Cluster<'_>, count: usize) -> Vec<String> {
    cluster.nodes(count).await.into_iter().map(|machine| machine.id).collect()
}

#[tokio::test]
async fn a_cluster_made_by_hand_is_observed_tended_and_adopted_with_no_node_rolled() {
    let sandbox = Sandbox::start(&["AdoptableClusters=theirs"]).unwrap();
    let cluster = sandbox.cluster("theirs").await;
    by_hand::control_plane(&cluster, AuthenticationMode::ConfigMap).await;
    by_hand::managed_group(&cluster, 2).await;
    let first = ids(&cluster, 2).await;
    sandbox.age(&first[0], SignedDuration::from_hours(8 * 24)).await;
    assert!(refusal(&cluster, &existing("forbidden", "")).await.contains("add it to the stack's `AdoptableClusters`"));
    assert!(refusal(&cluster, &cluster.spec("")).await.contains("Drover did not make it"));
    assert!(refusal(&cluster, &existing("theirs", "")).await.contains("enableAccessEntries: true"));

    let notes = cluster.settle(&existing("theirs", "observeOnly: true")).await.notes;
    assert!(
        notes.contains(&format!("would tend `main`, of size 2, and replace for their age {}", first[0])),
        "{notes:?}"
    );
    assert!(notes.contains(&"would add access-entry/drover-drain".to_owned()), "{notes:?}");
    assert_no_writes(&cluster, 0).await;

    // The group is at its maximum, which its owner must get back.
    let kube = cluster.kube().await;
    let workload = Workload::deployment("web", 2).starts_in(1.0);
    workload.create(&kube, "default").await.unwrap();
    workload.ready(&kube, "default").await;
    let observer = Observer::start(&kube, Some("default")).await.unwrap();
    cluster.apply(&existing("theirs", "enableAccessEntries: true")).await;
    cluster.terminated(&first[0]).await;
    let eks = aws_sdk_eks::Client::new(&cluster.aws);
    let group = eks.describe_nodegroup().cluster_name("theirs").nodegroup_name("main");
    let maximum = async || group.clone().send().await.unwrap().nodegroup.unwrap().scaling_config.unwrap().max_size;
    cluster.until("the owner's maximum", async || maximum().await == Some(2)).await;
    sandbox.interrupt(&[&first[1]], 20.0).await;
    cluster.terminated(&first[1]).await;
    assert_eq!(observer.recovered().await.replica_seconds_lost, 0.0);
    assert!(cluster.writes(0).await.iter().all(|call| !call.action.contains("Tag")));
    assert_eq!(sandbox.drover(&["destroy", "theirs", "--confirm", "theirs"]).await.code, Some(1));

    let tended = ids(&cluster, 2).await;
    let imported = sandbox.drover(&["import", "cluster", "theirs"]).await.success();
    let file = cluster.file(&imported);
    let plan: Value =
        sandbox.drover(&["plan", file.to_str().unwrap(), "--format", "json"]).await.success().parse().unwrap();
    let changing = plan["steps"].as_array().unwrap().iter().filter(|step| step["action"] != "keep");
    let changes = changing
        .flat_map(|step| step["changes"].as_array().unwrap().iter().map(move |it| (&step["action"], &it["field"])));
    assert_eq!(
        changes.map(|(action, field)| format!("{action} {field}")).unique().collect_vec(),
        [r#""update" "tags""#],
        "{plan:#}"
    );
    cluster.apply(&imported).await;
    assert!(cluster.drover_with("plan", &imported).await.success().ends_with("No changes.\n"));
    assert_eq!(ids(&cluster, 2).await, tended);

    cluster.apply(&imported.replace("maxSize: 2", "maxSize: 5")).await;
    assert_eq!((maximum().await, ids(&cluster, 2).await), (Some(5), tended));
    assert_nothing_was_denied(&cluster).await;
}

#[tokio::test]
async fn a_stored_kubeconfig_reaches_a_cluster_and_release_takes_the_hooks_away() {
    let sandbox = Sandbox::start(&["AdoptableClusters=selfrun"]).unwrap();
    let cluster = sandbox.cluster("selfrun").await;
    let made = by_hand::control_plane(&cluster, AuthenticationMode::Api).await;
    let security_group = made.resources_vpc_config().unwrap().cluster_security_group_id().unwrap();
    let role = by_hand::plain_group(&cluster, &made, security_group, Some("node-termination-handler")).await;
    let entry = aws_sdk_eks::Client::new(&cluster.aws).create_access_entry().cluster_name("selfrun");
    entry.principal_arn(role).r#type("EC2_LINUX").send().await.unwrap();
    let machine = cluster.nodes(1).await.remove(0);
    let store = async |name: &str, kubeconfig: Value| {
        let create = aws_sdk_secretsmanager::Client::new(&cluster.aws).create_secret().name(name);
        create.secret_string(kubeconfig.to_string()).send().await.unwrap();
        existing("selfrun", &format!("kubeconfigSecret: {name}"))
    };
    let kubeconfig = cluster.access().await.kubeconfig(None);
    assert!(refusal(&cluster, &store("payroll", kubeconfig.clone()).await).await.contains("`drover/drover/selfrun/`"));
    let mut with_command = kubeconfig.clone();
    with_command["users"][0]["user"] =
        serde_json::json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "true"}});
    cluster.upload(&store("drover/drover/selfrun/command", with_command).await).await;
    let says = async || {
        cluster
            .inventory()
            .await
            .resources
            .iter()
            .flat_map(|it| &it.detail)
            .any(|it| it.contains("names a command or a file"))
    };
    cluster.until("the command to be refused", says).await;

    let notes = cluster.settle(&store("drover/drover/selfrun/kubeconfig", kubeconfig).await).await.notes;

    assert!(
        notes.iter().any(|note| note.contains("`node-termination-handler`, so another termination handler")),
        "{notes:?}"
    );
    let hooks =
        aws_sdk_autoscaling::Client::new(&cluster.aws).describe_lifecycle_hooks().auto_scaling_group_name("selfrun");
    let count = async || hooks.clone().send().await.unwrap().lifecycle_hooks().len();
    assert_eq!(count().await, 3);
    sandbox.interrupt(&[&machine.id], 20.0).await;
    let nodes = Api::<Node>::all(cluster.kube().await);
    cluster
        .until("a cordon", async || nodes.get(&machine.node).await.unwrap().spec.unwrap().unschedulable == Some(true))
        .await;
    cluster.terminated(&machine.id).await;

    sandbox.drover(&["release", "selfrun", "--confirm", "selfrun"]).await.success();
    assert_eq!(count().await, 1);
    assert!(cluster.calls().await.iter().all(|call| call.service != "eks" || call.caller == "Admin"));
    assert_nothing_was_denied(&cluster).await;
}
