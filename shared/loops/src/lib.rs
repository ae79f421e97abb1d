//! What each Lambda function does, and the skeleton that the loops share.

// The SDK's futures nest deeply.
#![recursion_limit = "256"]

mod context;
pub mod drain;
pub mod intake;
pub mod lambda;
mod metrics;
pub mod notice;
mod outcomes;
pub mod reconcile;
pub mod render;
pub mod review;
pub mod rotate;
mod skeleton;

pub use context::Context;
pub use metrics::Metric;
pub use outcomes::Outcome;
pub use skeleton::{Loop, Next, Pass, Turn};
