//! What `drover status` prints of nodes and drains.

use std::collections::BTreeMap;

use drover_cloud::{Aws, Result, ResultExt};
use drover_drain::NodeReport;
use drover_store::{Document, Store};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::rotation::{Group, Machine, Observation, Plan, Wait};

const KEEP_REPORTS_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
const MOST_FINISHED_REPORTS: usize = 200;

/// The nodes as the last pass of `rotate` left them. It holds no ages, so that an idle cluster's stays the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roster {
    /// Why the last pass could not do what it planned.
    pub failure: Option<String>,
    pub groups: BTreeMap<String, GroupStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupStatus {
    /// The size that the group ends at.
    pub size: i32,
    /// Why replacements are not arriving.
    pub stall: Option<String>,
    /// The oldest image in use.
    pub image: Option<Image>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub id: String,
    /// Unknown once the image is deregistered.
    pub created: Option<Timestamp>,
    /// The newest image of its kind, if that is another.
    pub newer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub instance: String,
    pub node: Option<String>,
    pub fleet: String,
    pub zone: String,
    pub launched: Timestamp,
    /// When it reaches `maxLifetime`.
    pub expires: Option<Timestamp>,
    pub phase: Phase,
    /// Why it should go.
    pub causes: Vec<String>,
    /// Why its drain has not begun.
    pub wait: Option<Wait>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Joining,
    Ready,
    NotReady,
    Draining,
    Terminating,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(match self {
            Self::Joining => "joining",
            Self::Ready => "ready",
            Self::NotReady => "not ready",
            Self::Draining => "draining",
            Self::Terminating => "terminating",
        })
    }
}

impl Document for Roster {
    const FORMAT: u32 = 1;
}

impl Roster {
    pub fn key(cluster: &str) -> String {
        Store::key(cluster, "roster.json")
    }

    pub async fn load(store: &Store, cluster: &str) -> Result<Self> {
        Ok(store.get(&Self::key(cluster)).await?.unwrap_or_default())
    }

    pub fn new(groups: &[Group], plans: &[Plan]) -> Self {
        let status = |(group, plan): (&Group, &Plan)| {
            let mut nodes: Vec<_> =
                group.machines.iter().map(|machine| NodeStatus::new(group, plan, machine)).collect();
            nodes.sort_by(|a, b| (a.launched, &a.instance).cmp(&(b.launched, &b.instance)));
            (group.name.clone(), GroupStatus { size: group.target(), stall: plan.stall.clone(), image: None, nodes })
        };
        Self { failure: None, groups: groups.iter().zip(plans).map(status).collect() }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeStatus> {
        self.groups.values().flat_map(|group| &group.nodes)
    }

    /// Whether rotation has nothing to do, or to wait for.
    pub fn is_settled(&self) -> bool {
        self.nodes().all(|node| node.wait.is_none() && node.phase != Phase::Draining)
    }

    /// Each thing that holds rotation up and may need a person, as a sentence.
    pub fn blockers(&self) -> Vec<String> {
        let stalls =
            self.groups.iter().filter_map(|(name, it)| Some(format!("group `{name}`: {}", it.stall.as_ref()?)));
        let blocked = self.nodes().filter_map(|node| match &node.wait {
            Some(Wait::Blocked(why)) => Some(format!("node `{}`: {why}", node.node.as_ref().unwrap_or(&node.instance))),
            _ => None,
        });
        self.failure.iter().cloned().chain(stalls).chain(blocked).collect()
    }

    pub fn overdue(&self, now: Timestamp) -> impl Iterator<Item = &NodeStatus> {
        self.nodes().filter(move |node| node.phase != Phase::Terminating && node.expires.is_some_and(|at| at < now))
    }

    pub fn keep_images(&mut self, before: &Self) {
        for (name, group) in &mut self.groups {
            group.image = before.groups.get(name).and_then(|group| group.image.clone());
        }
    }

    pub async fn add_images(&mut self, aws: &Aws, seen: &Observation<'_>) -> Result<()> {
        for (name, group) in &mut self.groups {
            // Nodes are sorted oldest first.
            let Some(id) = group.nodes.iter().find_map(|it| seen.instances.get(&it.instance)?.image.clone()) else {
                continue;
            };
            let images = aws.ec2().describe_images().image_ids(&id).send().await;
            let images =
                images.unless(|error| error.code.as_ref().is_some_and(|code| code.starts_with("InvalidAMIID")))?;
            let created = images.and_then(|reply| reply.images().first()?.creation_date()?.parse().ok());
            let latest = match &seen.inventory.groups[name].latest_image_parameter {
                Some(parameter) => aws.ssm().get_parameter().name(parameter).send().await.found()?,
                None => None,
            };
            let newer = latest.and_then(|reply| reply.parameter?.value).filter(|latest| *latest != id);
            group.image = Some(Image { id, created, newer });
        }
        Ok(())
    }
}

impl NodeStatus {
    fn new(group: &Group, plan: &Plan, machine: &Machine) -> Self {
        let waiting = plan.waiting.get(&machine.id);
        let mut causes = machine.causes.names();
        causes.extend(waiting.map(|(reason, _)| reason.to_string()).filter(|reason| !causes.contains(reason)));
        Self {
            instance: machine.id.clone(),
            node: machine.node.as_ref().map(|node| node.name.clone()),
            fleet: machine.fleet.clone(),
            zone: machine.zone.clone(),
            launched: machine.launched,
            expires: group.max_lifetime.map(|lifetime| machine.launched + lifetime),
            phase: match &machine.node {
                _ if machine.terminating => Phase::Terminating,
                _ if machine.causes.drains() => Phase::Draining,
                None => Phase::Joining,
                Some(node) if node.unready.is_some() => Phase::NotReady,
                Some(_) => Phase::Ready,
            },
            causes,
            wait: waiting.map(|(_, wait)| wait.clone()),
        }
    }
}

/// The reports of the drains under way and of the latest that finished, newest first. Only `drain` writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drains {
    pub reports: Vec<NodeReport>,
}

impl Document for Drains {
    const FORMAT: u32 = 1;
}

impl Drains {
    pub fn key(cluster: &str) -> String {
        Store::key(cluster, "drains.json")
    }

    pub async fn load(store: &Store, cluster: &str) -> Result<Self> {
        Ok(store.get(&Self::key(cluster)).await?.unwrap_or_default())
    }

    /// Adds a run's reports. An unfinished drain that the run no longer had an order for is dropped.
    pub fn add(&mut self, reports: &[NodeReport], now: Timestamp) {
        self.reports.retain(|known| known.state.is_finished() || reports.iter().any(|it| it.node == known.node));
        for report in reports.iter().cloned() {
            match self.reports.iter_mut().find(|known| known.node == report.node) {
                Some(known) => known.merge(report),
                None => self.reports.push(report),
            }
        }
        self.reports.sort_by_key(|report| std::cmp::Reverse(report.at));
        let mut finished = 0;
        self.reports.retain(|report| {
            finished += usize::from(report.state.is_finished());
            !report.state.is_finished() || (finished <= MOST_FINISHED_REPORTS && now < report.at + KEEP_REPORTS_FOR)
        });
    }
}
