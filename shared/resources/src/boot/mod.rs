//! User data: how an instance joins the cluster. The same group always renders the same bytes.

mod amazon_linux;
mod bottlerocket;
pub mod pointer;
pub mod registry;
#[cfg(test)]
mod tests;
mod windows;

use drover_spec::{NodeGroup, System};
use ipnet::IpNet;
use itertools::Itertools;

use crate::kinds::Endpoints;

/// EC2 takes 16 KiB, including what EKS merges in.
const MAX_BYTES: usize = 16 * 1024;
const ROOM_FOR_EKS: usize = 3 * 1024;

/// The group's user data, nothing if it needs none, or why it cannot be written.
pub fn user_data(cluster: &str, endpoints: &Endpoints, group: &NodeGroup) -> Result<Option<String>, String> {
    let join = (!group.eks_bootstraps()).then_some(Join { cluster, endpoints, group });
    let text = match (join.zip(group.user_data_template.as_ref()), group.ami_family.system()) {
        (Some((join, template)), _) => Some(join.fill(template)),
        (None, System::AmazonLinux) => amazon_linux::render(group, join),
        (None, System::Bottlerocket) => bottlerocket::render(group, join)?,
        (None, System::Windows { .. }) => windows::render(group, join),
    };
    let limit = MAX_BYTES - if join.is_none() { ROOM_FOR_EKS } else { 0 };
    match text {
        Some(text) if text.len() > limit => {
            Err(format!("its user data has {} bytes, and the limit is {limit}", text.len()))
        }
        text => Ok(text),
    }
}

/// What a node must be told when EKS does not tell it.
#[derive(Clone, Copy)]
struct Join<'a> {
    cluster: &'a str,
    endpoints: &'a Endpoints,
    group: &'a NodeGroup,
}

impl Join<'_> {
    /// Validation allows no comma, space or quote in a label or taint.
    fn kubelet_flags(self) -> Vec<String> {
        let labels = self.group.node_labels().iter().map(|(key, value)| format!("{key}={value}")).join(",");
        let taints = (!self.group.taints.is_empty())
            .then(|| format!("--register-with-taints={}", self.group.taints.iter().sorted().join(",")));
        [format!("--node-labels={labels}")].into_iter().chain(taints).collect()
    }

    /// Other braces stay as they are, since cloud-init has templates of its own.
    fn fill(self, template: &str) -> String {
        (template.replace("{{clusterName}}", self.cluster))
            .replace("{{endpoint}}", &self.endpoints.endpoint)
            .replace("{{certificateAuthority}}", &self.endpoints.certificate_authority)
            .replace("{{serviceCIDR}}", &self.endpoints.service_cidr)
            .replace("{{kubeletFlags}}", &self.kubelet_flags().join(" "))
    }

    /// CoreDNS has the tenth address of the Service range.
    fn dns_address(self) -> Option<String> {
        let range: IpNet = self.endpoints.service_cidr.parse().ok()?;
        range.hosts().filter(|address| *address != range.network()).nth(9).map(|address| address.to_string())
    }
}
