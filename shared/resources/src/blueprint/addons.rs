//! Add-ons, their roles, and which version each should have.

use drover_spec::{Preset, VPC_CNI};

use super::access::want_account_role;
use crate::{
    Gate,
    facts::{AddonVersions, numbers},
    kinds::Addon,
    planner::{Planner, Ref, Want},
};

pub struct Addons {
    /// Those without which no node turns Ready.
    pub before_nodes: Vec<Ref>,
    /// Whether all of them have caught up with the control plane's version.
    pub are_level: bool,
}

pub fn want(planner: &mut Planner, provider: Option<&Ref>) -> Addons {
    let (spec, version) = (planner.inputs.spec, planner.version());
    let mut addons = Addons { before_nodes: Vec::new(), are_level: true };
    for addon in spec.all_addons() {
        let name = addon.name.as_str();
        let role = addon.service_account_role_arn.clone().or_else(|| {
            let account = ("kube-system", addon.service_account()?);
            let preset = if name == VPC_CNI { Preset::VpcCni } else { Preset::EbsCsi };
            Some(want_account_role(planner, &format!("addon-{name}"), account, provider, &addon.iam, [preset]))
        });
        let mut configuration = addon.configuration_values.clone().unwrap_or_default();
        if name == VPC_CNI && spec.node_groups.iter().any(|group| group.ami_family.is_windows()) {
            configuration.insert("enableWindowsIpam".into(), "true".into());
        }

        let live = planner.world.find::<Addon>(name).map(|live| &live.state);
        let chosen_for =
            planner.inputs.memory.addons_chosen_for.get(name).copied().filter(|_| live.is_some()).unwrap_or(version);
        let offered = planner.world.facts.addons.get(name).cloned().unwrap_or_default();
        // A pin is meant for the spec's Kubernetes version, so the steps on the way there take defaults.
        let pin = addon.version.as_deref().filter(|_| !planner.is_behind());
        let (wanted, gate) = match choose(pin, live.map(|live| live.version.as_str()), chosen_for == version, &offered)
        {
            Some(goal) => match live.filter(|_| name == VPC_CNI) {
                Some(live) => (next_minor(&live.version, goal, &offered), Gate::Open),
                None => (goal, Gate::Open),
            },
            None => (String::new(), Gate::Blocked(format!("EKS offers no version of it for Kubernetes {version}"))),
        };
        // EKS cannot take a role away from an add-on.
        let role = role.or_else(|| live?.role.clone());
        let state = Addon { version: wanted, configuration, role, conflicts: addon.resolve_conflicts };
        let reference = planner.want(Want::new(name, state).gate(gate));

        let moving = chosen_for != version && !reference.settled;
        planner.plan.addons_chosen_for.insert(name.into(), if moving { chosen_for } else { version });
        planner.plan.upgrading |= moving;
        addons.are_level &= !moving;
        if [VPC_CNI, "kube-proxy"].contains(&name) {
            addons.before_nodes.push(reference);
        }
    }
    addons
}

/// An unpinned add-on keeps its version until an upgrade, and then never moves backwards to meet the default.
fn choose(pin: Option<&str>, live: Option<&str>, is_current: bool, offered: &AddonVersions) -> Option<String> {
    let chosen = match (pin, live) {
        (Some("latest"), _) => offered.all.first().map(String::as_str),
        (Some(pin), _) => Some(pin),
        (None, Some(live)) if is_current => Some(live),
        (None, live) => {
            let still_offered = live.filter(|live| offered.all.iter().any(|version| version == live));
            let default = offered.default.as_ref().or(offered.all.first()).map(String::as_str);
            default.into_iter().chain(still_offered).max_by_key(|version| numbers(version))
        }
    };
    chosen.map(String::from)
}

/// The next version on the way to `goal`, for the CNI, which AWS supports moving only one minor version at a time.
fn next_minor(live: &str, goal: String, offered: &AddonVersions) -> String {
    let minor = |version: &str| numbers(version).into_iter().take(2).collect::<Vec<_>>();
    let (from, to) = (minor(live), minor(&goal));
    let between = offered.all.iter().filter(|version| {
        let this = minor(version);
        (from < this && this < to) || (to < this && this < from)
    });
    // Of equals, the first is taken, and they are listed newest first.
    let nearest = between.min_by_key(|version| minor(version).last().zip(from.last()).map(|(a, b)| a.abs_diff(*b)));
    nearest.cloned().unwrap_or(goal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cni_moves_one_minor_version_at_a_time() {
        let all = ["v1.21.1", "v1.21.0", "v1.20.5", "v1.20.4", "v1.19.6", "v1.19.2", "v1.18.1"].map(String::from);
        let offered = AddonVersions { all: all.into(), default: None };
        let next = |live, goal: &str| next_minor(live, goal.into(), &offered);

        assert_eq!(next("v1.18.1", "v1.21.0"), "v1.19.6");
        assert_eq!(next("v1.19.6", "v1.21.0"), "v1.20.5");
        assert_eq!(next("v1.20.5", "v1.21.0"), "v1.21.0");
        assert_eq!(next("v1.21.0", "v1.21.0"), "v1.21.0");
        assert_eq!(next("v1.21.1", "v1.19.2"), "v1.20.5");
    }
}
