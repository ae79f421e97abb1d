//! A control plane on EC2, from its first upload to its end.

use drover_cloud::Aws;
use drover_nodes::status::Roster;
use drover_tests::sandbox::{Cluster, Machine, Sandbox, example};
use jiff::SignedDuration;
use serde_json::{Value, json};

const NAME: &str = "elb.master.foundry.example.com.";

/// Does what the manual asks of a user before the first upload, but for the boot files. Returns the hosted zone.
async fn prepare(cluster: &Cluster<'_>, aws: &Aws) -> String {
    cluster.ask::<()>("host", json!({})).await;
    let secret = aws.secrets().create_secret().name("drover/drover/foundry/kubeconfig");
    secret.secret_string(cluster.access().await.kubeconfig(None).to_string()).send().await.unwrap();
    let zone = aws.route53().create_hosted_zone().name("example.com").caller_reference("foundry").send().await.unwrap();
    zone.hosted_zone.unwrap().id.replace("/hostedzone/", "")
}

async fn upload_boot_files(cluster: &Cluster<'_>, aws: &Aws) {
    for key in ["foundry/master.json", "foundry/worker.json"] {
        let put = aws.s3().put_object().bucket(cluster.sandbox.output("BootBucket")).key(key);
        put.body(br#"{"ignition": {"version": "3.3.0"}}"#.to_vec().into()).send().await.unwrap();
    }
}

async fn name_points_at(aws: &Aws, zone: &str) -> Option<String> {
    let records = aws.route53().list_resource_record_sets().hosted_zone_id(zone).send().await.unwrap();
    let record = records.resource_record_sets().iter().find(|record| record.name() == NAME)?;
    Some(record.resource_records()[0].value.clone())
}

fn is_member(machine: &Machine) -> bool {
    machine.tags["drover.dev/group"] == "master"
}

async fn assert_refused(cluster: &Cluster<'_>, spec: &str, words: &[&str]) {
    let run = cluster.drover_with("plan", spec).await;
    let said = format!("{}{}", run.stdout, run.stderr);
    assert!(run.code != Some(0) && words.iter().all(|word| said.contains(word)), "{said}");
}

#[tokio::test]
async fn a_self_hosted_cluster_is_created_changed_rotated_and_destroyed() {
    // Only functions in the VPC reach an internal load balancer.
    let parameters = ["FunctionSubnets=subnet-0a1b2c3d4e5f60711", "FunctionSecurityGroup=sg-0a1b2c3d4e5f60731"];
    let sandbox = Sandbox::start(&parameters).unwrap();
    sandbox.set_delays(json!({ "boot": 0.5, "shutdown": 0.2, "target_healthy": 0.5, "wait_scale": 0.1 })).await;
    let cluster = sandbox.cluster("foundry").await;
    let aws = Aws::new(cluster.aws.clone());
    let zone = prepare(&cluster, &aws).await;
    let spec = example("self-hosted").replace("Z0A1B2C3D4E5F6", &zone).replace("Delay: 30s", "Delay: 0s");
    assert_refused(&cluster, &spec, &["foundry/master.json", "foundry/worker.json"]).await;

    upload_boot_files(&cluster, &aws).await;
    let outputs = cluster.settle(&spec).await.outputs;
    let first = cluster.nodes(4).await;
    assert_eq!(first.iter().map(is_member).collect::<Vec<_>>(), [true, true, true, false]);
    assert_eq!(name_points_at(&aws, &zone).await.as_ref(), Some(&outputs["loadBalancer"]));
    let moved = spec.replace("targetPort: 443", "targetPort: 6443").replace("{ port: 443", "{ port: 8443");
    assert_refused(&cluster, &moved, &["6443", "8443"]).await;

    // A member that fails its check holds up the replacement of another.
    sandbox.age(&first[1].id, SignedDuration::from_hours(1)).await;
    sandbox.ask::<()>("fail_health_checks", json!({ "ids": [first[1].id] })).await;
    sandbox.drover(&["rotate", "foundry", "--node", &first[0].node]).await.success();
    let blocker = format!("`{}` is not healthy", first[1].id);
    let roster = async || json!(Roster::load(&cluster.store, "foundry").await.unwrap()).to_string();
    cluster.until("rotation to name the member", async || roster().await.contains(&blocker)).await;
    assert_eq!(cluster.machines().await.len(), 4);

    // New boot files replace every instance. No policy in the spec opens them to another role.
    upload_boot_files(&cluster, &aws).await;
    let greedy = "iam: { attachPolicy: { Version: '2012-10-17', Statement: [{ Effect: Allow, Action: 's3:*', Resource: '*' }] } }";
    let spec =
        spec.replace("path: /readyz", "path: /livez").replace("spot: true", &format!("spot: true\n    {greedy}"));
    let revision = cluster.upload(&spec).await;
    let replaced = async || {
        let mut left = cluster.machines().await;
        left.retain(|machine| machine.state != "terminated");
        let (members, workers): (Vec<_>, Vec<_>) = left.iter().partition(|machine| is_member(machine));
        let is_old = |machine: &&Machine| first.iter().any(|old| old.id == machine.id);
        assert!(members.len() <= 4 && members.iter().filter(|it| it.in_service()).count() >= 3, "{members:?}");
        assert!(!members.iter().any(is_old) || workers.iter().all(is_old), "a worker went first");
        !left.iter().any(|machine| is_old(&machine))
    };
    cluster.until("every instance to be replaced", replaced).await;
    let second = cluster.nodes(4).await;
    let all = cluster.machines().await;
    assert_eq!(all.len(), 8);
    for machine in &second {
        let file = if is_member(machine) { "foundry/master.json" } else { "foundry/worker.json" };
        assert_eq!(sandbox.ask::<Value>("readable_boot_files", json!({ "instance": machine.id })).await, json!([file]));
    }
    let targets = aws.elb().describe_target_groups().send().await.unwrap();
    assert_eq!(targets.target_groups()[0].health_check_path(), Some("/livez"));

    // A warned member is drained and replaced long before EC2 would take it.
    sandbox.interrupt(&[&second[0].id], 3600.0).await;
    cluster.terminated(&second[0].id).await;
    cluster.nodes(4).await;

    cluster.settled_on(&revision).await;
    cluster.until("the loops to end", async || cluster.loops().await.is_empty()).await;
    let before = cluster.calls().await.len();
    sandbox.fire_schedule().await;
    let has_looked = async || cluster.calls().await[before..].iter().any(|call| call.caller == "reconcile");
    cluster.until("a scheduled pass", has_looked).await;
    cluster.loop_ended("reconcile").await;
    assert_eq!(cluster.writes(before).await.iter().map(ToString::to_string).collect::<Vec<_>>(), [""; 0]);

    sandbox.drover(&["destroy", "foundry", "--confirm", "foundry"]).await.success();
    cluster.nodes(0).await;
    assert_eq!(name_points_at(&aws, &zone).await, None);
    assert!(aws.elb().describe_load_balancers().send().await.unwrap().load_balancers().is_empty());
    assert!(aws.elb().describe_target_groups().send().await.unwrap().target_groups().is_empty());
    let denied: Vec<_> = sandbox.calls().await.into_iter().filter(|call| call.denied()).collect();
    assert!(denied.is_empty(), "{denied:?}");
}
