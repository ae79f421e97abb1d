//! One file for each kind of resource, and one for what the kinds of each service share.

pub(crate) mod autoscaling;
pub(crate) mod ec2;
pub(crate) mod eks;
pub(crate) mod elb;
pub(crate) mod iam;

mod access_entry;
mod account_map;
mod addon;
mod api_balancer;
mod api_name;
mod api_targets;
mod authentication;
mod balancer;
mod bundle;
mod cluster;
mod cluster_group_tags;
mod disruption_budget;
mod elastic_address;
mod exposure;
mod function_rights;
mod group_tags;
mod hooks;
mod instance_profile;
mod internet_gateway;
mod key;
mod launch_template;
mod log_group;
mod managed_group;
mod nat_gateway;
mod oidc_provider;
mod pod_identity;
mod role;
mod role_annotation;
mod route_table;
mod s3_endpoint;
mod scaling_group;
mod security_group;
mod stray_interface;
mod subnet;
mod subnet_tags;
mod vpc;

pub use access_entry::*;
pub use account_map::*;
pub use addon::*;
pub use api_balancer::*;
pub use api_name::*;
pub use api_targets::*;
pub use authentication::*;
pub use balancer::*;
pub use bundle::*;
pub use cluster::*;
pub use cluster_group_tags::*;
pub use disruption_budget::*;
pub use elastic_address::*;
pub use exposure::*;
pub use function_rights::*;
pub use group_tags::*;
pub use hooks::*;
pub use instance_profile::*;
pub use internet_gateway::*;
pub use key::*;
pub use launch_template::*;
pub use log_group::*;
pub use managed_group::*;
pub use nat_gateway::*;
pub use oidc_provider::*;
pub use pod_identity::*;
pub use role::*;
pub use role_annotation::*;
pub use route_table::*;
pub use s3_endpoint::*;
pub use scaling_group::*;
pub use security_group::*;
pub use stray_interface::*;
pub use subnet::*;
pub use subnet_tags::*;
pub use vpc::*;

/// The items as the SDK's `set_` methods take them. AWS often refuses an empty list where it takes none.
fn listed<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}
