//! What a kind of resource must tell the planner, and do for the driver.

use std::{collections::BTreeSet, fmt::Debug};

use drover_cloud::{Error, Result};
use drover_spec::Pairs;
use drover_store::End;
use jiff::Timestamp;

use crate::{Owner, Scope, field::Field};

/// A kind of resource. The same struct describes one that is wanted and one that is live.
///
/// No method waits on AWS: each starts an operation and returns, and a later pass sees the result. Any of them may be
/// cancelled at an await or run twice, so whatever `create` leaves undone must show as a difference for `update`.
pub trait Kind: Clone + Debug + 'static {
    /// The first half of an address, such as `role`.
    const NAME: &'static str;
    /// Whether the driver keeps its tags. A kind without tags says in `observe` which resources are ours.
    const TAGGED: bool = true;
    /// Whether one that belongs to no stack is taken over when the spec names it.
    const ADOPTS: bool = false;
    /// Whether AWS refuses a second one of the same name. If not, a create is not repeated while it may yet show up.
    const NAMED: bool = true;
    /// Whether it is read through the Kubernetes API, which may be out of reach while AWS is not.
    const IN_CLUSTER: bool = false;

    /// What only the live resource has.
    type Extra: Clone + Debug;

    /// All that the cluster owns of this kind, and any stranger that holds a name it wants. A failed read is an error.
    fn observe(scope: &Scope) -> impl Future<Output = Result<Vec<Live<Self>>>>;

    /// What the planner's memory holds of an in-cluster kind, for callers with no access to Kubernetes.
    fn remembered(_scope: &Scope) -> Option<Vec<Live<Self>>> {
        None
    }

    /// The settings to compare, always the same ones in the same order.
    fn fields(&self) -> Vec<Field>;

    /// The IDs that it refers to: it is made after them and deleted before them.
    fn uses(&self, _owner: Owner) -> Vec<String> {
        Vec::new()
    }

    /// The ID that one will get, where that is known beforehand.
    fn expected_id(_owner: Owner, _name: &str) -> Option<String> {
        None
    }

    /// Whether others may build on a live one. `differs` tells if it still has changes to make.
    fn is_usable(phase: &Phase, differs: bool) -> bool {
        phase.takes_changes() && !differs
    }

    /// Whether to delete a live one that is not wanted: because the spec dropped it, or at the cluster's `end`.
    fn is_removed(_live: &Live<Self>, _owner: Owner, end: Option<End>) -> bool {
        end != Some(End::Release)
    }

    fn create(&self, _scope: &Scope, name: &str, _tags: &Pairs) -> impl Future<Output = Result<()>> {
        async move { Err(left_to_others::<Self>(name)) }
    }

    /// Makes some or all of the changes. Returns the ID of an EKS update to follow, if it started one.
    fn update(&self, _scope: &Scope, live: &Live<Self>) -> impl Future<Output = Result<Option<String>>> {
        async { Err(left_to_others::<Self>(&live.name)) }
    }

    fn retag(_scope: &Scope, _live: &Live<Self>, _edit: &TagEdit) -> impl Future<Output = Result<()>> {
        async { Ok(()) }
    }

    fn delete(_scope: &Scope, live: &Live<Self>) -> impl Future<Output = Result<()>> {
        async { Err(left_to_others::<Self>(&live.name)) }
    }
}

/// A kind leaves out the operations that EKS or a controller performs, and Drover only awaits.
fn left_to_others<K: Kind>(name: &str) -> Error {
    Error::passing(format!("{}/{name} is not ready yet", K::NAME))
}

/// A resource as it is now.
#[derive(Clone, Debug)]
pub struct Live<K: Kind> {
    /// The second half of its address.
    pub name: String,
    /// What others refer to it by.
    pub id: String,
    pub ours: bool,
    pub phase: Phase,
    pub tags: Pairs,
    pub state: K,
    pub extra: K::Extra,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    Creating,
    Updating,
    Deleting,
    Ready,
    /// Expected to become ready by itself.
    Settling(String),
    /// Working, with a fault worth a note.
    Degraded(String),
    /// Not working, though a change may cure it.
    Stuck(String),
    /// Its last update failed.
    UpdateFailed(String),
    /// It never worked. An upload after `at` tries again.
    CreateFailed {
        reason: String,
        at: Timestamp,
    },
}

impl Phase {
    pub fn takes_changes(&self) -> bool {
        matches!(self, Self::Ready | Self::Settling(_) | Self::Degraded(_) | Self::Stuck(_))
    }

    /// Whether it has been created and is not going away.
    pub fn is_standing(&self) -> bool {
        !matches!(self, Self::Creating | Self::Deleting | Self::CreateFailed { .. })
    }
}

/// Tags, or labels, to set and to remove.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagEdit {
    pub set: Pairs,
    pub remove: BTreeSet<String>,
}

impl TagEdit {
    /// What turns `live` into `wanted`, removing only the keys that `may_remove` allows.
    pub fn between(live: &Pairs, wanted: &Pairs, may_remove: impl Fn(&str) -> bool) -> Self {
        let set = wanted.iter().filter(|(key, value)| live.get(*key) != Some(value));
        Self {
            set: set.map(|(key, value)| (key.clone(), value.clone())).collect(),
            remove: live.keys().filter(|key| !wanted.contains_key(*key) && may_remove(key)).cloned().collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.set.is_empty() && self.remove.is_empty()
    }
}
