//! Inputs for tests that need no AWS.

use drover_spec::{NodeGroup, Problem};
use serde_json::{Value, json};

use crate::kinds::Endpoints;

/// A group with these settings, read as a user's would be.
pub fn try_group(mut settings: Value) -> Result<NodeGroup, Vec<Problem>> {
    settings["name"] = "web".into();
    let spec = json!({
        "apiVersion": "drover/v1",
        "kind": "Cluster",
        "metadata": { "name": "shop" },
        "controlPlane": { "version": "1.34", "endpoint": "public" },
        "network": { "vpcId": "vpc-0a1b2c3d", "privateSubnets": ["subnet-0000000a", "subnet-0000000b"] },
        "access": { "admins": ["arn:aws:iam::111122223333:role/Admin"] },
        "nodeDefaults": { "instanceTypes": ["m5.large"], "minSize": 1, "maxSize": 2 },
        "nodeGroups": [settings, { "name": "linux" }],
    });
    Ok(drover_spec::parse(spec.to_string().as_bytes())?.spec.node_groups.remove(0))
}

pub fn group(settings: Value) -> NodeGroup {
    try_group(settings).unwrap()
}

pub fn endpoints() -> Endpoints {
    Endpoints {
        endpoint: "https://A1B2.gr7.eu-west-1.eks.amazonaws.com".into(),
        certificate_authority: "Q0VSVElGSUNBVEU=".into(),
        issuer: "https://oidc.eks.eu-west-1.amazonaws.com/id/A1B2".into(),
        security_group: "sg-0000000a".into(),
        service_cidr: "172.20.0.0/16".into(),
    }
}
