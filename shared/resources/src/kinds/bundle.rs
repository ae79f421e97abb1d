//! A set of Kubernetes objects that are applied together: a manifest, a chart, the namespaces or the storage classes.

use drover_cloud::{Error, Result};
use drover_spec::{ObjectId, Pairs};
use drover_store::{End, Store};
use jiff::SignedDuration;

use super::AccessEntry;
use crate::{
    Kind, Live, Owner, Scope,
    field::Field,
    workloads::{Api, Applier, Object, Receipt, Rendered, Roles},
};

/// Ends the name under which a bundle's dropped objects are seen. Nothing wants them, so the planner deletes them.
pub const DROPPED: &str = "/dropped";
/// This many repairs within this time mean that a controller wants something else.
const CONTEST: (usize, SignedDuration) = (3, SignedDuration::from_mins(1));

#[derive(Clone, Debug, Default)]
pub struct Bundle {
    /// Stands for the content: a digest of each object, or what a chart is rendered from.
    pub summary: Pairs,
    pub unfinished: bool,
    pub drifted: Vec<ObjectId>,
    /// Nothing for a live bundle.
    pub content: Option<BundleContent>,
}

#[derive(Clone, Debug)]
pub enum BundleContent {
    Objects(Vec<Object>),
    Chart { release: String, namespace: String, order: String, roles: Roles },
}

impl Bundle {
    pub fn is_contested(live: &Live<Self>, now: jiff::Timestamp) -> bool {
        let recent = live.extra.repairs.iter().filter(|at| now.duration_since(**at) < CONTEST.1);
        !live.state.drifted.is_empty() && recent.count() >= CONTEST.0
    }

    async fn objects(&self, scope: &Scope<'_>) -> Result<Vec<Object>> {
        let (mut objects, namespace) = match &self.content {
            None => (Vec::new(), "default"),
            Some(BundleContent::Objects(objects)) => (objects.clone(), "default"),
            Some(BundleContent::Chart { release, namespace, order, roles }) => {
                let store = Store::new(scope.aws, scope.owner.stack);
                let rendered = store.get::<Rendered>(&Rendered::key(scope.cluster_name(), release)).await?;
                let rendered = rendered.filter(|rendered| rendered.order == *order);
                let objects = rendered.ok_or_else(|| Error::passing("it is being rendered"))?.objects;
                (objects.into_iter().map(|object| object.with_role(namespace, roles)).collect(), namespace.as_str())
            }
        };
        let mut api = Api::new(scope.require_kubernetes().await?);
        for Object { id, .. } in &mut objects {
            id.namespace.get_or_insert_with(|| namespace.into());
            // A kind that is not served yet keeps the namespace, which does no harm if it turns out to have none.
            if api.collection(id).await?.is_some_and(|collection| collection.namespace().is_none()) {
                id.namespace = None;
            }
        }
        Ok(objects)
    }

    async fn apply(&self, scope: &Scope<'_>, receipt: Receipt, drifted: &[ObjectId]) -> Result<()> {
        let objects = self.objects(scope).await?;
        let mut applier = Applier { api: Api::new(scope.require_kubernetes().await?), receipt };
        applier.apply(&self.summary, objects, drifted).await
    }
}

impl Kind for Bundle {
    const NAME: &'static str = "kubernetes";
    const TAGGED: bool = false;
    const IN_CLUSTER: bool = true;
    type Extra = Receipt;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let client = if scope.keeps_workloads() { scope.kubernetes().await? } else { None };
        let Some(mut api) = client.map(Api::new) else { return Ok(Vec::new()) };
        let mut all = Vec::new();
        for receipt in Receipt::all(&api).await? {
            if !receipt.dropped.is_empty() {
                all.push(scope.untagged(&format!("{}{DROPPED}", receipt.bundle), Self::default(), receipt.clone()));
            }
            let (summary, drifted) = (receipt.summary.clone(), receipt.drifted(&mut api).await?);
            let state = Self { summary, unfinished: receipt.unfinished, drifted, content: None };
            all.push(scope.untagged(&receipt.bundle.clone(), state, receipt));
        }
        Ok(all)
    }

    fn remembered(scope: &Scope<'_>) -> Option<Vec<Live<Self>>> {
        let each = scope.memory.bundles.iter().map(|(name, summary)| {
            scope.untagged(name, Self { summary: summary.clone(), ..Self::default() }, Receipt::default())
        });
        scope.keeps_workloads().then(|| each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        let Self { summary, unfinished, drifted, content: _ } = self;
        vec![
            Field::new("content", summary).hidden(),
            Field::new("unfinished", unfinished),
            Field::new("drifted", drifted),
        ]
    }

    fn uses(&self, owner: Owner) -> Vec<String> {
        vec![AccessEntry::id(owner, &owner.stack.roles.reconcile)]
    }

    fn is_removed(_: &Live<Self>, _: Owner, end: Option<End>) -> bool {
        end.is_none()
    }

    async fn create(&self, scope: &Scope<'_>, name: &str, _: &Pairs) -> Result<()> {
        self.apply(scope, Receipt { bundle: name.into(), ..Receipt::default() }, &[]).await
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let mut receipt = live.extra.clone();
        receipt.repairs.retain(|at| scope.now.duration_since(*at) < CONTEST.1);
        receipt.repairs.extend((!live.state.drifted.is_empty()).then_some(scope.now));
        self.apply(scope, receipt, &live.state.drifted).await.map(|()| None)
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        let (mut receipt, whole) = (live.extra.clone(), live.name == live.extra.bundle);
        if whole {
            receipt.dropped.append(&mut receipt.entries);
        }
        let mut applier = Applier { api: Api::new(scope.require_kubernetes().await?), receipt };
        applier.prune().await?;
        if whole { applier.receipt.delete(&applier.api).await } else { applier.receipt.save(&applier.api).await }
    }
}
