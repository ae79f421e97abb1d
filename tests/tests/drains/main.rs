//! The drain against a real control plane, with only the rights in its own RBAC rules.

mod command;
mod deadlines;
mod eviction;
mod guards;
mod handover;
mod nodes;
mod resuming;
mod route;
mod scene;
mod setbacks;
