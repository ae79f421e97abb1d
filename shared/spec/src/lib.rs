//! The cluster spec: types, parsing and validation, without I/O.
//!
//! Doc comments on the spec's types become the JSON Schema and the reference manual, so they speak to users.
//! Defaults belong to the `apiVersion`: changing one would change running clusters.

mod access;
mod addons;
mod cluster;
mod control_plane;
mod existing;
mod forms;
mod kubernetes;
mod lifecycle;
mod machine;
mod network;
mod node_group;
mod object_id;
mod problem;
mod read;
mod references;
mod rules;
mod schema;
mod self_hosted;
mod values;

pub use access::*;
pub use addons::*;
pub use cluster::*;
pub use control_plane::*;
pub use existing::Match;
pub use kubernetes::*;
pub use lifecycle::*;
pub use machine::*;
pub use network::*;
pub use node_group::*;
pub use object_id::ObjectId;
pub use problem::{Position, Problem};
pub use read::{MAX_BYTES, Parsed, parse, read_yaml};
pub use references::fill_references;
pub use schema::editor_schema;
pub use self_hosted::*;
pub use values::*;

/// Declares a mapping of the spec: camel-case keys, no unknown ones, and a schema.
macro_rules! section {
    ($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $(#[$meta])*
        pub struct $name { $($fields)* }
    };
}

/// Declares a choice among fixed words.
macro_rules! choice {
    ($(#[$meta:meta])* pub enum $name:ident { $($variants:tt)* }) => {
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
        )]
        $(#[$meta])*
        pub enum $name { $($variants)* }

        /// The word as a spec spells it.
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    };
}

/// Reads and writes a type as the text of its `FromStr` and `Display`.
macro_rules! as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string" })
            }
        }
    };
}

pub(crate) use {as_text, choice, section};

fn yes() -> bool {
    true
}
