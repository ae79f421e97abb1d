//! Replacing nodes: observe a [`Scene`], [`plan`] from it, then act.

mod due;
mod observe;
mod plan;
mod planner;
mod scene;
mod survey;
mod windows;

pub use observe::Observation;
pub use plan::{Pace, Plan, Resize, Wait};
pub use planner::plan;
pub use scene::{Fleet, Group, Hold, Machine, NodeState, Scene, Unready};
