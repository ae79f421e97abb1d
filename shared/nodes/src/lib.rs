//! Nodes from launch to termination: what AWS says of them, why they must go, and their replacement.
//!
//! [`event`], [`placement`] and [`rotation::plan`] are pure. [`capacity`] alone changes the size of a group.

pub mod capacity;
mod causes;
pub mod cluster;
pub mod event;
pub mod fleets;
pub mod hooks;
pub mod instances;
pub mod orders;
mod per_instance;
pub mod placement;
pub mod rotation;
pub mod status;
mod targets;

use drover_cloud::Result;
use drover_store::Store;

pub use capacity::Ledger;
pub use causes::{Causes, Eviction, Hook, Reason, SETTLING};
pub use per_instance::{Folder, PerInstance};
pub use targets::Targets;

/// How many requests of one kind a pass keeps in flight.
pub const PARALLEL: usize = 8;

/// The ClusterRole rules of each function, as YAML lists.
pub const RBAC: [(&str, &[&str]); 3] = [
    ("notice", &["[{apiGroups: [''], resources: [nodes], verbs: [get, list, patch]}]"]),
    ("rotate", &[include_str!("../rotate-rbac.yaml")]),
    ("drain", &[drover_drain::RBAC_RULES, "[{apiGroups: [''], resources: [nodes], verbs: [delete]}]"]),
];

/// Whether `rotate` has undone all that it did to a cluster that is being released. It deletes its roster last.
pub async fn has_let_go(store: &Store, cluster: &str) -> Result<bool> {
    Ok(store.get::<status::Roster>(&status::Roster::key(cluster)).await?.is_none())
}
