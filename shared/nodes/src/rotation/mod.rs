//! Replacing nodes: observe a [`Scene`], [`plan`] from it, then act.

mod control_plane;
mod due;
mod observe;
mod plan;
mod planner;
mod scene;
mod survey;
mod windows;

pub use control_plane::ControlPlane;
pub use observe::Observation;
pub use plan::{Pace, Plan, Resize, Wait};
pub use planner::plan;
pub use scene::{Fleet, Group, Hold, Machine, NodeState, Scene, Unready};
