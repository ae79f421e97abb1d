//! Destroy and release. Nothing is wanted, so every resource goes as its kind says, after those that use it.

use drover_store::End;

use crate::{
    Action, Gate, Kind, Step, World,
    kinds::{
        AccessEntry, ApiBalancer, ApiName, Balancer, Cluster, Exposure, FunctionRights, ManagedGroup, OidcProvider,
        Role, ScalingGroup,
    },
    planner::{Planner, address},
    world::{Has, Seen},
};

/// Adds the order that references alone do not give.
pub fn order(planner: &mut Planner, end: End) {
    let world = planner.world;
    if end == End::Release {
        // Without its own entry, which goes last, `reconcile` can no longer look.
        let entry = world.find::<AccessEntry>("drover-reconcile");
        if entry.is_some() && wait_to_read::<FunctionRights>(planner) {
            planner.hold::<AccessEntry>("waits for Kubernetes", |entry| entry.name == "drover-reconcile");
        }
        return;
    }

    super::vpc::order_teardown(planner);
    let has_nodes = world.ours::<ManagedGroup>().count() + world.ours::<ScalingGroup>().count() > 0;
    let protected = world.cluster().filter(|cluster| cluster.state.deletion_protection);
    // A cluster that Drover never got into has nothing that Drover could clear.
    let has_access = world.find::<AccessEntry>("drover-reconcile").is_some();
    let unread = has_access && has_nodes && wait_to_read::<Exposure>(planner);
    if let Some(cluster) = protected {
        let gate =
            Gate::Blocked("deletion protection is on; upload the spec with `deletionProtection: false` first".into());
        planner.plan.steps.push(Step::passive(address::<Cluster>(&cluster.name), Action::Delete, gate));
        planner.hold_all("the cluster is protected");
    } else if unread || world.ours::<Exposure>().count() + world.ours::<Balancer>().count() > 0 {
        // Controllers delete load balancers, and need their nodes and rights until they have.
        let reason = "waits for load balancers to go";
        planner.hold::<ManagedGroup>(reason, |_| true);
        planner.hold::<ScalingGroup>(reason, |_| true);
        planner.hold::<Cluster>(reason, |_| true);
        planner.hold::<ApiBalancer>(reason, |_| true);
        planner.hold::<ApiName>(reason, |_| true);
        planner.hold::<OidcProvider>(reason, |_| true);
        planner.hold::<Role>(reason, |_| true);
    } else if has_nodes {
        // The CNI needs its role to give back addresses as nodes go.
        planner.hold::<OidcProvider>("waits for the nodes to go", |_| true);
        planner.hold::<Role>("waits for the nodes to go", |_| true);
    }
}

/// Whether a kind could not be read from Kubernetes, in which case the plan says so.
fn wait_to_read<K: Kind>(planner: &mut Planner) -> bool
where
    World: Has<K>,
{
    let Seen::Failed(error) = Has::<K>::seen(planner.world) else { return false };
    planner.plan.steps.push(Step::passive(address::<K>("*"), Action::Delete, Gate::Unread(error.to_string())));
    true
}
