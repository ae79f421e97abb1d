//! When nodes are replaced, and how they are emptied.

use std::{collections::BTreeSet, fmt, str::FromStr};

use jiff::{SignedDuration, civil, tz};

use crate::{Duration, as_text, choice, section};

section! {
    /// Limits on replacing nodes across the cluster.
    #[derive(Default)]
    #[serde(default)]
    pub struct ClusterRotation {
        /// The most nodes of all groups that may be draining at once: a count, or a share such as `10%`.
        #[schemars(extend("type" = ["string", "integer", "null"]))]
        pub budget: Option<Budget>,
    }
}

section! {
    /// How the group's nodes are replaced.
    #[serde(default)]
    pub struct GroupRotation {
        /// The most nodes that may be draining at once, interrupted ones included: a count, or a share such as `10%`.
        #[schemars(extend("type" = ["string", "integer"]))]
        pub budget: Budget,
        /// When old and outdated nodes may be replaced. By default, at any time.
        pub windows: Vec<Window>,
        /// Keeps to `maxLifetime` whatever windows and pods say, deleting pods against their disruption budgets.
        pub force: bool,
        /// Replaces nodes whose pods use local persistent volumes, which loses the data on them.
        pub discard_local_volumes: bool,
        /// Replaces spot nodes that get rebalance advice.
        pub on_rebalance: bool,
        /// Replaces nodes that stay NotReady, or never join.
        pub repair: bool,
        /// How long a node must have been so.
        pub repair_after: Duration,
        /// How long a new instance has to turn Ready.
        pub ready_timeout: Duration,
    }
}

impl Default for GroupRotation {
    fn default() -> Self {
        Self {
            budget: Budget::Percent(10),
            windows: Vec::new(),
            force: false,
            discard_local_volumes: false,
            on_rebalance: true,
            repair: true,
            repair_after: Duration(SignedDuration::from_mins(30)),
            ready_timeout: Duration(SignedDuration::from_mins(15)),
        }
    }
}

section! {
    /// How the group's nodes are emptied.
    #[serde(default)]
    pub struct Drain {
        /// Starts the successor of a Deployment's pod before evicting it.
        pub handover: bool,
        /// How long Job pods and bare pods may run on to finish, when the machine has no deadline.
        pub job_timeout: Duration,
        /// How long a StatefulSet must have been whole before its next member moves.
        pub stateful_set_settle: Duration,
        /// How long an `asg` group holds an instance that something else terminates, at most `48h`.
        pub termination_timeout: Duration,
    }
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            handover: true,
            job_timeout: Duration(SignedDuration::from_hours(1)),
            stateful_set_settle: Duration::default(),
            termination_timeout: Duration(SignedDuration::from_hours(1)),
        }
    }
}

/// How many nodes may be disrupted at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    Count(u16),
    Percent(u8),
}

as_text!(Budget);

impl Budget {
    /// A share rounds down, but never to nothing.
    pub fn of(self, size: i32) -> i32 {
        match self {
            Self::Count(count) => count.into(),
            Self::Percent(percent) => (size * i32::from(percent) / 100).max(1),
        }
    }
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.strip_suffix('%').map(str::parse), text.parse()) {
            (Some(Ok(percent @ 1..=100)), _) => Ok(Self::Percent(percent)),
            (_, Ok(count @ 1..)) => Ok(Self::Count(count)),
            (Some(Ok(0)), _) | (_, Ok(0)) => Err("a budget of nothing replaces no node: use `drover pause`".into()),
            _ => Err(format!("`{text}` is not a count such as `2`, or a share from `1%` to `100%`")),
        }
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

section! {
    /// A stretch of the week in which drains may begin.
    pub struct Window {
        /// The days on which it opens. By default, every day.
        #[serde(default)]
        pub days: BTreeSet<Day>,
        /// When it opens, such as `22:00`.
        pub start: ClockTime,
        /// When it closes: on the next day, unless this is later than `start`.
        pub end: ClockTime,
        /// The time zone, such as `Europe/Berlin`.
        #[serde(default)]
        pub time_zone: TimeZone,
    }
}

impl Window {
    pub fn opens_on(&self, weekday: civil::Weekday) -> bool {
        self.days.is_empty() || self.days.iter().any(|day| *day as i8 == weekday.to_monday_zero_offset())
    }
}

choice! {
    /// A day of the week.
    #[serde(rename_all = "lowercase")]
    pub enum Day { Mon, Tue, Wed, Thu, Fri, Sat, Sun }
}

/// A time of day, to the minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockTime(pub civil::Time);

as_text!(ClockTime);

impl FromStr for ClockTime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        civil::Time::strptime("%H:%M", text)
            .map(Self)
            .map_err(|_| format!("`{text}` is not a time from `00:00` to `23:59`"))
    }
}

impl fmt::Display for ClockTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.strftime("%H:%M").fmt(f)
    }
}

/// A zone of the IANA database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeZone(pub tz::TimeZone);

as_text!(TimeZone);

impl Default for TimeZone {
    fn default() -> Self {
        Self(tz::TimeZone::UTC)
    }
}

impl FromStr for TimeZone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        tz::TimeZone::get(text).map(Self).map_err(|_| format!("`{text}` is not a time zone such as `Europe/Berlin`"))
    }
}

impl fmt::Display for TimeZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("UTC"))
    }
}
