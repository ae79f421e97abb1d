//! A fleet's sizes. The desired size is only ever raised here, and never from a remembered value.

use drover_spec::NodeGroup;

use super::Existing;
use crate::{kinds::autoscaling::Sizes, planner::Planner};

#[derive(Clone, Copy)]
pub enum Duty<'a> {
    /// New nodes come from it. It is `shared` while the group has other fleets too.
    Serving { group: &'a NodeGroup, shared: bool },
    /// It is being emptied.
    Retiring { group: &'a str },
}

pub fn sizes(planner: &Planner, duty: Duty, live: Option<Sizes>) -> Sizes {
    let Duty::Serving { group, shared } = duty else { return Sizes { min: 0, ..live.unwrap_or_default() } };
    let surge = planner.inputs.surges.get(&group.name).copied().unwrap_or_default();
    // A successor starts empty and is filled by rotation, so the group's floor is not its own yet.
    let min = if shared { 0 } else { group.min_size.into() };
    let least = match (live, shared) {
        (_, true) => 0,
        (None, false) => group.first_size().into(),
        (Some(_), false) => group.size.map_or(min, i32::from),
    };
    let desired = live.map_or(0, |live| live.desired).max(least);
    Sizes { min, max: i32::from(group.max_size).max(surge.ceiling.unwrap_or(0)).max(desired), desired }
}

/// How many nodes the group has above what the spec allows.
pub fn excess(planner: &Planner, group: &NodeGroup, fleets: &[Existing]) -> usize {
    let surge = planner.inputs.surges.get(&group.name).map_or(0, |surge| surge.nodes);
    let size: i32 = fleets.iter().map(|fleet| fleet.sizes().desired).sum();
    usize::try_from(size - surge - i32::from(group.size.unwrap_or(group.max_size))).unwrap_or(0)
}
