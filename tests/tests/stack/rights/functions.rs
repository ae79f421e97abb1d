//! Each function is granted the calls that it can make, and no others.

use std::collections::BTreeSet;

use drover_tests::sandbox::{ACCOUNT, Sandbox, binaries};

use super::{Role, ask};

const FUNCTIONS: [&str; 6] = ["intake", "reconcile", "render", "rotate", "notice", "drain"];

/// Actions that a function may have without making the call, by the reason why.
const IMPLIED: [(&str, &str); 8] = [
    ("Lambda writes the function's log", "logs:CreateLogStream logs:PutLogEvents"),
    ("Lambda works the queues", "sqs:DeleteMessage sqs:GetQueueAttributes sqs:ReceiveMessage sqs:SendMessage"),
    ("S3 tells a missing key from a refusal, and reads old versions", "s3:ListBucket s3:GetObjectVersion"),
    ("EKS and Auto Scaling act in their caller's name", "iam:CreateServiceLinkedRole iam:PassRole kms:CreateGrant"),
    ("they check that their caller could launch the template", "ec2:DescribeKeyPairs ec2:RunInstances"),
    ("Elastic Load Balancing reads in its caller's name", "ec2:DescribeAccountAttributes ec2:GetSecurityGroupsForVpc"),
    ("the reader policy serves the command line too", "ec2:DescribeInstances"),
    ("most functions need them, so the policy that all share holds them", "eks:DescribeCluster events:PutEvents"),
];

/// The actions of the calls that are linked into a program, in lower case. It holds the name of each one's error type.
fn calls(program: &str) -> BTreeSet<String> {
    let bytes = std::fs::read(binaries().join(program)).unwrap();
    let action = |text: &str| {
        let mut path = text.splitn(4, "::");
        let (sdk, "operation", operation) = (path.next()?, path.next()?, path.next()?.replace('_', "")) else {
            return None;
        };
        let error = format!("{operation}error");
        path.next()?.get(..error.len()).filter(|name| name.eq_ignore_ascii_case(&error))?;
        Some(match (sdk, operation.as_str()) {
            // The SDK's own, for credentials.
            ("signin" | "sso" | "ssooidc" | "sts", _) | ("s3", "createsession") => return None,
            ("s3", "headobject") => "s3:getobject".into(),
            ("s3", "listobjectsv2") => "s3:listbucket".into(),
            ("s3", "listobjectversions") => "s3:listbucketversions".into(),
            ("cloudwatchlogs", _) => format!("logs:{operation}"),
            ("elasticloadbalancingv2", _) => format!("elasticloadbalancing:{operation}"),
            ("eventbridge", _) => format!("events:{operation}"),
            ("sfn", _) => format!("states:{operation}"),
            _ => format!("{sdk}:{operation}"),
        })
    };
    String::from_utf8_lossy(&bytes).split("aws_sdk_").filter_map(action).collect()
}

/// `intake` links the steps that it plans, but performs none, and never connects to Kubernetes.
fn is_planning(action: &str) -> bool {
    let (service, name) = action.split_once(':').unwrap();
    let reads = ["describe", "get", "list"].iter().any(|verb| name.starts_with(verb));
    matches!(service, "events" | "s3" | "states") || (reads && service != "secretsmanager")
}

#[tokio::test]
async fn every_call_is_granted_and_every_grant_has_a_use() {
    let implied = IMPLIED.iter().flat_map(|(_, actions)| actions.split(' ')).map(str::to_lowercase);
    let planning: BTreeSet<_> = calls("intake").into_iter().filter(|action| is_planning(action)).collect();
    for function in FUNCTIONS {
        let made = if function == "intake" { planning.clone() } else { calls(function) };
        let grants = Role::of_function(function).await.grants().await;
        let granted: BTreeSet<_> = grants.iter().map(|grant| grant.action.to_lowercase()).collect();

        let shared = planning.iter().filter(|_| function == "reconcile").cloned();
        let used: BTreeSet<_> = made.iter().cloned().chain(implied.clone()).chain(shared).collect();
        assert_eq!(&made - &granted, BTreeSet::new(), "`{function}` makes these calls without the right");
        assert_eq!(&granted - &used, BTreeSet::new(), "`{function}` has these rights without a use");
    }
}

#[tokio::test]
async fn reconcile_makes_and_passes_only_bounded_roles_under_its_path() {
    let cluster = Sandbox::shared().cluster("passing").await;
    let aws = drover_cloud::Aws::new(cluster.aws.clone());
    let stack = drover_cloud::Stack::find(&aws, "drover").await.unwrap().unwrap();
    let role = |path: &str| format!("arn:aws:iam::{ACCOUNT}:role/{path}");
    let (own, others) = (role("drover/drover/ci/nodes"), role("drover/another/ci/nodes"));
    let bounded = |action| ask(action).with("iam:PermissionsBoundary", stack.boundary.as_str());

    let allowed = [bounded("iam:CreateRole").on(&own), ask("iam:PassRole").on(&own)];
    let refused = [
        ask("iam:CreateRole").on(&own),
        ask("iam:PutRolePolicy").on(&own),
        ask("iam:DeleteRolePermissionsBoundary").on(&own),
        ask("iam:PutRolePermissionsBoundary").on(&own).with("iam:PermissionsBoundary", "arn:aws:iam::aws:policy/Other"),
        ask("iam:CreatePolicyVersion").on(&stack.boundary),
        bounded("iam:CreateRole").on(&others),
        bounded("iam:AttachRolePolicy").on(&stack.roles.reconcile),
        ask("iam:PassRole").on(&others),
        ask("iam:PassRole").on(&stack.roles.reconcile),
        ask("iam:PassRole").on(role("Admin")),
    ];
    Role::of_function("reconcile").await.assert_rights(&allowed, &refused).await;
}

#[tokio::test]
async fn no_function_changes_what_another_stack_owns() {
    for function in FUNCTIONS {
        let role = Role::of_function(function).await;
        let grants = role.grants().await;
        let writes =
            grants.iter().filter(|grant| ![":Describe", ":Get", ":List"].iter().any(|it| grant.action.contains(it)));
        let owned_by = |stack| writes.clone().map(|write| write.clone().owned_by(stack, "ci")).collect::<Vec<_>>();

        role.assert_rights(&owned_by("drover"), &owned_by("another")).await;
        let secret = format!("arn:aws:secretsmanager:us-east-1:{ACCOUNT}:secret:drover/another/ci/kubeconfig-abcdef");
        role.assert_rights(&[], &[ask("secretsmanager:GetSecretValue").on(secret)]).await;
    }
}
