//! Random fleets, clocks and failures. [`World`] checks budgets and sizes on every pass.

use drover_nodes::{Causes, event, event::Signal, hooks::Transition, rotation::Hold};
use jiff::{SignedDuration, Timestamp};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use crate::world::{DAY, HOUR, MINUTE, World};

#[derive(Clone, Debug)]
enum Upset {
    Outdate,
    Succeed,
    Interrupt(usize),
    Break(usize),
    Block(usize),
    ScaleUp(i32),
    ScaleDown(usize),
    BadImage(bool),
    NoCapacity(bool),
    Hold(Option<Hold>),
}

fn upset() -> impl Strategy<Value = Upset> {
    let holds = vec![None, Some(Hold::Paused), Some(Hold::Cancelled), Some(Hold::Updating)];
    prop_oneof![
        Just(Upset::Outdate),
        Just(Upset::Succeed),
        any::<usize>().prop_map(Upset::Interrupt),
        any::<usize>().prop_map(Upset::Break),
        any::<usize>().prop_map(Upset::Block),
        (1..5).prop_map(Upset::ScaleUp),
        any::<usize>().prop_map(Upset::ScaleDown),
        any::<bool>().prop_map(Upset::BadImage),
        any::<bool>().prop_map(Upset::NoCapacity),
        prop::sample::select(holds).prop_map(Upset::Hold),
    ]
}

/// Returns by how much the autoscaler changed the first group.
fn cause(world: &mut World, upset: Upset) -> i32 {
    let (now, size) = (world.scene.now, world.machines().len());
    match upset {
        Upset::Outdate => world.outdate(),
        Upset::Succeed => world.succeed(),
        Upset::BadImage(is_bad) => world.bad_image = is_bad,
        Upset::NoCapacity(is_out) => world.no_capacity = is_out,
        Upset::Hold(hold) => world.scene.hold = hold,
        Upset::ScaleUp(by) => {
            world.group().fleets.last_mut().unwrap().desired += by;
            return by;
        }
        _ if size == 0 => {}
        Upset::Interrupt(index) => world.machines()[index % size].causes.interruption = Some(now + MINUTE * 2),
        Upset::Break(index) => world.break_node(index % size),
        Upset::Block(index) => {
            world.machines()[index % size].node.iter_mut().for_each(|it| it.blocker = Some("a pod".into()))
        }
        Upset::ScaleDown(_) if world.group().size() <= 1 => {}
        Upset::ScaleDown(index) => {
            let machine = world.machines().remove(index % size);
            world.group().fleets.iter_mut().filter(|it| it.name == machine.fleet).for_each(|it| it.desired -= 1);
            return -1;
        }
    }
    0
}

fn world() -> impl Strategy<Value = (Vec<i32>, String, Option<u16>, i32, i32)> {
    let budget = prop_oneof![(1..=100).prop_map(|it| format!("{it}%")), (1..5).prop_map(|it| format!("{it}"))];
    (prop::collection::vec(1..14, 1..3), budget, prop::option::of(1..4_u16), 1..6, 1..6)
}

fn build((sizes, budget, cluster_budget, boot, drain): (Vec<i32>, String, Option<u16>, i32, i32)) -> World {
    let mut world = World::new(&sizes, json!({ "budget": budget }));
    world.scene.budget = cluster_budget.map(drover_spec::Budget::Count);
    (world.boot, world.drain) = (MINUTE * boot, MINUTE * drain);
    world.scene.groups.iter_mut().for_each(|group| group.max_lifetime = Some(DAY));
    world
}

fn signal() -> impl Strategy<Value = (Signal, Timestamp)> {
    let time = || (0..5_i64).prop_map(|it| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(it));
    let signal = prop_oneof![
        time().prop_map(|deadline| Signal::Interruption { deadline }),
        Just(Signal::Shutdown),
        Just(Signal::RebalanceAdvice),
        Just(Signal::Hook { transition: Transition::Terminate, fleet: "fleet".into() }),
        ("[ab]", prop::option::of(time())).prop_map(|(event, starts)| Signal::Maintenance { event, starts }),
    ];
    (signal, time())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn with_no_blocker_nothing_outlives_its_limit(setup in world()) {
        let mut world = build(setup);
        world.run_checking(HOUR * 26, |world| {
            let machines = world.scene.groups.iter().flat_map(|group| &group.machines);
            assert!(machines.into_iter().all(|it| world.scene.now < it.launched + DAY));
            assert!(world.serving() as i32 >= world.group().size());
        });
    }

    #[test]
    fn whatever_happens_the_overdue_are_explained_and_the_size_ends_right(
        setup in world(),
        start in 0..26,
        upsets in prop::collection::vec((upset(), 0..12), 1..12),
    ) {
        let mut world = build(setup);
        let mut size = world.group().desired();
        let explained = |world: &mut World| {
            for (group, plan) in world.scene.groups.iter().zip(&world.plans) {
                for machine in group.machines.iter().filter(|it| world.scene.now > it.launched + DAY) {
                    let is_explained = plan.waiting.contains_key(&machine.id) || plan.withdraw.contains(&machine.id);
                    assert!(machine.is_leaving() || is_explained, "{machine:?}");
                }
            }
        };
        world.advance(HOUR * start);
        for (upset, minutes) in upsets {
            size += cause(&mut world, upset);
            world.run_checking(MINUTE * minutes, explained);
        }

        (world.bad_image, world.no_capacity, world.scene.hold) = (false, false, None);
        world.machines().iter_mut().flat_map(|it| &mut it.node).for_each(|node| node.blocker = None);
        world.outdate();
        world.run_checking(HOUR * 10, explained);
        prop_assert_eq!((world.serving() as i32, world.group().desired(), world.group().surge), (size, size, 0));
        prop_assert!(world.plans.iter().all(|plan| plan.settled));
    }

    #[test]
    fn the_order_and_repetition_of_events_change_nothing(
        (signals, shuffled) in prop::collection::vec(signal(), 0..8)
            .prop_flat_map(|signals| (Just(signals.clone()), Just([signals.clone(), signals].concat()).prop_shuffle())),
    ) {
        let noted = |signals: Vec<(Signal, Timestamp)>| {
            let mut causes = Causes::default();
            signals.iter().for_each(|(signal, at)| causes.note(signal, *at));
            causes
        };
        prop_assert_eq!(noted(signals), noted(shuffled));
    }

    #[test]
    fn a_truncated_event_is_an_error(length in 0..400_usize) {
        prop_assert!(event::parse(&include_str!("../../../../events/nodes/spot-warning.json")[..length]).is_err());
    }
}
