//! Empties Kubernetes nodes, starting each pod's successor first.
//!
//! [`Drain::run`] carries out every [`Order`] of one cluster. It keeps a [`Snapshot`] current by watches, decides
//! from it with a pure planner, and acts. All that a later run needs is on the pods and nodes themselves, so a run
//! may stop or die at any point. [`forecast`] and [`blockers`] tell what a drain would meet, and [`marks`] changes
//! Nodes outside a drain.
//!
//! Build the [`kube::Client`] with `Config::default_retry` off. With it on, the client retries an eviction that a
//! budget refused until the request times out.

mod act;
mod clock;
mod eligibility;
mod events;
mod forecast;
mod hold;
pub mod marks;
mod memory;
pub mod names;
mod order;
mod plan;
mod reasons;
mod recorder;
mod report;
mod run;
mod snapshot;
mod traffic;
mod view;

pub use forecast::{Blocker, Fate, Forecast, blockers, forecast};
pub use order::{NodeId, NodeRef, Order, Patience, Policy};
pub use reasons::{Departure, Ineligible, Stay, Wait};
pub use report::{NodeReport, NodeState, PodReport, PodState, Progress, Report};
pub use run::Drain;
pub use snapshot::Snapshot;
pub use traffic::{NoTraffic, Successor, Traffic, TrafficError};

/// The ClusterRole rules that this crate needs, as a YAML list of `PolicyRule`s.
pub const RBAC_RULES: &str = include_str!("../rbac.yaml");

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the cluster's {kind}: {message}")]
    Read { kind: String, message: String },
    #[error("cannot change node `{node}`: {message}")]
    Mark { node: String, message: String },
}

/// An API error as one line that is safe to print: webhooks and proxies choose their own words.
fn describe(error: &kube::Error) -> String {
    let text = match error {
        kube::Error::Api(status) => status.message.clone(),
        other => {
            let causes = std::iter::successors(Some(other as &dyn std::error::Error), |error| error.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        }
    };
    text.chars().map(|it| if it.is_control() { ' ' } else { it }).take(400).collect()
}
