//! Clusters and groups that Drover did not make.

use aws_sdk_autoscaling::types::{LaunchTemplateSpecification, LifecycleHookSpecification, Tag};
use aws_sdk_ec2::types::{
    InstanceType, LaunchTemplateIamInstanceProfileSpecificationRequest, RequestLaunchTemplateData,
};
use aws_sdk_eks::types::{
    AuthenticationMode, ClusterStatus, CreateAccessConfigRequest, NodegroupScalingConfig, VpcConfigRequest,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use drover_tests::sandbox::Cluster;
use serde_json::json;

pub const SUBNETS: [&str; 2] = ["subnet-0a1b2c3d4e5f60711", "subnet-0a1b2c3d4e5f60712"];
pub const NODE_POLICIES: [&str; 3] =
    ["AmazonEKSWorkerNodePolicy", "AmazonEC2ContainerRegistryPullOnly", "AmazonEKS_CNI_Policy"];

pub async fn role(cluster: &Cluster<'_>, suffix: &str, service: &str, policies: &[&str]) -> String {
    let (iam, name) = (aws_sdk_iam::Client::new(&cluster.aws), format!("{}-{suffix}", cluster.name));
    let principal = json!({"Service": format!("{service}.amazonaws.com")});
    let trust = json!({"Statement": [{"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}]});
    let made = iam.create_role().role_name(&name).assume_role_policy_document(trust.to_string()).send().await.unwrap();
    for policy in policies {
        let attach = iam.attach_role_policy().role_name(&name);
        attach.policy_arn(format!("arn:aws:iam::aws:policy/{policy}")).send().await.unwrap();
    }
    made.role.unwrap().arn
}

pub async fn control_plane(cluster: &Cluster<'_>, mode: AuthenticationMode) -> aws_sdk_eks::types::Cluster {
    let eks = aws_sdk_eks::Client::new(&cluster.aws);
    let network = VpcConfigRequest::builder().subnet_ids(SUBNETS[0]).subnet_ids(SUBNETS[1]).build();
    let access = CreateAccessConfigRequest::builder().authentication_mode(mode).build();
    let create = eks.create_cluster().name(&cluster.name).version("1.34").access_config(access);
    let create = create
        .resources_vpc_config(network)
        .role_arn(role(cluster, "cluster", "eks", &["AmazonEKSClusterPolicy"]).await);
    assert_eq!(create.send().await.unwrap().cluster.unwrap().status, Some(ClusterStatus::Creating));
    let active = async || {
        let described = eks.describe_cluster().name(&cluster.name).send().await.unwrap().cluster;
        described.filter(|it| it.status == Some(ClusterStatus::Active))
    };
    cluster.eventually("the cluster", active).await
}

/// The managed group `main`, of two nodes.
pub async fn managed_group(cluster: &Cluster<'_>, max_size: i32) {
    let sizes = NodegroupScalingConfig::builder().min_size(1).desired_size(2).max_size(max_size).build();
    let create = aws_sdk_eks::Client::new(&cluster.aws).create_nodegroup().cluster_name(&cluster.name);
    let create = create.nodegroup_name("main").scaling_config(sizes).instance_types("m5.large");
    let role = role(cluster, "managed", "ec2", &NODE_POLICIES).await;
    create.subnets(SUBNETS[0]).subnets(SUBNETS[1]).node_role(role).send().await.unwrap();
}

/// An Auto Scaling group of one instance, named as the cluster is. Returns its role, which has no access entry yet.
pub async fn plain_group(
    cluster: &Cluster<'_>,
    made: &aws_sdk_eks::types::Cluster,
    security_group: &str,
    hook: Option<&str>,
) -> String {
    let (aws, name) = (&cluster.aws, cluster.name.as_str());
    let (iam, node_role) = (aws_sdk_iam::Client::new(aws), role(cluster, "plain", "ec2", &NODE_POLICIES).await);
    iam.create_instance_profile().instance_profile_name(name).send().await.unwrap();
    iam.add_role_to_instance_profile()
        .instance_profile_name(name)
        .role_name(format!("{name}-plain"))
        .send()
        .await
        .unwrap();

    let bootstrap = json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": {"cluster": {
        "name": name,
        "apiServerEndpoint": made.endpoint,
        "certificateAuthority": made.certificate_authority().unwrap().data,
        "cidr": made.kubernetes_network_config().unwrap().service_ipv4_cidr,
    }}});
    let image = "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id";
    let image = aws_sdk_ssm::Client::new(aws).get_parameter().name(image).send().await.unwrap().parameter.unwrap();
    let data = RequestLaunchTemplateData::builder()
        .set_image_id(image.value)
        .instance_type(InstanceType::M5Large)
        .security_group_ids(security_group)
        .iam_instance_profile(LaunchTemplateIamInstanceProfileSpecificationRequest::builder().name(name).build())
        .user_data(BASE64_STANDARD.encode(bootstrap.to_string()));
    let template = aws_sdk_ec2::Client::new(aws).create_launch_template().launch_template_name(name);
    template.launch_template_data(data.build()).send().await.unwrap();

    let hook = hook.map(|hook| LifecycleHookSpecification::builder().lifecycle_hook_name(hook));
    let hooks = hook.map(|hook| vec![hook.lifecycle_transition("autoscaling:EC2_INSTANCE_TERMINATING").build()]);
    aws_sdk_autoscaling::Client::new(aws)
        .create_auto_scaling_group()
        .auto_scaling_group_name(name)
        .launch_template(LaunchTemplateSpecification::builder().launch_template_name(name).build())
        .vpc_zone_identifier(SUBNETS.join(","))
        .min_size(1)
        .max_size(1)
        .tags(
            Tag::builder()
                .key(format!("kubernetes.io/cluster/{name}"))
                .value("owned")
                .propagate_at_launch(true)
                .build(),
        )
        .set_lifecycle_hook_specification_list(hooks)
        .send()
        .await
        .unwrap();
    node_role
}
