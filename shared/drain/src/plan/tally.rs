//! Counts a Deployment's pods.
//!
//! Always from the pods themselves: just after a hold, the ReplicaSet's status still claims that all is well.

use jiff::SignedDuration;

use crate::Successor;
use crate::memory::Request;
use crate::snapshot::{Deployment, Pod};
use crate::view::View;

#[derive(Debug, Default)]
pub struct Tally<'a> {
    /// Ready and not leaving, held or not.
    pub ready: i32,
    /// Of those, the ones that can be relied on: past `minReadySeconds`, and healthy in their load balancers.
    pub available: i32,
    pub held: i32,
    /// Pods that its ReplicaSets have yet to create.
    pub missing: i32,
    /// A ReplicaSet is about to delete a pod of its own accord, without asking any budget.
    pub shedding: bool,
    pub unschedulable: bool,
    /// Pods that were handed back after a failure.
    pub set_back: Vec<&'a Pod>,
    /// Successors, by UID, that only a load balancer's word is missing for.
    pub unconfirmed: Vec<(String, Successor)>,
}

impl<'a> Tally<'a> {
    pub fn of(view: &View<'a>, deployment: &Deployment, target_health: SignedDuration) -> Self {
        let mut tally = Self::default();
        let sets = view.replica_sets_of(deployment);
        let owners = sets.iter().map(|set| &set.uid).chain([&deployment.uid]);
        let members = owners.flat_map(|uid| view.pods_of(uid)).copied();
        let (members, leaving): (Vec<&Pod>, Vec<&Pod>) = members.partition(|pod| view.is_active(pod));
        let (held, owned): (Vec<&Pod>, Vec<&Pod>) =
            members.into_iter().partition(|pod| match view.memory.pending(pod) {
                Some(Request::Hold) => true,
                Some(Request::HandBack) => false,
                _ => pod.held,
            });

        for set in sets {
            let has = owned.iter().filter(|pod| view.replica_set(pod).is_some_and(|it| it.uid == set.uid)).count();
            let short = set.replicas - i32::try_from(has).unwrap_or(i32::MAX);
            tally.missing += short.max(0);
            tally.shedding |= short < 0;
        }
        // An eviction that is under way may yet be refused, so its pod keeps its place in the surge.
        tally.held += leaving.iter().map(|pod| i32::from(pod.held && !view.is_stopping(pod))).sum::<i32>();
        for pod in &held {
            tally.held += 1;
            tally.ready += i32::from(pod.is_ready());
        }
        tally.available = tally.ready;

        let predecessor_ip = held.iter().filter_map(|pod| pod.ip.as_ref()).min();
        for pod in owned {
            tally.unschedulable |= pod.unschedulable;
            tally.set_back.extend(pod.setback.map(|_| pod));
            let Some(since) = pod.ready_since else { continue };
            tally.ready += 1;
            // A node's clock may run ahead of ours, which must not delay a Deployment that asks for no wait.
            if !deployment.min_ready.is_zero() && !view.clock.elapsed(since, deployment.min_ready) {
                continue;
            }
            let trusted =
                || view.memory.healthy.get(&pod.uid) == Some(&true) || view.clock.elapsed(since, target_health);
            match pod.ip.as_ref().zip(predecessor_ip).filter(|_| !trusted()) {
                Some((ip, predecessor_ip)) => {
                    let successor = Successor { ip: ip.clone(), predecessor_ip: predecessor_ip.clone() };
                    tally.unconfirmed.push((pod.uid.clone(), successor));
                }
                None => tally.available += 1,
            }
        }
        tally
    }
}
