//! AWS clients, error classes and the way into a cluster.

mod clients;
mod error;
mod kubernetes;
mod stack;

pub use clients::Aws;
pub use error::{Class, Error, Result, ResultExt};
pub use kubernetes::ApiServer;
pub use stack::{CLUSTER_TAG, CONTROL_PLANE_TAG, FunctionRoles, GROUP_TAG, STACK_TAG, Stack};

/// Converts a time from the SDK.
pub fn timestamp(time: &aws_smithy_types::DateTime) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(time.as_nanos()).unwrap_or(jiff::Timestamp::MAX)
}
