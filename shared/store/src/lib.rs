//! What Drover keeps in S3: typed documents, and the leases that give each one writer.

mod documents;
mod inventory;
mod lease;
mod record;
mod request;

pub use documents::{Document, Entry, Store, Stored, Tag};
pub use inventory::*;
pub use lease::Lease;
pub use record::*;
pub use request::*;
