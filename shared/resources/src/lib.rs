//! AWS resource kinds, their graph and the planner.
//!
//! [`World::observe`] reads, [`plan`] decides without I/O, and [`Step::perform`] starts one operation.

// The SDK's futures nest deeply.
#![recursion_limit = "256"]

mod blueprint;
mod boot;
mod brought;
mod facts;
mod field;
#[cfg(test)]
mod fixtures;
mod foreign;
mod image;
mod import;
mod kind;
pub mod kinds;
mod owner;
mod plan;
mod planner;
mod policy;
mod preflight;
mod presets;
mod scope;
pub mod workloads;
mod world;

pub use blueprint::{Inputs, Surge, plan};
pub use field::{Change, Effect};
pub use import::{Imported, import};
pub use kind::{Kind, Live, Phase};
pub use owner::Owner;
pub use plan::{Action, Gate, Plan, Step};
pub use preflight::{misaddressed, preflight};
pub use scope::Scope;
pub use world::World;
