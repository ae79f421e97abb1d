//! Finding the Node of an instance. A name proves nothing: names are chosen freely, and reused with addresses.

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use drover_cloud::{ApiServer, Aws, Error, Result, Stack};
use drover_drain::{NodeId, NodeRef};
use drover_spec::Spec;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;

use crate::{instances::Instance, rotation::Unready};

const PAGE: u32 = 500;
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);

/// Nodes by the ID of their instance.
pub type Nodes = BTreeMap<String, Node>;

/// A client, or nothing if the cluster does not exist.
pub async fn connect(aws: &Aws, stack: &Stack, spec: &Spec) -> Result<Option<Client>> {
    if let Some(secret) = &spec.control_plane.kubeconfig_secret {
        return ApiServer::connect_by_secret(aws, secret).await.map(Some);
    }
    let Some(server) = ApiServer::find(aws, spec.name()).await? else { return Ok(None) };
    Ok(Some(server.connect(aws, stack).await?))
}

pub async fn nodes(client: &Client) -> Result<Nodes> {
    let digest = |mut node: Node| {
        // Most of a Node's bulk.
        node.metadata.managed_fields = None;
        node.status.iter_mut().for_each(|status| status.images = None);
        Some((instance_id(provider_id(&node)?)?.to_owned(), node))
    };
    let mut all = list(Api::all(client.clone()), ListParams::default(), digest).await?;
    // A kubelet chooses its Node's provider ID. Of two that claim one instance, the first to register counts.
    all.sort_by_key(|(_, node)| std::cmp::Reverse(node.creation_timestamp().map(|time| time.0)));
    Ok(all.into_iter().collect())
}

/// At least the Nodes of these instances. Their usual names spare a list of the whole cluster.
pub async fn nodes_of(client: &Client, instances: &[&Instance]) -> Result<Nodes> {
    let api = Api::<Node>::all(client.clone());
    let by_name = async |instance: &&Instance| {
        let Some(name) = &instance.private_dns_name else { return Ok(None) };
        let is_its = |node: &Node| provider_id(node).and_then(instance_id) == Some(&instance.id);
        Ok::<_, Error>(api.get_opt(name).await?.filter(is_its).map(|node| (instance.id.clone(), node)))
    };
    match try_join_all(instances.iter().map(by_name)).await?.into_iter().collect() {
        Some(found) => Ok(found),
        None => nodes(client).await,
    }
}

/// Reads in pages and keeps only each object's digest, so that a large cluster fits in memory.
pub(crate) async fn list<K: Clone + Debug + DeserializeOwned, T>(
    api: Api<K>,
    params: ListParams,
    mut digest: impl FnMut(K) -> Option<T>,
) -> Result<Vec<T>> {
    let (mut params, mut all) = (params.limit(PAGE), Vec::new());
    loop {
        let page = tokio::time::timeout(PAGE_TIMEOUT, api.list(&params)).await;
        let page = page.map_err(|_| Error::passing("Kubernetes: no answer to a list"))??;
        all.extend(page.items.into_iter().filter_map(&mut digest));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}

pub fn node_ref(node: &Node) -> NodeRef {
    NodeRef { name: node.name_any(), id: NodeId::ProviderId(provider_id(node).unwrap_or_default().into()) }
}

pub fn instance_of(node: &NodeRef) -> Option<&str> {
    match &node.id {
        NodeId::ProviderId(id) => instance_id(id),
        NodeId::Uid(_) => None,
    }
}

pub fn unready(node: &Node) -> Option<Unready> {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let ready = conditions.find(|condition| condition.type_ == "Ready");
    if ready.is_some_and(|condition| condition.status == "True") {
        return None;
    }
    let since = ready.and_then(|it| it.last_transition_time.clone()).or(node.creation_timestamp());
    let message = ready.and_then(|it| it.message.as_deref()).unwrap_or("its kubelet gives no reason");
    // A kubelet chooses these words, and they end up on a terminal.
    let message = message.chars().filter(|it| !it.is_control()).take(300).collect();
    Some(Unready { since: since.map(|time| time.0).unwrap_or_default(), message })
}

fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref()
}

/// From `aws:///<zone>/<instance>`.
fn instance_id(provider_id: &str) -> Option<&str> {
    provider_id.strip_prefix("aws://")?.rsplit('/').next().filter(|id| id.starts_with("i-"))
}
