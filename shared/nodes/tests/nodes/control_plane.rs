use drover_nodes::rotation::{ControlPlane, Machine};
use serde_json::json;

use crate::world::{HOUR, MINUTE, World};

/// Control-plane groups of these sizes, and a last group of four workers.
fn cluster(members: &[i32]) -> World {
    let mut world = World::new(&[members, &[4]].concat(), json!({ "repair": false }));
    let groups = world.scene.groups[..members.len()].iter().map(|group| group.name.clone()).collect();
    world.scene.control_plane = ControlPlane { groups, size: members.iter().sum::<i32>() as usize, fault: None };
    world
}

fn members(world: &World) -> Vec<&Machine> {
    world.scene.groups.iter().rev().skip(1).flat_map(|group| &group.machines).collect()
}

#[test]
fn members_go_one_at_a_time_and_before_the_workers() {
    for sizes in [&[3][..], &[1, 1, 1], &[1]] {
        let mut world = cluster(sizes);
        let size = world.scene.control_plane.size;
        world.outdate();
        world.run_checking(HOUR * 3, |world| {
            let (members, workers) = (members(world), &world.scene.groups[sizes.len()]);
            assert!(members.len() <= size + 1);
            assert!(members.iter().filter(|it| it.is_ready() && !it.is_leaving()).count() >= size);
            assert!(members.iter().all(|it| !it.outdated) || workers.desired() == 4);
        });
        assert_eq!((world.marked.len(), members(&world).len()), (size + 4, size));
        assert!(world.scene.groups.iter().flat_map(|group| &group.machines).all(|it| !it.outdated));
    }
}

#[test]
fn nothing_starts_while_another_member_or_the_api_is_unhealthy() {
    let mut world = cluster(&[3]);
    world.machines()[0].requested = true;
    world.break_node(1);
    world.run(HOUR);
    let ill = world.machines()[1].id.clone();
    assert_eq!(world.waits(), [format!("blocked: the control-plane member `{ill}` is not healthy")].into());
    assert_eq!(world.launches, 0);

    let mut world = cluster(&[3]);
    world.outdate();
    world.scene.control_plane.fault = Some("etcd is down".into());
    world.run(HOUR);
    assert_eq!((world.waits(), world.launches), (["blocked: etcd is down".into()].into(), 0));
}

#[test]
fn a_drained_member_stays_if_another_fails_meanwhile() {
    let mut world = cluster(&[3]);
    world.machines()[0].requested = true;
    while world.marked.is_empty() {
        world.run(MINUTE);
    }
    world.break_node(1);
    world.run(HOUR);
    assert_eq!(members(&world).len(), 4);
}

#[test]
fn a_replacement_that_never_turns_healthy_costs_no_member() {
    let mut world = cluster(&[1, 1, 1]);
    world.bad_image = true;
    world.outdate();
    world.run(HOUR * 3);
    assert_eq!((world.launches, world.marked.len()), (1, 0));
}
