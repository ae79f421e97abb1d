//! Turns the body of a queue message into notices, whichever way AWS wrapped it.

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hooks::Transition;

pub(crate) const SPOT_WARNING: SignedDuration = SignedDuration::from_secs(120);
const CAPACITY_BLOCK_WARNING: SignedDuration = SignedDuration::from_mins(10);

/// Something that AWS says about a machine.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Notice {
    pub subject: Subject,
    /// When AWS said it, which can be long before it arrives.
    pub at: Timestamp,
    pub signal: Signal,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Subject {
    Instance(String),
    /// Every instance that runs in this capacity reservation.
    Reservation(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Signal {
    /// AWS takes the machine at `deadline`, whatever runs on it.
    Interruption { deadline: Timestamp },
    /// The machine is likelier than usual to be interrupted.
    RebalanceAdvice,
    /// The machine is stopping or gone. It may be running again by now.
    Shutdown,
    /// One of our lifecycle hooks holds the machine.
    Hook { transition: Transition, fleet: String },
    /// Maintenance is scheduled or, without `starts`, called off.
    Maintenance { event: String, starts: Option<Timestamp> },
}

/// The notices in a message: none for a message that asks nothing of Drover.
///
/// # Errors
/// The body is not JSON, or is an event of a known type that lacks a field. Reading it again cannot help.
pub fn parse(body: &str) -> serde_json::Result<Vec<Notice>> {
    let message: Value = serde_json::from_str(body)?;
    if message["Type"] == "Notification" {
        parse(&String::deserialize(&message["Message"])?)
    } else if message["detail-type"].is_string() {
        Envelope::deserialize(message)?.notices()
    } else if message["LifecycleActionToken"].is_string() {
        let at = Timestamp::deserialize(&message["Time"])?;
        Ok(LifecycleAction::deserialize(message)?.notice(at).into_iter().collect())
    } else {
        Ok(Vec::new())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Envelope {
    source: String,
    detail_type: String,
    time: Timestamp,
    region: String,
    detail: Value,
}

impl Envelope {
    fn notices(self) -> serde_json::Result<Vec<Notice>> {
        let Self { source, detail_type, time: at, region, detail } = self;
        let text = |field: &'static str| detail[field].as_str().ok_or_else(|| serde::de::Error::missing_field(field));
        let instance =
            |signal| Ok(vec![Notice { subject: Subject::Instance(text("instance-id")?.into()), at, signal }]);
        let after = |warning| at.checked_add(warning).map_err(<serde_json::Error as serde::de::Error>::custom);

        match (source.as_str(), detail_type.as_str()) {
            ("aws.ec2", "EC2 Spot Instance Interruption Warning") => {
                let hibernates = text("instance-action")? == "hibernate";
                instance(Signal::Interruption { deadline: if hibernates { at } else { after(SPOT_WARNING)? } })
            }
            ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning") => instance(Signal::Interruption {
                deadline: Timestamp::deserialize(&detail["instance-termination-time"])?,
            }),
            ("aws.ec2", "Capacity Block Expiration Warning") => Ok(vec![Notice {
                subject: Subject::Reservation(text("capacity-reservation-id")?.into()),
                at,
                signal: Signal::Interruption { deadline: after(CAPACITY_BLOCK_WARNING)? },
            }]),
            ("aws.ec2", "EC2 Instance Rebalance Recommendation") => instance(Signal::RebalanceAdvice),
            ("aws.ec2", "EC2 Instance State-change Notification") => match text("state")? {
                "stopping" | "stopped" | "shutting-down" | "terminated" => instance(Signal::Shutdown),
                _ => Ok(Vec::new()),
            },
            ("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action" | "EC2 Instance-launch Lifecycle Action") => {
                Ok(LifecycleAction::deserialize(detail)?.notice(at).into_iter().collect())
            }
            ("aws.health", "AWS Health Event")
                if detail["service"] == "EC2"
                    && detail["eventTypeCategory"] == "scheduledChange"
                    && detail["eventRegion"].as_str().is_none_or(|affected| affected == region) =>
            {
                Ok(ScheduledChange::deserialize(detail)?.notices(at))
            }
            _ => Ok(Vec::new()),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LifecycleAction {
    auto_scaling_group_name: String,
    lifecycle_hook_name: String,
    #[serde(rename = "EC2InstanceId")]
    instance_id: String,
    destination: Option<String>,
}

impl LifecycleAction {
    /// Other hooks, such as those of EKS, are for their owners to complete.
    fn notice(self, at: Timestamp) -> Option<Notice> {
        let transition = match Transition::of_hook(&self.lifecycle_hook_name)? {
            Transition::Launch if self.destination.as_deref() == Some("WarmPool") => Transition::Warm,
            transition => transition,
        };
        let signal = Signal::Hook { transition, fleet: self.auto_scaling_group_name };
        Some(Notice { subject: Subject::Instance(self.instance_id), at, signal })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScheduledChange {
    event_arn: String,
    status_code: Option<String>,
    start_time: HealthTime,
    last_updated_time: Option<HealthTime>,
    #[serde(default)]
    affected_entities: Vec<Entity>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entity {
    entity_value: String,
    status: Option<String>,
}

impl ScheduledChange {
    fn notices(self, sent: Timestamp) -> Vec<Notice> {
        let at = self.last_updated_time.map_or(sent, |time| time.0);
        let closed = self.status_code.as_deref() == Some("closed");
        let notice = |entity: &Entity| {
            // An entity is an instance's ID, its ARN, or some other resource.
            let instance = entity.entity_value.rsplit(":instance/").next().filter(|id| id.starts_with("i-"))?;
            let stands = !closed && entity.status.as_deref() != Some("RESOLVED");
            let signal =
                Signal::Maintenance { event: self.event_arn.clone(), starts: stands.then_some(self.start_time.0) };
            Some(Notice { subject: Subject::Instance(instance.into()), at, signal })
        };
        self.affected_entities.iter().filter_map(notice).collect()
    }
}

/// A time such as `Fri, 3 Jun 2022 05:01:10 GMT`. The weekday is ignored: AWS's own samples get it wrong.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct HealthTime(Timestamp);

impl TryFrom<String> for HealthTime {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split_once(", ") {
            Some((_weekday, rest)) => TimeZone::UTC.to_timestamp(DateTime::strptime("%d %b %Y %H:%M:%S GMT", rest)?),
            None => text.parse(),
        }
        .map(Self)
    }
}
