//! What Drover keeps inside a cluster: reading objects, ordering charts, and applying both.

mod api;
mod apply;
mod charts;
mod object;
mod outputs;
mod receipt;
mod sources;

pub(crate) use api::{Api, fields_of};
pub(crate) use apply::Applier;
pub use charts::{Order, Outcome, Outcomes, Rendered};
pub use object::{Object, parse_yaml};
pub(crate) use object::{ROLE_ANNOTATION, Roles, content_digest, is_kept};
pub use outputs::Outputs;
pub use receipt::Receipt;
pub use sources::Sources;
