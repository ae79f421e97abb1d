//! What is drained, and what Drover must achieve there.

use std::time::Duration;

use drover_tests::kubernetes::Workload;
use serde_json::{Value, json};

pub struct Scene {
    pub name: &'static str,
    pub doomed_nodes: usize,
    pub spare_nodes: usize,
    pub workloads: Vec<Workload>,
    /// Given to each workload.
    pub budget: Option<Value>,
    pub twist: Twist,
    /// How many times faster than kubectl the nodes must be empty.
    pub speed_up: Option<f64>,
    /// No replica-second may be lost. Otherwise, no more than kubectl loses.
    pub lossless: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Twist {
    None,
    /// The spare nodes join this long after the drain begins.
    LateCapacity(Duration),
    /// A `kubectl drain` of the same nodes starts at the same moment.
    SecondDrainer,
    /// The drain is killed after this long, and started again as long after that.
    Killed(Duration),
    /// This many other pods run on the spare nodes. Too many nodes for a kubectl each, so Drover runs alone.
    Bystanders(usize),
}

pub fn all() -> Vec<Scene> {
    let scene = |name, workloads| Scene {
        name,
        doomed_nodes: 1,
        spare_nodes: 2,
        workloads,
        budget: None,
        twist: Twist::None,
        speed_up: None,
        lossless: true,
    };
    let apps = |count, replicas| -> Vec<_> {
        (0..count).map(|n| Workload::deployment(&format!("app{n}"), replicas).starts_in(5.0).stops_in(1.0)).collect()
    };
    let at_most = |unavailable: u32| Some(json!({"maxUnavailable": unavailable}));
    vec![
        scene("single", vec![Workload::deployment("web", 1).starts_in(8.0).stops_in(1.0)]),
        Scene {
            budget: at_most(1),
            speed_up: Some(4.0),
            ..scene("budget", vec![Workload::deployment("web", 6).starts_in(22.0).stops_in(5.0)])
        },
        Scene { speed_up: Some(2.0), ..scene("full-node", apps(11, 10)) },
        Scene {
            budget: at_most(1),
            speed_up: Some(2.0),
            lossless: false,
            ..scene("stateful", vec![Workload::stateful_set("db", 4).starts_in(1.3).stops_in(0.5)])
        },
        Scene {
            doomed_nodes: 20,
            spare_nodes: 20,
            budget: at_most(5),
            speed_up: Some(2.0),
            ..scene("fleet", apps(10, 20))
        },
        Scene { twist: Twist::LateCapacity(Duration::from_secs(100)), lossless: false, ..scene("no-room", apps(2, 5)) },
        Scene {
            twist: Twist::SecondDrainer,
            budget: at_most(2),
            lossless: false,
            ..scene("second-drainer", apps(4, 6))
        },
        Scene {
            twist: Twist::Killed(Duration::from_secs(3)),
            budget: at_most(2),
            lossless: false,
            ..scene("killed", apps(4, 6))
        },
        Scene { doomed_nodes: 200, spare_nodes: 60, twist: Twist::Bystanders(4000), ..scene("large", apps(50, 20)) },
    ]
}
