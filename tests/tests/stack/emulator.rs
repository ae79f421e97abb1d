//! The sandbox refuses what AWS refuses, so that a pass on it means something.

use aws_config::sts::AssumeRoleProvider;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_autoscaling::error::ProvideErrorMetadata;
use aws_sdk_eks::types::{AuthenticationMode, NodegroupStatus, VpcConfigRequest};
use drover_tests::kubernetes::Workload;
use drover_tests::sandbox::Sandbox;
use serde_json::json;

use crate::by_hand::{self, SUBNETS};

#[tokio::test]
async fn a_managed_group_follows_its_auto_scaling_group_and_eks_drains_its_nodes() {
    let cluster = Sandbox::shared().cluster("handmade").await;
    let (eks, scaling) = (aws_sdk_eks::Client::new(&cluster.aws), aws_sdk_autoscaling::Client::new(&cluster.aws));
    by_hand::control_plane(&cluster, AuthenticationMode::Api).await;
    by_hand::managed_group(&cluster, 3).await;
    let describe = eks.describe_nodegroup().cluster_name("handmade").nodegroup_name("main");
    let group = async || describe.clone().send().await.unwrap().nodegroup.unwrap();
    cluster.until("the group", async || group().await.status == Some(NodegroupStatus::Active)).await;
    let nodes = cluster.nodes(2).await;
    assert_ne!(nodes[0].zone, nodes[1].zone);

    let refused = eks.delete_cluster().name("handmade").send().await.unwrap_err();
    assert_eq!(refused.message(), Some("Cluster has nodegroups attached"));

    // The creator's token, as the AWS CLI mints it, is an administrator's.
    let config = cluster.sandbox.dir().join("handmade.kubeconfig").display().to_string();
    cluster
        .sandbox
        .run("aws", &["eks", "update-kubeconfig", "--name", "handmade", "--kubeconfig", &config])
        .await
        .success();
    let listed = cluster.sandbox.run("kubectl", &["--kubeconfig", &config, "get", "nodes"]).await.success();
    assert!(listed.contains(&nodes[0].node), "{listed}");

    let (kube, web) = (cluster.kube().await, Workload::deployment("web", 4));
    web.create(&kube, "default").await.unwrap();
    web.ready(&kube, "default").await;
    let terminate = scaling.terminate_instance_in_auto_scaling_group().should_decrement_desired_capacity(true);
    terminate.clone().instance_id(&nodes[0].id).send().await.unwrap();
    let refused = terminate.instance_id(&nodes[1].id).send().await.unwrap_err();
    assert!(refused.message().unwrap().contains("will violate group's min size constraint"));
    cluster.nodes(1).await;
    let pods = web.ready(&kube, "default").await;
    assert!(pods.iter().all(|pod| pod.spec.as_ref().unwrap().node_name.as_ref() == Some(&nodes[1].node)));
    assert_eq!(group().await.scaling_config.unwrap().desired_size, Some(1));
}

#[tokio::test]
async fn an_instance_joins_only_once_a_real_one_would_and_waits_for_its_hook() {
    let cluster = Sandbox::shared().cluster("homespun").await;
    let aws = &cluster.aws;
    let (ec2, scaling) = (aws_sdk_ec2::Client::new(aws), aws_sdk_autoscaling::Client::new(aws));
    let made = by_hand::control_plane(&cluster, AuthenticationMode::Api).await;
    let network = made.resources_vpc_config.clone().unwrap();
    let own_group = ec2.create_security_group().group_name("homespun").description("Nodes").set_vpc_id(network.vpc_id);
    let own_group = own_group.send().await.unwrap().group_id.unwrap();
    let node_role = by_hand::plain_group(&cluster, &made, &own_group, Some("hold")).await;

    let stuck_on = async |problem: &str| {
        let has_it = |machine: &drover_tests::sandbox::Machine| machine.problem.iter().any(|it| it.contains(problem));
        cluster.until(problem, async || cluster.machines().await.iter().any(has_it)).await
    };
    stuck_on("no EC2_LINUX access entry").await;
    let entry = aws_sdk_eks::Client::new(aws).create_access_entry().cluster_name("homespun");
    entry.principal_arn(node_role).r#type("EC2_LINUX").send().await.unwrap();
    stuck_on("port 443").await;
    let rule = ec2.authorize_security_group_ingress().set_group_id(network.cluster_security_group_id);
    rule.ip_protocol("tcp").from_port(443).to_port(443).cidr_ip("10.0.0.0/16").send().await.unwrap();
    let old = cluster.nodes(1).await.remove(0);
    let refused = ec2.delete_security_group().group_id(own_group).send().await.unwrap_err();
    assert_eq!(refused.code(), Some("DependencyViolation"));

    let terminate = scaling.terminate_instance_in_auto_scaling_group().should_decrement_desired_capacity(false);
    terminate.instance_id(&old.id).send().await.unwrap();
    cluster.until("a replacement", async || cluster.machines().await.iter().any(|it| it.in_service())).await;
    assert_eq!(cluster.machines().await[0].lifecycle.as_deref(), Some("Terminating:Wait"));
    let complete = scaling.complete_lifecycle_action().auto_scaling_group_name("homespun").lifecycle_hook_name("hold");
    let complete = complete.instance_id(&old.id).lifecycle_action_result("CONTINUE");
    complete.clone().send().await.unwrap();
    assert!(complete.send().await.unwrap_err().message().unwrap().starts_with("No active Lifecycle Action found"));
    cluster.terminated(&old.id).await;
}

#[tokio::test]
async fn a_stopped_sandbox_leaves_no_process_or_file() {
    let sandbox = Sandbox::start(&[]).unwrap();
    let dir = sandbox.dir().to_owned();
    let processes = || {
        let commands = std::fs::read_dir("/proc").unwrap().flatten().map(|it| std::fs::read(it.path().join("cmdline")));
        commands.flatten().filter(|command| String::from_utf8_lossy(command).contains(dir.to_str().unwrap())).count()
    };
    let cluster = sandbox.cluster("leftover").await;
    by_hand::control_plane(&cluster, AuthenticationMode::Api).await;
    sandbox.fire_schedule().await;
    assert!(processes() >= 6, "the emulator and a control plane");

    // Its control plane is left running, as when a test is interrupted.
    std::mem::forget(cluster);
    drop(sandbox);

    drover_tests::kubernetes::eventually("every process to end", || async { (processes() == 0).then_some(()) }).await;
    assert!(!dir.exists());
}

#[tokio::test]
async fn iam_weighs_paths_boundaries_tags_and_passed_roles() {
    const BOUNDARY: &str = "arn:aws:iam::aws:policy/ReadOnlyAccess";
    let cluster = Sandbox::shared().cluster("confined").await;
    let grant = |action: &str, resource: &str, key: &str, value: &str| json!({"Effect": "Allow", "Action": action, "Resource": resource, "Condition": {"StringEquals": {key: value}}});
    let policy = json!({"Version": "2012-10-17", "Statement": [
        grant("iam:CreateRole", "arn:aws:iam::*:role/confined/*", "iam:PermissionsBoundary", BOUNDARY),
        grant("ec2:DeleteSubnet", "*", "aws:ResourceTag/kubernetes.io/role/elb", "1"),
        grant("eks:CreateCluster", "*", "aws:RequestedRegion", "us-east-1"),
    ]});
    let principal = json!({"AWS": "arn:aws:iam::111122223333:root"});
    let trust = json!({"Statement": [{"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}]});
    let admin = aws_sdk_iam::Client::new(&cluster.aws);
    let made = admin.create_role().role_name("confined").assume_role_policy_document(trust.to_string());
    let arn = made.send().await.unwrap().role.unwrap().arn;
    let put = admin.put_role_policy().role_name("confined").policy_name("own");
    put.policy_document(policy.to_string()).send().await.unwrap();
    let session = AssumeRoleProvider::builder(&arn).configure(&cluster.aws).build().await;
    let aws = cluster.aws.to_builder().credentials_provider(SharedCredentialsProvider::new(session)).build();

    let create = aws_sdk_iam::Client::new(&aws).create_role().role_name("confined-child");
    let create = create.assume_role_policy_document(trust.to_string());
    for refused in [create.clone().path("/confined/"), create.clone().permissions_boundary(BOUNDARY)] {
        assert_eq!(refused.send().await.unwrap_err().code(), Some("AccessDenied"));
    }
    create.path("/confined/").permissions_boundary(BOUNDARY).send().await.unwrap();

    // The tagged subnet gets past IAM, and is saved by its NAT gateway.
    for (subnet, code) in [(SUBNETS[0], "UnauthorizedOperation"), ("subnet-0a1b2c3d4e5f60721", "DependencyViolation")] {
        let delete = aws_sdk_ec2::Client::new(&aws).delete_subnet().subnet_id(subnet);
        assert_eq!(delete.send().await.unwrap_err().code(), Some(code));
    }

    let create = aws_sdk_eks::Client::new(&aws).create_cluster().name("confined").role_arn(arn);
    let refused = create.resources_vpc_config(VpcConfigRequest::builder().build()).send().await.unwrap_err();
    assert!(refused.message().unwrap().contains("not authorized to perform: iam:PassRole"), "{refused:?}");
}

#[tokio::test]
async fn the_aws_command_stays_in_the_sandbox_for_every_service() {
    let sandbox = Sandbox::shared();
    let queue = sandbox.output("NoticeQueue").rsplit('/').next().unwrap();
    assert!(sandbox.run("aws", &["sqs", "list-queues"]).await.success().contains(queue));
}
