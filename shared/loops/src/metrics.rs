//! The metrics behind the stack's alarms, in CloudWatch's embedded format.

use drover_cloud::Error;
use jiff::Timestamp;
use serde_json::json;

use crate::Context;

/// The alarms and the dashboard in template.yaml name these.
#[derive(Clone, Copy, Debug)]
pub enum Metric {
    Blocked,
    DrainedNodes,
    MissedDeadlines,
    OverdueNodes,
    /// Passes that failed because Kubernetes did not answer them, or did not let them in.
    Unreachable,
    /// Passes that ended with AWS still at work.
    WaitingOnAws,
}

impl Context {
    /// Publishes a count. Zero is left out: the alarms take silence for health, and a silent metric costs nothing.
    pub fn count(&self, metric: Metric, cluster: &str, count: usize) {
        if count == 0 {
            return;
        }
        let name = format!("{metric:?}");
        let declared =
            json!({ "Namespace": "Drover", "Dimensions": [["Stack"]], "Metrics": [{ "Name": name, "Unit": "Count" }] });
        let header = json!({ "Timestamp": Timestamp::now().as_millisecond(), "CloudWatchMetrics": [declared] });
        println!("{}", json!({ "_aws": header, "Stack": self.stack.name, "cluster": cluster, name: count }));
    }

    /// Logs a failed pass, and counts it if the cluster's API is the cause.
    pub fn note_failure(&self, cluster: &str, error: &Error) {
        tracing::error!(%error, "the pass failed");
        self.count(Metric::Unreachable, cluster, usize::from(error.is_api_out_of_reach()));
    }
}
