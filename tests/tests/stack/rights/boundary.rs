//! The boundary is wide enough for what Drover's own roles need, and holds against a spec that asks for everything.

use drover_tests::sandbox::{ACCOUNT, Sandbox};
use serde_json::json;

use super::{Role, ask, decode, managed_policy};

const EVERY_PRESET: &str = "
nodeGroups: [{name: main, instanceTypes: [m5.large], minSize: 0, maxSize: 1}]
addons: [{name: aws-ebs-csi-driver}]
iam:
  serviceAccounts:
    - {namespace: ops, name: dns, presets: [cert-manager, cilium, external-dns]}
    - {namespace: ops, name: scale, presets: [cluster-autoscaler, load-balancer-controller]}";

#[tokio::test]
async fn it_permits_all_that_the_cluster_nodes_addons_and_presets_are_granted() {
    let cluster = Sandbox::shared().cluster("wide").await;
    let encrypted = "endpoint: public\n  secretsEncryption: {createKey: true}";
    cluster.settle(&cluster.spec(EVERY_PRESET).replace("endpoint: public", encrypted)).await;

    let (roles, mut capped) = (Role::all("/drover/drover/wide/").await, Vec::new());
    for role in &roles {
        capped.extend(role.answers(false, &role.grants().await).await.into_iter().map(|question| question.action));
    }

    assert_eq!(roles.len(), 6);
    capped.dedup();
    // A lock can make any snapshot impossible to delete, and the driver takes one only where a class asks it to.
    assert_eq!(capped, ["ec2:LockSnapshot"]);
}

#[tokio::test]
async fn a_spec_that_attaches_administrator_access_gains_nothing_beyond_it() {
    let cluster = Sandbox::shared().cluster("greedy").await;
    let everything = "{attachPolicyARNs: ['arn:aws:iam::aws:policy/AdministratorAccess']}";
    let account = format!("iam: {{serviceAccounts: [{{namespace: ops, name: cluster, iam: {everything}}}]}}");
    cluster.settle(&cluster.spec(&account)).await;
    let role = Role::find("/drover/drover/greedy/", "ops-cluster").await;

    let state = format!("arn:aws:s3:::{}/clusters/other/record.json", cluster.sandbox.output("StateBucket"));
    let secret = |name: &str| format!("arn:aws:secretsmanager:us-east-1:{ACCOUNT}:secret:{name}-abcdef");
    let terminate = || ask("autoscaling:TerminateInstanceInAutoScalingGroup");
    let allowed = [
        ask("secretsmanager:GetSecretValue").on(secret("drover-registries/drover/hub")),
        terminate().owned_by("drover", "greedy"),
        ask("ec2:AttachVolume").owned_by("drover", "greedy"),
        ask("ec2:CreateNetworkInterface").owned_by("drover", "neighbour"),
        ask("ec2:DeleteTags").with("aws:TagKeys", json!(["Name"])),
    ];
    let refused = [
        ask("iam:AttachRolePolicy"),
        ask("iam:CreateAccessKey"),
        ask("iam:DeleteRolePermissionsBoundary"),
        ask("iam:TagRole"),
        ask("iam:PassRole").on(format!("arn:aws:iam::{ACCOUNT}:role/Admin")),
        ask("sts:AssumeRole"),
        ask("lambda:UpdateFunctionCode"),
        ask("states:StartExecution"),
        ask("sqs:SendMessage"),
        ask("eks:CreateAccessEntry"),
        ask("ec2:RunInstances"),
        ask("ec2:ModifyInstanceAttribute").owned_by("drover", "greedy"),
        ask("ssm:SendCommand"),
        ask("ssm:GetParameter"),
        ask("s3:GetObject").on(&state),
        ask("s3:PutObject").on(&state),
        ask("secretsmanager:GetSecretValue").on(secret("drover/drover/other/kubeconfig")),
        ask("secretsmanager:GetSecretValue").on(secret("drover-registries/another/hub")),
        ask("kms:Decrypt").owned_by("drover", "other"),
        ask("ec2:CreateTags").with("aws:TagKeys", json!(["Name", "drover.dev/stack"])),
        ask("ec2:DeleteTags").owned_by("drover", "greedy"),
        terminate().owned_by("drover", "other"),
        ask("ec2:CreateSnapshot").owned_by("drover", "other"),
        terminate().owned_by("another", "greedy"),
        ask("ec2:AuthorizeSecurityGroupIngress").owned_by("another", "greedy"),
    ];
    role.assert_rights(&allowed, &refused).await;

    let found = role.iam.get_role().role_name(&role.name).send().await.unwrap().role.unwrap();
    let boundary = found.permissions_boundary.unwrap().permissions_boundary_arn.unwrap();
    let size = decode(&managed_policy(&role.iam, &boundary).await).to_string().len();
    assert!(size < 6000, "IAM takes a managed policy of 6,144 characters, and the boundary has {size}");
}
