use std::collections::BTreeSet;

use drover_nodes::{
    Reason,
    event::Signal,
    rotation::{Hold, Machine, Pace, Plan, Resize},
};
use jiff::tz::TimeZone;
use serde_json::json;

use crate::world::{DAY, HOUR, MINUTE, World, tenant};

fn waits<const N: usize>(texts: [&str; N]) -> BTreeSet<String> {
    texts.into_iter().map(String::from).collect()
}

#[track_caller]
fn assert_settled(world: &mut World, size: usize) {
    assert_eq!((world.serving(), world.machines().len(), world.group().surge), (size, size, 0));
    assert!(!world.machines().iter().any(|it| it.outdated));
    assert_eq!(world.plans[0], Plan { settled: true, ..Plan::default() });
}

fn block(machine: &mut Machine) {
    machine.node.as_mut().unwrap().blocker = Some("budget `shop/db` allows no disruption".into());
}

#[test]
fn nodes_born_together_leave_spread_out_and_before_their_limit() {
    let mut world = World::new(&[10], json!({}));
    world.group().max_lifetime = Some(DAY * 7);
    world.run_checking(DAY * 8, |world| {
        let now = world.scene.now;
        assert!(world.machines().iter().all(|it| now < it.launched + DAY * 7));
        assert!(world.serving() >= 10);
    });
    assert_settled(&mut world, 10);
    assert_eq!(world.marked.len(), 10);
    assert!(world.marked[9].0.duration_since(world.marked[0].0) > HOUR * 6);
}

#[test]
fn expiry_keeps_to_the_budget_and_the_window() {
    let window = json!({ "start": "23:00", "end": "03:00", "timeZone": "Europe/Berlin" });
    let mut world = World::new(&[30], json!({ "budget": "10%", "windows": [window] }));
    world.group().max_lifetime = Some(DAY * 7);
    world.run_checking(DAY * 7, |world| assert!(world.serving() >= 30));

    assert_settled(&mut world, 30);
    assert_eq!(world.marked.len(), 30);
    let berlin = TimeZone::get("Europe/Berlin").unwrap();
    let hours: BTreeSet<_> = world.marked.iter().map(|(at, ..)| berlin.to_datetime(*at).hour()).collect();
    assert!(hours.is_subset(&[23, 0, 1, 2].into()), "{hours:?}");
}

#[test]
fn a_change_waits_for_the_window_but_a_request_does_not() {
    let mut world = World::new(&[3], json!({ "windows": [{ "days": ["sat"], "start": "02:00", "end": "06:00" }] }));
    world.outdate();
    world.machines()[0].requested = true;
    world.run(HOUR);
    assert_eq!(world.marked.len(), 1);
    assert_eq!(world.waits(), waits(["waits for the window at 2027-01-09T02:00:00Z"]));
    world.run(DAY * 5);
    assert_settled(&mut world, 3);
}

#[test]
fn one_replacement_goes_first_then_a_wave_boots_while_another_drains() {
    let mut world = World::new(&[30], json!({ "budget": "3" }));
    world.outdate();
    let mut sizes = Vec::new();
    world.run_checking(HOUR, |world| sizes.push(world.group().desired()));
    sizes.dedup();
    assert_eq!(sizes[..2], [31, 36]);
    assert_eq!((sizes.iter().max(), world.launches), (Some(&36), 30));
    assert_settled(&mut world, 30);
}

#[test]
fn interrupted_nodes_use_up_the_budget() {
    let mut world = World::new(&[10], json!({ "budget": "1" }));
    world.machines()[0].outdated = true;
    world.run(MINUTE * 3);
    world.machines()[1].causes.interruption = Some(world.scene.now + HOUR);
    let spare = Machine { id: "i-spare".into(), ..world.machines()[2].clone() };
    world.machines().push(spare);
    world.pass();
    assert_eq!(world.waits(), waits(["waits for the budget"]));
}

#[test]
fn a_bad_image_stops_the_rotation_and_its_cure_resumes_it() {
    let mut world = World::new(&[8], json!({ "budget": "50%" }));
    (world.group().min, world.group().fleets[0].min, world.bad_image) = (2, 2, true);
    world.outdate();
    world.run(MINUTE * 25);
    assert_eq!((world.serving(), world.launches, world.marked.len()), (8, 1, 0));
    assert!(world.plans[0].stall.as_ref().unwrap().ends_with("has not joined the cluster"));

    world.run_checking(DAY, |world| {
        assert!(world.serving() == 8 && world.group().desired() <= 9);
        let plan = &world.plans[0];
        assert!(plan.acts() || plan.pace != Pace::Moving, "a group that cannot launch is polled fast");
    });
    assert!(world.launches > 2);
    world.bad_image = false;
    world.outdate();
    world.run_checking(HOUR, |world| assert!(world.serving() >= 8));
    assert_settled(&mut world, 8);
}

#[test]
fn a_successor_that_cannot_launch_gives_its_units_to_the_next() {
    let mut world = World::new(&[4], json!({}));
    world.no_capacity = true;
    world.succeed();
    world.run(HOUR);
    assert_eq!(world.plans[0].stall.as_deref(), Some("InsufficientInstanceCapacity"));

    world.succeed();
    world.pass();
    world.no_capacity = false;
    world.run(HOUR);
    assert_settled(&mut world, 4);
    assert_eq!(world.group().fleets.iter().map(|it| it.desired).collect::<Vec<_>>(), [0, 0, 4]);
}

#[test]
fn a_group_that_is_wholly_broken_can_be_cured() {
    let mut world = World::new(&[3], json!({}));
    (0..3).for_each(|index| world.break_node(index));
    world.run(HOUR);
    assert_eq!(world.waits(), waits(["blocked: too many nodes of the group are not Ready to repair any"]));
    world.outdate();
    world.run(HOUR);
    assert_settled(&mut world, 3);
}

#[test]
fn a_broken_node_goes_first_and_holds_nothing_up() {
    let mut world = World::new(&[5], json!({}));
    world.break_node(3);
    let broken = world.machines()[3].id.clone();
    world.outdate();
    world.run(MINUTE * 25);
    assert_eq!(world.marked[0].1, broken);
    assert_settled(&mut world, 5);
}

#[test]
fn a_node_that_stays_unready_is_replaced() {
    let mut world = World::new(&[5], json!({ "repairAfter": "30m" }));
    world.break_node(0);
    world.run(MINUTE * 29);
    assert_eq!(world.launches, 0);
    world.run(HOUR);
    assert_eq!(world.marked[0].2, Reason::Unready);
    assert_settled(&mut world, 5);
}

#[test]
fn an_autoscalers_change_midway_is_kept() {
    let mut world = World::new(&[12], json!({ "budget": "2" }));
    world.succeed();
    world.run(MINUTE * 8);
    assert!((1..12).contains(&world.marked.len()));
    world.group().fleets[1].desired += 9;
    world.run(HOUR);
    assert_settled(&mut world, 21);
}

#[test]
fn a_blocked_node_is_named_and_left_while_the_rest_go() {
    let mut world = World::new(&[4], json!({}));
    world.group().max_lifetime = Some(DAY);
    block(&mut world.machines()[0]);
    world.run(HOUR * 30);
    assert_eq!((world.marked.len(), world.group().surge), (3, 0));
    assert_eq!(world.waits(), waits(["blocked: budget `shop/db` allows no disruption"]));
}

#[test]
fn force_overrides_blockers_and_windows_only_at_the_limit() {
    let windows = json!([{ "days": ["sat"], "start": "02:00", "end": "06:00" }]);
    let mut world = World::new(&[1], json!({ "force": true, "windows": windows }));
    world.group().max_lifetime = Some(DAY);
    block(&mut world.machines()[0]);
    let expiry = world.machines()[0].launched + DAY;
    world.run(HOUR * 23);
    assert_eq!(world.launches, 0);
    world.run(MINUTE * 50);
    assert_eq!(world.machines()[0].causes.rotation.unwrap().deadline, Some(expiry));
    world.run(HOUR);
    assert_settled(&mut world, 1);
}

#[test]
fn advice_is_dropped_once_replacements_get_it_too() {
    let mut world = World::new(&[30], json!({}));
    world.run(DAY);
    world.run_checking(HOUR * 6, |world| {
        let now = world.scene.now;
        world.machines().iter_mut().for_each(|it| it.causes.note(&Signal::RebalanceAdvice, now));
    });
    assert!((1..=3).contains(&world.launches), "{} launches", world.launches);
}

#[test]
fn where_aws_rebalances_we_launch_nothing_and_still_hand_over() {
    let mut world = World::new(&[3], json!({}));
    world.group().fleets[0].rebalances = true;
    world.run(DAY);
    let now = world.scene.now;
    world.machines()[0].causes.note(&Signal::RebalanceAdvice, now);
    world.run(MINUTE * 2);
    let replacement = Machine { id: "i-by-aws".into(), fleet: "fleet-0".into(), launched: now, ..Machine::default() };
    world.machines().push(replacement);
    world.pass();
    assert_eq!(world.marked, []);

    world.run_checking(MINUTE * 10, |world| assert_eq!(world.plans[0].resize, []));
    assert_eq!(world.marked.iter().map(|(.., reason)| *reason).collect::<Vec<_>>(), [Reason::Rebalancing]);
}

#[test]
fn maintenance_is_planned_for_a_window_and_can_be_called_off() {
    let mut world = World::new(&[3], json!({ "windows": [{ "days": ["sat"], "start": "02:00", "end": "06:00" }] }));
    let now = world.scene.now;
    let notice = |starts| Signal::Maintenance { event: "reboot".into(), starts };
    world.machines()[..2].iter_mut().for_each(|it| it.causes.note(&notice(Some(now + DAY * 14)), now));
    world.run(DAY * 7);
    assert_eq!(world.launches, 0);

    world.machines()[1].causes.note(&notice(None), now + DAY * 7);
    world.run(DAY * 7);
    let [(at, _, Reason::Maintenance)] = world.marked[..] else { panic!("{:?}", world.marked) };
    assert_eq!(at.strftime("%a %d %Hh").to_string(), "Sat 16 02h");
}

#[test]
fn maintenance_that_no_window_precedes_goes_at_once() {
    let mut world = World::new(&[3], json!({ "windows": [{ "days": ["sat"], "start": "02:00", "end": "06:00" }] }));
    let now = world.scene.now;
    world.machines()[0].causes.note(&Signal::Maintenance { event: "stop".into(), starts: Some(now + DAY) }, now);
    world.run(HOUR);
    assert_eq!(world.marked.len(), 1);
}

#[test]
fn pausing_calls_drains_off_and_cancelling_also_gives_the_surge_back() {
    let mut world = World::new(&[10], json!({ "budget": "2" }));
    world.drain = HOUR;
    world.outdate();
    world.run(MINUTE * 10);
    assert_eq!((world.marked.len(), world.group().surge), (2, 4));

    (world.scene.hold, world.drain) = (Some(Hold::Paused), MINUTE);
    world.run(HOUR);
    assert_eq!((world.serving(), world.group().surge), (14, 4));

    world.scene.hold = Some(Hold::Cancelled);
    world.run(HOUR);
    assert_eq!((world.serving(), world.group().surge, world.launches), (10, 0, 4));
}

#[test]
fn an_update_lets_drains_go_on_and_changes_no_capacity() {
    let mut world = World::new(&[3], json!({}));
    world.outdate();
    world.run(MINUTE * 4);
    world.scene.hold = Some(Hold::Updating);
    world.run_checking(HOUR, |world| assert!(world.plans[0].resize.is_empty() && world.plans[0].withdraw.is_empty()));
    assert_eq!(world.marked.len(), 1);
}

#[test]
fn lowering_the_maximum_drains_the_emptiest_nodes() {
    let mut world = World::new(&[5], json!({}));
    for machine in &mut world.machines()[..3] {
        machine.node.as_mut().unwrap().tenants = vec![tenant("web", "1", json!({}))];
    }
    world.group().max = 3;
    world.run(HOUR);
    assert_settled(&mut world, 3);
    assert!(world.machines().iter().all(|it| it.tenants().len() == 1));
}

#[test]
fn a_removed_group_stays_while_its_pods_have_nowhere_to_go() {
    let mut world = World::new(&[1, 1], json!({}));
    (world.group().max, world.group().fleets[0].current) = (0, false);
    world.machines()[0].node.as_mut().unwrap().tenants = vec![tenant("a", "3", json!({})), tenant("b", "2", json!({}))];
    world.run(HOUR);
    assert_eq!(world.waits(), waits(["blocked: no other node can hold pod `shop/b`"]));

    world.scene.groups[1].fleets[0].desired += 1;
    world.run(HOUR);
    assert_settled(&mut world, 0);
}

#[test]
fn a_pod_that_is_tied_to_a_zone_gets_a_node_there_first() {
    let mut world = World::new(&[1], json!({}));
    world.machines()[0].node.as_mut().unwrap().tenants =
        vec![tenant("db", "1", json!({ "nodeSelector": { "zone": "a" } }))];
    world.outdate();
    world.run_checking(HOUR, |world| {
        if world.plans[0].mark.iter().any(|(_, eviction)| eviction.reason == Reason::Outdated) {
            let replacement = world.machines().iter_mut().find(|it| it.zone == "a" && it.is_ready() && !it.outdated);
            let tenants = &mut replacement.expect("a node in the zone").node.as_mut().unwrap().tenants;
            tenants.push(tenant("db", "1", json!({ "nodeSelector": { "zone": "a" } })));
        }
    });
    assert_settled(&mut world, 1);
    assert_eq!(world.machines()[0].zone, "a");
}

#[test]
fn a_minimum_raised_midway_absorbs_the_surge() {
    let mut world = World::new(&[2], json!({}));
    world.outdate();
    world.pass();
    assert_eq!(world.plans[0].resize, [Resize::Raise { fleet: "fleet-0".into(), by: 1 }]);
    (world.group().min, world.group().fleets[0].min) = (3, 3);
    world.run(HOUR);
    assert_settled(&mut world, 3);
}
