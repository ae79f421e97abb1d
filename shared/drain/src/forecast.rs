//! What a drain would meet, without touching anything.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::memory::Memory;
use crate::snapshot::Pod;
use crate::view::View;
use crate::{Ineligible, NodeRef, Order, Policy, Snapshot, Stay, Wait, eligibility};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub namespace: String,
    pub name: String,
    pub fate: Fate,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    HandOver,
    Evict(Ineligible),
    /// Left to finish until then, and evicted after.
    Finish(Timestamp),
    Stay(Stay),
    Stopping,
    Blocked(Wait),
    /// Blocked, and so deleted ahead of the deadline.
    Delete(Wait),
}

/// A pod that would keep a drain with no deadline from finishing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    pub namespace: String,
    pub name: String,
    pub wait: Wait,
}

impl Display for Blocker {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "pod `{}/{}`: {}", self.namespace, self.name, self.wait)
    }
}

/// The fate of each pod on the ordered node, by name. It assumes that successors find room and turn Ready.
pub fn forecast(snapshot: &Snapshot, order: &Order, now: Timestamp) -> Vec<Forecast> {
    let memory = Memory::default();
    let view = View::new(snapshot, &memory, now);
    let mut pods = snapshot.node(&order.node).map_or(Vec::new(), |_| view.pods_on(&order.node.name).to_vec());
    pods.sort_by_key(|pod| (&pod.namespace, &pod.name));
    let foretell = |pod: &Pod| Forecast {
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        fate: fate(&view, pod, order),
    };
    pods.into_iter().map(foretell).collect()
}

/// What would block a drain of `node` that began now with no deadline.
pub fn blockers(snapshot: &Snapshot, node: &NodeRef, policy: Policy, now: Timestamp) -> Vec<Blocker> {
    let order = Order { policy, ..Order::new(node.clone(), "", now) };
    let blocked = |Forecast { namespace, name, fate }| match fate {
        Fate::Blocked(wait) => Some(Blocker { namespace, name, wait }),
        _ => None,
    };
    forecast(snapshot, &order, now).into_iter().filter_map(blocked).collect()
}

fn fate(view: &View, pod: &Pod, order: &Order) -> Fate {
    if let Some(why) = view.stays(pod, order) {
        return Fate::Stay(why);
    }
    if view.is_stopping(pod) {
        return Fate::Stopping;
    }
    let blocked = if order.is_urgent() { Fate::Delete } else { Fate::Blocked };
    let handover = eligibility::check(view, pod, order);
    match view.objection(pod, order) {
        Some(Wait::Finishing { until }) => return Fate::Finish(until),
        Some(wait) => return blocked(wait),
        None => {}
    }
    match view.budgets(pod)[..] {
        [] => {}
        // A successor adds one healthy pod, which is enough unless the budget is already broken.
        [budget] if budget.admits(pod) || (handover.is_ok() && budget.healthy >= budget.desired) => {}
        [budget] => return blocked(Wait::Budget { name: budget.name.clone() }),
        ref several => {
            return blocked(Wait::SeveralBudgets { names: several.iter().map(|it| it.name.clone()).collect() });
        }
    }
    if let Some(set) = view.stateful_set(pod).filter(|_| pod.is_ready() && !order.is_urgent()) {
        // An unready member on this node would be moved first, and may mend the set.
        let mendable = |member: &&&Pod| member.is_ready() || member.node == pod.node;
        if view.pods_of(&set.uid).iter().filter(mendable).count() < usize::try_from(set.replicas).unwrap_or(0) {
            return blocked(Wait::StatefulSet { name: set.name.clone() });
        }
    }
    handover.map_or_else(Fate::Evict, |_| Fate::HandOver)
}
