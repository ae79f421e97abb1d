//! What the planner decides, and why it decides no more.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Hold;
use crate::{Eviction, Reason};

/// The plan for one node group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Instances whose drain is called off.
    pub withdraw: Vec<String>,
    /// Instances to drain, or whose drain gets a deadline.
    pub mark: Vec<(String, Eviction)>,
    /// Changes of capacity, in order. Each counts on those before it.
    pub resize: Vec<Resize>,
    /// Why each machine that should go has not gone, by instance.
    pub waiting: BTreeMap<String, (Reason, Wait)>,
    /// Why replacements are not arriving.
    pub stall: Option<String>,
    /// No replacement has turned Ready in time, although the latest attempt may yet.
    pub struggles: bool,
    /// Until when rebalance advice is ignored. It must be kept for the next pass.
    pub damped_until: Option<Timestamp>,
    pub pace: Pace,
    /// Nothing is owed or under way, so the round is over.
    pub settled: bool,
}

impl Plan {
    pub fn acts(&self) -> bool {
        !(self.withdraw.is_empty() && self.mark.is_empty() && self.resize.is_empty())
    }
}

/// `repaid` is how much of a decrease comes off the surge. The rest is a size above the spec's maximum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resize {
    Raise {
        fleet: String,
        by: i32,
    },
    Terminate {
        fleet: String,
        instance: String,
        repaid: i32,
    },
    /// Gives up units that AWS cannot fill.
    Lower {
        fleet: String,
        by: i32,
        repaid: i32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Wait {
    Held(Hold),
    Window(Timestamp),
    Replacement,
    Budget,
    /// A member of a control plane on EC2 is coming or going.
    ControlPlane,
    Blocked(String),
}

/// How soon another pass can find something to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    /// Not before the schedule or an event.
    #[default]
    Idle,
    /// A drain or AWS is at work, and is slow or says when it is done.
    Watching,
    /// A replacement can turn Ready at any moment.
    Moving,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Held(Hold::Paused) => f.write_str("paused"),
            Self::Held(Hold::Cancelled) => f.write_str("cancelled"),
            Self::Held(Hold::Updating) => f.write_str("waits for an update to end"),
            Self::Window(opens) => write!(f, "waits for the window at {opens}"),
            Self::Replacement => f.write_str("waits for a replacement"),
            Self::Budget => f.write_str("waits for the budget"),
            Self::ControlPlane => f.write_str("waits for the control plane"),
            Self::Blocked(why) => write!(f, "blocked: {why}"),
        }
    }
}
