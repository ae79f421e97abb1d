//! Scenarios on the deployed stack. They take turns in a few sandboxes, each with a cluster name of its own.

mod adoption;
mod by_hand;
mod day_two;
mod demo;
mod emulator;
mod nodes;
mod provisioning;
mod rights;
mod self_hosted;
mod terminal;
mod uploads;
mod workloads;
