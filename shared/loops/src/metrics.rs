//! The metrics behind the stack's alarms, in CloudWatch's embedded format.

use jiff::Timestamp;
use serde_json::json;

use crate::Context;

/// The alarms in template.yaml name these.
#[derive(Clone, Copy, Debug)]
pub enum Metric {
    Blocked,
    MissedDeadlines,
    OverdueNodes,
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
}
