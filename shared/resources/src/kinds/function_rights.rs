//! What one of Drover's functions may do in Kubernetes: a ClusterRole and its binding, named for the function.

use drover_cloud::{Result, ResultExt};
use drover_spec::Pairs;
use drover_store::End;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, RoleRef, Subject};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams},
};

use super::AccessEntry;
use crate::{Kind, Live, Owner, Scope, field::Field};

const LABEL: &str = "drover.dev/function";

#[derive(Clone, Debug)]
pub struct FunctionRights {
    pub rules: Vec<PolicyRule>,
    /// The groups that are bound to them.
    pub groups: Vec<String>,
}

impl FunctionRights {
    /// The name of a function's group, role and binding.
    pub fn group(function: &str) -> String {
        format!("drover:{function}")
    }
}

impl Kind for FunctionRights {
    const NAME: &'static str = "rights";
    const TAGGED: bool = false;
    const IN_CLUSTER: bool = true;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let Some(client) = scope.kubernetes().await? else { return Ok(Vec::new()) };
        // A stored kubeconfig brings its own rights, so all there is to learn is that it works.
        if scope.spec.control_plane.kubeconfig_secret.is_some() {
            return Ok(Api::<Node>::all(client)
                .list_metadata(&ListParams::default().limit(1))
                .await
                .map(|_| Vec::new())?);
        }
        let (roles, bindings) = (Api::<ClusterRole>::all(client.clone()), Api::<ClusterRoleBinding>::all(client));
        let ours = ListParams::default().labels(LABEL);
        let (roles, bindings) = futures::try_join!(roles.list(&ours), bindings.list(&ours))?;
        let each = roles.into_iter().filter_map(|role| {
            let binding = bindings.iter().find(|binding| binding.metadata.name == role.metadata.name);
            let groups = binding
                .iter()
                .flat_map(|binding| binding.subjects.iter().flatten())
                .map(|subject| subject.name.clone())
                .collect();
            Some(scope.untagged(
                role.labels().get(LABEL)?,
                Self { rules: role.rules.clone().unwrap_or_default(), groups },
                (),
            ))
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { rules, groups } = self;
        vec![Field::new("rules", rules), Field::new("groups", groups)]
    }

    fn uses(&self, owner: Owner) -> Vec<String> {
        vec![AccessEntry::id(owner, &owner.stack.roles.reconcile)]
    }

    fn is_removed(_: &Live<Self>, _: Owner, end: Option<End>) -> bool {
        !matches!(end, Some(End::Destroy { .. }))
    }

    async fn create(&self, scope: &Scope<'_>, function: &str, _: &Pairs) -> Result<()> {
        let (client, name) = (scope.require_kubernetes().await?, Self::group(function));
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(LABEL.into(), function.into())].into()),
            ..ObjectMeta::default()
        };
        let role =
            ClusterRole { metadata: metadata.clone(), rules: Some(self.rules.clone()), ..ClusterRole::default() };
        let subjects =
            self.groups.iter().map(|group| Subject { kind: "Group".into(), name: group.clone(), ..Subject::default() });
        let role_ref =
            RoleRef { api_group: "rbac.authorization.k8s.io".into(), kind: "ClusterRole".into(), name: name.clone() };
        let binding = ClusterRoleBinding { metadata, role_ref, subjects: Some(subjects.collect()) };
        let apply = PatchParams::apply("drover").force();
        Api::<ClusterRole>::all(client.clone()).patch(&name, &apply, &Patch::Apply(role)).await?;
        Api::<ClusterRoleBinding>::all(client).patch(&name, &apply, &Patch::Apply(binding)).await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        self.create(scope, &live.name, &Pairs::new()).await.map(|()| None)
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        let (client, name) = (scope.require_kubernetes().await?, Self::group(&live.name));
        // The role goes last, since it is how both are found.
        Api::<ClusterRoleBinding>::all(client.clone()).delete(&name, &DeleteParams::default()).await.found()?;
        Api::<ClusterRole>::all(client).delete(&name, &DeleteParams::default()).await?;
        Ok(())
    }
}
