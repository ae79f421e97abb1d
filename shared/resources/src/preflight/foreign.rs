//! Whether a spec may reach a cluster that Drover did not make.

use drover_cloud::{ApiServer, STACK_TAG};
use drover_spec::{Problem, Spec};

use crate::{
    Scope, World,
    kinds::{Authentication, Cluster},
};

pub fn check(scope: &Scope, world: &World, in_force: Option<&Spec>) -> Vec<Problem> {
    let (spec, stack) = (scope.spec, scope.owner.stack);
    let (plane, live) = (&spec.control_plane, world.find::<Cluster>(spec.name()));
    let refuse = |path: &str, message: String, hint: &str| vec![Problem::new(path, message).hint(hint)];
    if let Some(before) = in_force.filter(|before| !before.control_plane.observe_only && spec.is_existing())
        && (!before.is_existing() || plane.observe_only)
    {
        let message = "Drover is at work on this cluster, and would leave its hooks and nodes half done".into();
        return refuse("controlPlane", message, "run `drover release` first");
    }
    if spec.reaches_foreign_cluster() && !scope.may_reach_foreign_cluster() && live.is_none_or(|live| !live.ours) {
        let message = format!("the stack may not take on the cluster `{}`", spec.name());
        return refuse("metadata.name", message, "add it to the stack's `AdoptableClusters`");
    }
    if let Some(secret) = &plane.kubeconfig_secret {
        let prefix = ApiServer::secret_prefix(stack, spec.name());
        let message = format!("Drover may read only secrets whose names start with `{prefix}`");
        return if secret.starts_with(&prefix) {
            Vec::new()
        } else {
            refuse("controlPlane.kubeconfigSecret", message, "store the kubeconfig under such a name")
        };
    }

    match live.map(|live| (live, live.tags.get(STACK_TAG))) {
        Some((live, Some(other))) if !live.ours => refuse(
            "metadata.name",
            format!("a cluster of this name belongs to the stack `{other}`"),
            "choose another name",
        ),
        Some((live, _)) if !live.ours && !spec.reaches_foreign_cluster() => {
            let hint = "choose another name, tend it with `controlPlane.type: existing`, or start from `drover import cluster`";
            refuse("metadata.name", "a cluster of this name exists, and Drover did not make it".into(), hint)
        }
        None if spec.reaches_foreign_cluster() => {
            let hint = if plane.adopt {
                "without `adopt`, Drover would create it"
            } else {
                "a cluster that is not EKS needs `kubeconfigSecret`"
            };
            refuse("metadata.name", format!("EKS has no cluster `{}` in `{}`", spec.name(), stack.region), hint)
        }
        _ if world.ours::<Authentication>().any(|live| !live.state.access_entries)
            && !plane.enable_access_entries
            && !plane.observe_only =>
        {
            let hint = "set `controlPlane.enableAccessEntries: true`; `aws-auth` keeps working, but EKS cannot undo the change";
            refuse("controlPlane", "the cluster takes no access entries, which Drover's functions need".into(), hint)
        }
        _ => Vec::new(),
    }
}
