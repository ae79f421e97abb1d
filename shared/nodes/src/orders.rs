//! Turns an instance's causes into an order for the drain library.

use drover_drain::{Order, Policy, names::CORDONED};
use drover_spec::Drain;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{Causes, cluster::node_ref};

/// A terminate hook's limit counts as a deadline only this near to it. Until then jobs may finish and opt-outs hold.
const HOOK_ENDGAME: SignedDuration = SignedDuration::from_mins(5);

pub fn policy(settings: &Drain) -> Policy {
    let Drain { handover, job_timeout, stateful_set_settle, termination_timeout: _ } = settings;
    Policy { handover: *handover, finish_within: job_timeout.0, settle: stateful_set_settle.0, ..Policy::default() }
}

/// The text of a cordon and of Events. It names the instance, which tells our cordon from that of `drover drain`.
pub fn cause(instance: &str, causes: &Causes) -> String {
    format!("{} ({instance})", causes.names().first().map_or("withdrawn", String::as_str))
}

/// Whether the stack cordoned this node.
pub fn is_cordoned_by_stack(instance: &str, node: &Node) -> bool {
    node.annotations().get(CORDONED).is_some_and(|cause| cause.ends_with(&format!("({instance})")))
}

/// The order to empty `node` or, if no cause calls for that, to undo its drain.
pub fn order(instance: &str, node: &Node, causes: &Causes, settings: &Drain, now: Timestamp) -> Order {
    let limit = settings.termination_timeout.0;
    let is_far = causes.terminate_hook.is_some_and(|hook| now < hook.since + limit - HOOK_ENDGAME);
    let binding = Causes { terminate_hook: causes.terminate_hook.filter(|_| !is_far), ..causes.clone() };
    Order {
        deadline: binding.deadline(limit),
        withdrawn: !causes.drains(),
        policy: policy(settings),
        ..Order::new(node_ref(node), cause(instance, causes), causes.since().unwrap_or_default())
    }
}
