//! A model cluster in which requests, controllers and watches advance in any order.

use jiff::{SignedDuration, Timestamp};

use crate::act::Outcome;
use crate::memory::Memory;
use crate::plan::{Action, Plan, Verb, plan};
use crate::snapshot::{Deployment, Node, Owner, OwnerKind, Pod, ReplicaSet, Snapshot};
use crate::traffic::Answers;
use crate::{NodeId, NodeRef, Order};

pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const NODES: [&str; 3] = ["a", "b", "spare"];

/// One thing that can happen next. Each number picks among the candidates.
#[derive(Debug, Clone, Copy)]
pub enum Move {
    /// Plan, and send at most this many of the actions.
    Plan(usize),
    Serve(usize),
    /// The request is refused, as by a budget that another evictor has spent.
    Refuse(usize),
    Replicate,
    TurnReady(usize),
    Reap(usize),
    Watch,
    Crash,
}

pub struct World {
    pub truth: Snapshot,
    /// What the watches have delivered so far.
    pub seen: Snapshot,
    pub orders: Vec<Order>,
    pub memory: Memory,
    pub now: Timestamp,
    in_flight: Vec<Action>,
    serial: u32,
}

impl World {
    /// Each app is its `maxSurge` and the node of each replica. Nodes `a` and `b` are ordered drained.
    pub fn new(apps: &[(i32, Vec<usize>)]) -> Self {
        let order = |name: &str| Order::new(NodeRef { name: name.into(), id: NodeId::Uid(name.into()) }, "test", START);
        let mut world = Self {
            truth: Snapshot::default(),
            seen: Snapshot::default(),
            orders: vec![order("a"), order("b")],
            memory: Memory::default(),
            now: START,
            in_flight: Vec::new(),
            serial: 0,
        };
        for name in NODES {
            world.truth.nodes.insert(name.into(), Node { uid: name.into(), ready: true, ..Node::default() });
        }
        for (index, (surge, places)) in apps.iter().enumerate() {
            let (app, set, replicas) = (format!("app{index}"), format!("set{index}"), places.len() as i32);
            let deployment =
                Deployment { uid: app.clone(), replicas, surge: *surge, observed: true, ..Deployment::default() };
            world.truth.deployments.insert(app.clone(), deployment);
            let replica_set = ReplicaSet { uid: set.clone(), owner: Some(app), replicas, ..ReplicaSet::default() };
            world.truth.replica_sets.insert(set.clone(), replica_set);
            places.iter().for_each(|place| world.add_pod(&set, NODES[*place], Some(START)));
        }
        world.seen = world.truth.clone();
        world
    }

    pub fn plan(&mut self) -> Plan<'_> {
        self.memory.observe(&self.seen, &self.orders, self.now);
        plan(&self.seen, &self.orders, &self.memory, self.now)
    }

    pub fn play(&mut self, next: Move) {
        self.now += SignedDuration::from_millis(20);
        match next {
            Move::Plan(most) => {
                let Plan { mut actions, questions, .. } = self.plan();
                self.memory.learn(Answers {
                    deregistered: questions.nodes.into_iter().map(|node| (node, true)).collect(),
                    healthy: questions.successors.into_iter().map(|(uid, _)| (uid, true)).collect(),
                });
                actions.truncate(most);
                actions.iter().for_each(|action| self.memory.begin(action));
                self.in_flight.extend(actions);
            }
            Move::Serve(pick) | Move::Refuse(pick) if !self.in_flight.is_empty() => {
                let action = self.in_flight.remove(pick % self.in_flight.len());
                let outcome = match (next, &action) {
                    (Move::Refuse(_), Action::Pod { verb: Verb::Evict { .. }, .. }) => {
                        Outcome::OverBudget(String::new())
                    }
                    _ => self.serve(&action),
                };
                self.memory.end(&action, &outcome, self.now);
            }
            Move::Serve(_) | Move::Refuse(_) => {}
            Move::Replicate => self.replicate(),
            Move::TurnReady(pick) => {
                if let Some(uid) = self.pick(pick, |pod| !pod.is_ready()) {
                    self.change(&uid).ready_since = Some(START);
                }
            }
            Move::Reap(pick) => {
                drop(self.pick(pick, |pod| pod.signalled.is_some()).map(|it| self.truth.pods.remove(&it)))
            }
            Move::Watch => self.seen = self.truth.clone(),
            Move::Crash => {
                (self.memory, self.in_flight, self.seen) = (Memory::default(), Vec::new(), self.truth.clone())
            }
        }
    }

    /// The pods of a Deployment that have not been told to stop.
    pub fn members<'a>(&'a self, deployment: &'a Deployment) -> impl Iterator<Item = &'a Pod> {
        let set = deployment.uid.replace("app", "set");
        let owned = move |pod: &&Pod| pod.owner.as_ref().is_some_and(|it| it.uid == deployment.uid || it.uid == set);
        self.truth.pods.values().filter(|pod| pod.signalled.is_none()).filter(owned)
    }

    fn serve(&mut self, action: &Action) -> Outcome {
        let now = self.now;
        let (sent, verb) = match action {
            Action::Pod { pod, verb } => (pod, verb),
            Action::Mark { node, marks, .. } => {
                let marked = marks[0] != crate::marks::Mark::Uncordon;
                let node = self.truth.nodes.get_mut(&node.name).unwrap();
                (node.cordoned, node.excluded, node.marked_by_us) = (marked, marked, marked);
                node.version.push('+');
                return Outcome::Done;
            }
        };
        let removes = matches!(verb, Verb::Evict { .. } | Verb::Delete { .. });
        if self.truth.pods.get(&sent.uid).is_none_or(|pod| !removes && pod.version != sent.version) {
            return Outcome::Outdated;
        }
        let pod = self.change(&sent.uid);
        match verb {
            Verb::Hold { deployment, hold } => {
                pod.owner = Some(Owner { kind: OwnerKind::Deployment, uid: deployment.uid.clone() });
                (pod.held, pod.hold) = (true, Some(Box::new(hold.clone())));
            }
            Verb::Renew(hold) => pod.hold = Some(Box::new(hold.clone())),
            Verb::HandBack(setback) => {
                pod.owner =
                    pod.hold.take().map(|hold| Owner { kind: OwnerKind::ReplicaSet, uid: hold.replica_set.uid });
                (pod.held, pod.setback) = (false, *setback);
            }
            Verb::Evict { .. } | Verb::Delete { .. } => pod.signalled = Some(now),
        }
        Outcome::Done
    }

    /// Like the real controller, it sheds unready pods first.
    fn replicate(&mut self) {
        let mut sets: Vec<_> = self.truth.replica_sets.values().cloned().collect();
        sets.sort_by_key(|set| set.uid.clone());
        for set in sets {
            let owned = |pod: &&Pod| pod.signalled.is_none() && pod.owner.as_ref().is_some_and(|it| it.uid == set.uid);
            let mut pods: Vec<_> =
                self.truth.pods.values().filter(owned).map(|it| (it.is_ready(), it.uid.clone())).collect();
            pods.sort();
            if pods.len() < set.replicas as usize {
                let open = NODES.into_iter().find(|name| !self.truth.nodes[*name].cordoned).unwrap();
                self.add_pod(&set.uid, open, None);
            } else if pods.len() > set.replicas as usize {
                self.change(&pods[0].1).signalled = Some(START);
            }
        }
    }

    fn add_pod(&mut self, set: &str, node: &str, ready_since: Option<Timestamp>) {
        self.serial += 1;
        let uid = format!("pod{:03}", self.serial);
        let pod = Pod {
            uid: uid.clone(),
            name: uid.clone(),
            ip: Some(uid.clone()),
            node: Some(node.into()),
            owner: Some(Owner { kind: OwnerKind::ReplicaSet, uid: set.into() }),
            grace: SignedDuration::from_secs(30),
            ready_since,
            ..Pod::default()
        };
        self.truth.pods.insert(uid, pod);
    }

    fn change(&mut self, uid: &str) -> &mut Pod {
        let pod = self.truth.pods.get_mut(uid).unwrap();
        pod.version.push('+');
        pod
    }

    fn pick(&self, pick: usize, wanted: impl Fn(&Pod) -> bool) -> Option<String> {
        let mut uids: Vec<_> = self.truth.pods.values().filter(|pod| wanted(pod)).map(|pod| &pod.uid).collect();
        uids.sort();
        uids.get(pick % uids.len().max(1)).map(ToString::to_string)
    }
}
