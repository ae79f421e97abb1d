//! Reaching objects of any kind.

use std::collections::HashMap;

use drover_cloud::{Result, ResultExt};
use drover_spec::ObjectId;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, ManagedFieldsEntry};
use kube::api::{ApiResource, DynamicObject, ObjectMeta};

use super::content_digest;

/// A client that remembers which kinds the cluster serves.
pub struct Api {
    pub client: kube::Client,
    served: HashMap<String, Vec<APIResource>>,
}

impl Api {
    pub fn new(client: kube::Client) -> Self {
        Self { client, served: HashMap::new() }
    }

    /// The collection that holds the object, or nothing if the cluster does not serve its kind.
    pub async fn collection(&mut self, id: &ObjectId) -> Result<Option<kube::Api<DynamicObject>>> {
        if !self.served.contains_key(&id.api_version) {
            let list = match id.group() {
                "" => self.client.list_core_api_resources(&id.api_version).await,
                _ => self.client.list_api_group_resources(&id.api_version).await,
            };
            self.served.insert(id.api_version.clone(), list.found()?.map(|list| list.resources).unwrap_or_default());
        }
        let is_kind = |served: &&APIResource| served.kind == id.kind && !served.name.contains('/');
        Ok(self.served[&id.api_version].iter().find(is_kind).map(|served| {
            let resource = ApiResource {
                group: id.group().into(),
                version: id.api_version.rsplit('/').next().unwrap_or_default().into(),
                api_version: id.api_version.clone(),
                kind: id.kind.clone(),
                plural: served.name.clone(),
            };
            match id.namespace.as_deref().filter(|_| served.namespaced) {
                Some(namespace) => kube::Api::namespaced_with(self.client.clone(), namespace, &resource),
                None => kube::Api::all_with(self.client.clone(), &resource),
            }
        }))
    }
}

/// The server's account of what `manager` has applied to an object.
pub fn fields_of<'a>(metadata: &'a ObjectMeta, manager: &str) -> Option<&'a ManagedFieldsEntry> {
    metadata.managed_fields.iter().flatten().find(|entry| entry.manager.as_deref() == Some(manager))
}

/// Whoever edits or removes a field takes it from its manager. So this changes with any drift in what `manager`
/// applied, and with nothing else, and finding drift needs neither a write nor an object's contents.
pub fn fingerprint(metadata: &ObjectMeta, manager: &str) -> String {
    content_digest(&(&metadata.uid, fields_of(metadata, manager).map(|entry| &entry.fields_v1)))
}
