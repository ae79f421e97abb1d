//! The rights of well-known controllers. Where a controller tags its resources, it may change only this cluster's.

use drover_spec::{IpFamily, Preset};
use serde_json::{Value, json};

use crate::{Owner, kinds::Role, policy::Policy};

impl Role {
    pub fn grant(&mut self, preset: Preset, owner: Owner, family: IpFamily) {
        let statements = match (preset, family) {
            (Preset::EbsCsi, _) => return self.attach(owner, "service-role/AmazonEBSCSIDriverPolicy"),
            (Preset::VpcCni, IpFamily::IPv4) => return self.attach(owner, "AmazonEKS_CNI_Policy"),
            (Preset::VpcCni, IpFamily::IPv6) => ipv6_cni(owner),
            (Preset::Cilium, _) => cilium(owner),
            (Preset::ClusterAutoscaler, _) => autoscaler(owner),
            (Preset::LoadBalancerController, _) => load_balancers(owner),
            (Preset::CertManager, _) => dns(owner, Some("TXT")),
            (Preset::ExternalDns, _) => dns(owner, None),
        };
        self.inline.insert(preset.to_string(), Policy::of(statements));
    }

    /// EKS checks the key in the cluster's role, for its health and before an upgrade, beyond what its grant allows.
    pub fn grant_secrets_key(&mut self, key: &str) {
        let statement = on(allow("kms", "Decrypt DescribeKey Encrypt ListGrants"), key.into());
        self.inline.insert("secrets-key".into(), Policy::of([statement]));
    }

    pub fn attach(&mut self, owner: Owner, managed_policy: &str) {
        self.attached.insert(owner.managed_policy(managed_policy));
    }
}

fn allow(service: &str, actions: &str) -> Value {
    let actions: Vec<String> = actions.split_whitespace().map(|action| format!("{service}:{action}")).collect();
    json!({ "Effect": "Allow", "Action": actions, "Resource": "*" })
}

fn on(mut statement: Value, resource: Value) -> Value {
    statement["Resource"] = resource;
    statement
}

fn when(mut statement: Value, operator: &str, key: &str, value: &str) -> Value {
    statement["Condition"][operator][key] = value.into();
    statement
}

fn ipv6_cni(owner: Owner) -> Vec<Value> {
    vec![
        allow(
            "ec2",
            "AssignIpv6Addresses DescribeInstances DescribeInstanceTypes DescribeNetworkInterfaces DescribeSubnets DescribeTags",
        ),
        on(allow("ec2", "CreateTags"), owner.stack.arn("ec2", "network-interface/*").into()),
    ]
}

fn cilium(owner: Owner) -> Vec<Value> {
    vec![
        allow(
            "ec2",
            "AssignPrivateIpAddresses AttachNetworkInterface CreateNetworkInterface DeleteNetworkInterface DescribeInstances \
             DescribeInstanceTypes DescribeNetworkInterfaces DescribeRouteTables DescribeSecurityGroups DescribeSubnets \
             DescribeTags DescribeVpcs ModifyNetworkInterfaceAttribute UnassignPrivateIpAddresses",
        ),
        on(allow("ec2", "CreateTags"), owner.stack.arn("ec2", "network-interface/*").into()),
    ]
}

fn autoscaler(owner: Owner) -> Vec<Value> {
    let ours = format!("aws:ResourceTag/k8s.io/cluster-autoscaler/{}", owner.cluster);
    vec![
        allow(
            "autoscaling",
            "DescribeAutoScalingGroups DescribeAutoScalingInstances DescribeLaunchConfigurations DescribeScalingActivities DescribeTags",
        ),
        allow(
            "ec2",
            "DescribeImages DescribeInstanceTypes DescribeLaunchTemplateVersions GetInstanceTypesFromInstanceRequirements",
        ),
        allow("eks", "DescribeNodegroup"),
        when(
            allow("autoscaling", "SetDesiredCapacity TerminateInstanceInAutoScalingGroup"),
            "StringEquals",
            &ours,
            "owned",
        ),
    ]
}

fn dns(owner: Owner, only_type: Option<&str>) -> Vec<Value> {
    let zones = json!(format!("arn:{}:route53:::hostedzone/*", owner.stack.partition));
    let change = on(allow("route53", "ChangeResourceRecordSets"), zones);
    let types = "route53:ChangeResourceRecordSetsRecordTypes";
    vec![
        allow(
            "route53",
            "GetChange ListHostedZones ListHostedZonesByName ListResourceRecordSets ListTagsForResource ListTagsForResources",
        ),
        only_type.into_iter().fold(change, |change, kind| when(change, "ForAllValues:StringEquals", types, kind)),
    ]
}

fn load_balancers(owner: Owner) -> Vec<Value> {
    const ELB: &str = "elasticloadbalancing";
    let tagging = |statement| when(statement, "StringEquals", "aws:RequestTag/elbv2.k8s.aws/cluster", owner.cluster);
    let tagged = |statement| when(statement, "StringEquals", "aws:ResourceTag/elbv2.k8s.aws/cluster", owner.cluster);
    let listeners = json!([owner.stack.arn(ELB, "listener/*"), owner.stack.arn(ELB, "listener-rule/*")]);
    vec![
        allow("acm", "DescribeCertificate ListCertificates"),
        allow("cognito-idp", "DescribeUserPoolClient"),
        allow("iam", "GetServerCertificate ListServerCertificates"),
        when(
            allow("iam", "CreateServiceLinkedRole"),
            "StringEquals",
            "iam:AWSServiceName",
            "elasticloadbalancing.amazonaws.com",
        ),
        allow("shield", "CreateProtection DeleteProtection DescribeProtection GetSubscriptionState"),
        allow("waf-regional", "AssociateWebACL DisassociateWebACL GetWebACL GetWebACLForResource"),
        allow("wafv2", "AssociateWebACL DisassociateWebACL GetWebACL GetWebACLForResource"),
        allow(
            "ec2",
            "AuthorizeSecurityGroupIngress CreateSecurityGroup Describe* GetCoipPoolUsage GetSecurityGroupsForVpc RevokeSecurityGroupIngress",
        ),
        when(tagging(allow("ec2", "CreateTags")), "StringEquals", "ec2:CreateAction", "CreateSecurityGroup"),
        tagged(allow("ec2", "CreateTags DeleteSecurityGroup DeleteTags")),
        allow(
            ELB,
            "AddListenerCertificates CreateListener CreateRule DeleteListener DeleteRule DeregisterTargets Describe* \
             ModifyListener ModifyListenerAttributes ModifyRule RegisterTargets RemoveListenerCertificates SetRulePriorities SetWebAcl",
        ),
        on(allow(ELB, "AddTags RemoveTags"), listeners),
        tagging(allow(ELB, "CreateLoadBalancer CreateTargetGroup")),
        when(tagging(allow(ELB, "AddTags")), "Null", "elasticloadbalancing:CreateAction", "false"),
        tagged(allow(ELB, "AddTags Delete* Modify* RemoveTags SetIpAddressType SetSecurityGroups SetSubnets")),
    ]
}
