//! Rules for what is kept inside the cluster, and for the nodes' registry credentials.

use serde_json::json;

use super::Findings;
use crate::{Chart, ChartPreset, IpFamily, Kubernetes, Manifest, Spec, System, VPC_CNI};

pub fn check(spec: &Spec, findings: &mut Findings) {
    let Kubernetes { namespaces, storage_classes, manifests, charts } = &spec.kubernetes;
    findings.unique("kubernetes.namespaces", namespaces.iter().map(|it| &it.name).enumerate());
    findings.unique("kubernetes.storageClasses", storage_classes.iter().map(|it| &it.name).enumerate());
    findings.unique("kubernetes.manifests", manifests.iter().map(|it| &it.name).enumerate());
    findings.unique("kubernetes.charts", charts.iter().map(|it| it.release().name).enumerate());
    let early = json!({ "namespaces": namespaces });
    findings.0.extend(spec.unknown_references(early, "kubernetes", true));
    findings.0.extend(spec.unknown_references(json!(storage_classes), "kubernetes.storageClasses", false));
    for (index, _) in storage_classes.iter().enumerate().filter(|(_, class)| class.default).skip(1) {
        findings.refuse(true, format!("kubernetes.storageClasses[{index}].default"), "another class is the default");
    }
    for (index, it) in manifests.iter().enumerate() {
        manifest(spec, it, &format!("kubernetes.manifests[{index}]"), findings);
    }
    for (index, it) in charts.iter().enumerate() {
        let path = format!("kubernetes.charts[{index}]");
        chart(spec, it, &path, findings);
        let clashes = |(a, b): (ChartPreset, ChartPreset)| a == b || (a.is_cni() && b.is_cni());
        let second = charts[..index].iter().filter_map(|other| other.preset.zip(it.preset)).any(clashes);
        findings.refuse(second, format!("{path}.preset"), "an earlier chart already does this job");
    }
    for (index, group) in spec.node_groups.iter().enumerate() {
        findings.refuse(
            group.registry_credentials.is_some() && !matches!(group.ami_family.system(), System::AmazonLinux),
            format!("nodeGroups[{index}].registryCredentials"),
            "only Amazon Linux nodes can read registry credentials; use `imagePullSecrets` on others",
        );
        findings.refuse(
            group.registry_credentials.is_some() && group.user_data_template.is_some(),
            format!("nodeGroups[{index}].registryCredentials"),
            "`userDataTemplate` replaces the user data that would read them",
        );
    }
}

fn manifest(spec: &Spec, manifest: &Manifest, path: &str, findings: &mut Findings) {
    findings.refuse(manifest.objects.is_empty() == manifest.file.is_none(), path, "give either `objects` or `file`");
    let pins_nothing = manifest.version.is_some() && manifest.file.is_none();
    findings.refuse(pins_nothing, format!("{path}.version"), "`version` needs `file`");
    let (path, mut ids) = (format!("{path}.objects"), Vec::new());
    for (index, object) in manifest.objects.iter().enumerate() {
        match crate::ObjectId::of(&json!(object)) {
            Ok(id) => ids.push((index, id)),
            Err(message) => findings.refuse(true, format!("{path}[{index}]"), message),
        }
    }
    findings.unique(&path, ids);
    findings.0.extend(spec.unknown_references(json!(manifest.objects), &path, manifest.before_nodes));
}

fn chart(spec: &Spec, chart: &Chart, path: &str, findings: &mut Findings) {
    for (key, given) in [("name", &chart.name), ("repository", &chart.repository), ("version", &chart.version)] {
        findings.refuse(
            chart.preset.is_none() && given.is_none(),
            path,
            format!("`{key}` is required without a `preset`"),
        );
    }
    let values = json!(chart.values);
    findings.0.extend(spec.unknown_references(values, &format!("{path}.values"), chart.comes_before_nodes()));
    let Some(preset) = chart.preset else { return };
    let mut refuse = |broken: bool, message: &str| findings.refuse(broken, format!("{path}.preset"), message);
    refuse(spec.has_addon(&preset.to_string()), "`addons` installs it too");
    refuse(preset == ChartPreset::Calico && !spec.has_addon("kube-proxy"), "Calico needs `kube-proxy` in `addons`");
    refuse(
        preset.is_cni() && !spec.has_addon(VPC_CNI) && spec.control_plane.ip_family == IpFamily::IPv6,
        "an IPv6 cluster needs `vpc-cni` in `addons`",
    );
}
