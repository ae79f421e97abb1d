//! End-to-end scenarios, benchmarks and the sandbox.

pub mod kubernetes;
pub mod sandbox;
