//! Windows: one PowerShell script.

use drover_spec::NodeGroup;
use itertools::Itertools;

use super::Join;

pub fn render(group: &NodeGroup, join: Option<Join>) -> Option<String> {
    let bootstrap = join.map(|join| {
        let flags = join
            .kubelet_flags()
            .into_iter()
            .chain(group.max_pods_per_node.map(|pods| format!("--max-pods={pods}")))
            .join(" ");
        let arguments = [
            ("EKSClusterName", join.cluster.to_owned()),
            ("APIServerEndpoint", join.endpoints.endpoint.clone()),
            ("Base64ClusterCA", join.endpoints.certificate_authority.clone()),
            ("DNSClusterIP", join.dns_address().unwrap_or_default()),
            ("ServiceCIDR", join.endpoints.service_cidr.clone()),
            ("KubeletExtraArgs", flags),
        ];
        let arguments =
            arguments.iter().map(|(name, value)| format!("-{name} '{}'", value.replace('\'', "''"))).join(" ");
        format!("& \"$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1\" {arguments}")
    });
    let lines = group.pre_bootstrap_commands.iter().chain(&bootstrap).chain(&group.post_bootstrap_commands).join("\n");
    (!lines.is_empty()).then(|| format!("<powershell>\n{lines}\n</powershell>\n"))
}
