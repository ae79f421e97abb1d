//! The settings of a deployed stack, as template.yaml writes them.

use serde::{Deserialize, Deserializer};

use crate::{Aws, Error, Result, ResultExt};

/// The two tags that prove a resource ours.
pub const STACK_TAG: &str = "drover.dev/stack";
pub const CLUSTER_TAG: &str = "drover.dev/cluster";
/// The node group in the spec that a resource serves.
pub const GROUP_TAG: &str = "drover.dev/group";
/// Marks an Auto Scaling group whose instances run the control plane.
pub const CONTROL_PLANE_TAG: &str = "drover.dev/control-plane";

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stack {
    pub name: String,
    pub partition: String,
    pub account: String,
    pub region: String,
    pub spec_bucket: String,
    pub state_bucket: String,
    #[serde(default)]
    pub boot_bucket: String,
    pub queue_url: String,
    pub role_path: String,
    pub boundary: String,
    #[serde(deserialize_with = "comma_separated")]
    pub passable_roles: Vec<String>,
    #[serde(deserialize_with = "comma_separated")]
    pub adoptable_clusters: Vec<String>,
    /// The functions' security group. Empty if they run outside a VPC.
    pub security_group: String,
    #[serde(deserialize_with = "comma_separated")]
    pub egress_cidrs: Vec<String>,
    pub roles: FunctionRoles,
}

/// The roles of the functions that call Kubernetes.
#[derive(Clone, Debug, Deserialize)]
pub struct FunctionRoles {
    pub reconcile: String,
    pub rotate: String,
    pub notice: String,
    pub drain: String,
}

impl Stack {
    /// The stack that this function belongs to.
    pub fn from_environment() -> Result<Self> {
        let text = std::env::var("DROVER_SETTINGS").map_err(|_| Error::permanent("DROVER_SETTINGS is not set"))?;
        Ok(serde_json::from_str(&text)?)
    }

    /// The stack of this name, if it is deployed in the region.
    pub async fn find(aws: &Aws, name: &str) -> Result<Option<Self>> {
        let reply = aws.ssm().get_parameter().name(format!("/drover/{name}/settings")).send().await.found()?;
        Ok(reply.and_then(|reply| reply.parameter?.value).map(|text| serde_json::from_str(&text)).transpose()?)
    }

    /// The ARN of a regional resource in the stack's account.
    pub fn arn(&self, service: &str, resource: &str) -> String {
        format!("arn:{}:{service}:{}:{}:{resource}", self.partition, self.region, self.account)
    }

    pub fn iam_arn(&self, resource: &str) -> String {
        format!("arn:{}:iam::{}:{resource}", self.partition, self.account)
    }

    /// The domain of AWS's endpoints in this partition.
    pub fn dns_suffix(&self) -> &'static str {
        match self.partition.as_str() {
            "aws-cn" => "amazonaws.com.cn",
            "aws-eusc" => "amazonaws.eu",
            "aws-iso" => "c2s.ic.gov",
            "aws-iso-b" => "sc2s.sgov.gov",
            _ => "amazonaws.com",
        }
    }
}

fn comma_separated<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let text = String::deserialize(deserializer)?;
    Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect())
}
