mod world;

use jiff::SignedDuration;
use kube::core::Selector;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::world::{Move, NODES, START, World};
use super::pods::last_moment;
use super::{Action, Verb};
use crate::act::Outcome;
use crate::snapshot::Budget;
use crate::{NodeState, Wait};

const FAIR_ROUND: [Move; 8] = [
    Move::Watch,
    Move::Plan(usize::MAX),
    Move::Serve(0),
    Move::Serve(0),
    Move::Serve(0),
    Move::Replicate,
    Move::TurnReady(0),
    Move::Reap(0),
];

fn seconds(count: i64) -> SignedDuration {
    SignedDuration::from_secs(count)
}

fn apps() -> impl Strategy<Value = Vec<(i32, Vec<usize>)>> {
    vec((1..4, vec(0..NODES.len(), 1..6)), 1..4)
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let pick = || 0..8_usize;
    let one = prop_oneof![
        8 => pick().prop_map(Move::Plan),
        8 => pick().prop_map(Move::Serve),
        1 => pick().prop_map(Move::Refuse),
        4 => Just(Move::Replicate),
        4 => pick().prop_map(Move::TurnReady),
        2 => pick().prop_map(Move::Reap),
        5 => Just(Move::Watch),
        1 => Just(Move::Crash),
    ];
    vec(one, 0..200)
}

/// Plays `moves`, then fair rounds until the plan is finished, checking after each move that nothing was lost.
fn play_out(world: &mut World, moves: Vec<Move>, finish: bool) -> Result<(), TestCaseError> {
    let fair = FAIR_ROUND.into_iter().cycle().take(if finish { 4000 } else { 0 });
    let scripted = moves.len();
    for (turn, next) in moves.into_iter().chain(fair).enumerate() {
        world.play(next);
        for deployment in world.truth.deployments.values() {
            let serving = world.members(deployment).filter(|pod| pod.is_ready()).count() as i32;
            let held = world.members(deployment).filter(|pod| pod.held).count() as i32;
            prop_assert!(serving >= deployment.replicas, "{} is short after {next:?}", deployment.uid);
            prop_assert!(held <= deployment.surge || world.orders.iter().any(|order| order.deadline.is_some()));
        }
        if turn >= scripted && matches!(next, Move::Watch) && world.plan().is_finished() {
            prop_assert!(world.truth.pods.values().all(|pod| !pod.held || pod.signalled.is_some()));
            return Ok(());
        }
    }
    prop_assert!(!finish, "the drain never finished: {:#?}", world.plan());
    Ok(())
}

/// A world whose nodes are cordoned, and whose pods a budget covers.
fn budgeted(replicas: usize, budget: Budget) -> World {
    let mut world = World::new(&[(0, vec![0; replicas])]);
    [Move::Plan(2), Move::Serve(0), Move::Serve(0), Move::Watch].into_iter().for_each(|next| world.play(next));
    world.seen.budgets.insert("budget".into(), Budget { selector: Some(Selector::default()), ..budget });
    world
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_order_of_events_costs_a_replica_and_every_drain_ends(apps in apps(), moves in moves(), urgent: [bool; 2]) {
        let mut world = World::new(&apps);
        for (order, urgent) in world.orders.iter_mut().zip(urgent) {
            order.deadline = urgent.then(|| START + seconds(3600));
        }
        play_out(&mut world, moves, true)?;
        prop_assert!(world.plan().nodes.iter().all(|node| node.state == NodeState::Drained));
        prop_assert!(world.truth.pods.values().all(|pod| pod.node.as_deref() == Some("spare")));
    }

    #[test]
    fn calling_off_at_any_point_costs_no_replica_and_leaves_no_hold(
        apps in apps(), before in moves(), after in moves(), swept: bool,
    ) {
        let mut world = World::new(&apps);
        play_out(&mut world, before, false)?;
        world.orders.iter_mut().for_each(|order| order.withdrawn = true);
        if swept {
            world.orders.clear();
            world.play(Move::Crash);
        }
        play_out(&mut world, after, true)?;
        prop_assert!(swept || world.truth.nodes.values().all(|node| !node.cordoned));
    }

    #[test]
    fn a_blocked_pod_is_deleted_only_by_a_deadline_and_in_time_for_its_grace(
        grace in 0..400_i64, notice in proptest::option::of(1..300_i64),
    ) {
        let mut world = budgeted(1, Budget { forbids: true, ..Budget::default() });
        world.seen.pods.values_mut().for_each(|pod| pod.grace = seconds(grace));
        world.orders.truncate(1);
        world.orders[0].deadline = notice.map(|notice| START + seconds(notice));

        // Time moves only by the plan's own alarms, as it does when nothing in the cluster changes.
        let given = loop {
            let plan = world.plan();
            match (&plan.actions[..], plan.alarm) {
                ([Action::Pod { verb: Verb::Delete { grace_seconds }, .. }], _) => break Some(i64::from(*grace_seconds)),
                ([], Some(alarm)) => world.now = alarm,
                ([], None) => break None,
                (actions, _) => panic!("unexpected {actions:?}"),
            }
        };

        prop_assert_eq!(given.is_some(), notice.is_some());
        if let Some((given, notice)) = given.zip(notice) {
            let used = world.now.duration_since(START).as_secs();
            prop_assert!(given >= 1 && used + given <= notice);
            let least = if grace < notice { grace } else { notice * 3 / 4 - 1 };
            prop_assert!(given >= least);
            prop_assert!(grace > notice || used >= notice - grace - 5, "no sooner than it must");
        }
    }
}

#[test]
fn a_refused_eviction_is_repeated_when_its_budget_changes_and_not_before() {
    let mut world = budgeted(3, Budget { allowed: 1, version: "1".into(), ..Budget::default() });
    for _pod in 0..3 {
        let [action] = &world.plan().actions[..] else { panic!("one eviction at a time for each budget") };
        let action = action.clone();
        world.memory.begin(&action);
        world.memory.end(&action, &Outcome::OverBudget(String::new()), world.now);
    }

    world.now += seconds(3600);
    assert!(world.plan().actions.is_empty());
    world.seen.budgets.get_mut("budget").unwrap().version = "2".into();
    assert_eq!(world.plan().actions.len(), 1);
}

#[test]
fn a_budget_that_still_counts_a_departed_pod_is_not_believed() {
    let mut world = budgeted(1, Budget { allowed: 1, healthy: 2, desired: 1, ..Budget::default() });
    assert!(world.plan().actions.is_empty());
}

#[test]
fn a_cordon_that_keeps_failing_holds_up_no_other_node() {
    let mut world = World::new(&[(1, vec![1])]);
    for action in world.plan().actions {
        world.memory.begin(&action);
        world.memory.end(&action, &Outcome::Failed("denied".into()), world.now);
    }
    let other = world.seen.nodes.get_mut("b").unwrap();
    (other.cordoned, other.excluded) = (true, true);

    let plan = world.plan();
    assert_eq!(plan.nodes[0].state, NodeState::Waiting(Wait::Error { message: "denied".into() }));
    assert!(matches!(plan.actions[..], [Action::Pod { verb: Verb::Hold { .. }, .. }]));
}

#[test]
fn a_grace_period_longer_than_the_notice_still_leaves_time_for_a_successor() {
    let mut world = World::new(&[(1, vec![0])]);
    world.orders[0].deadline = Some(START + seconds(120));
    let pod = world.seen.pods.values_mut().next().unwrap();
    pod.grace = seconds(300);
    assert_eq!(last_moment(pod, &world.orders[0]), Some(START + seconds(30)));
}

#[test]
fn an_empty_node_is_not_done_while_the_scheduler_may_still_bind_to_it() {
    let mut world = World::new(&[]);
    FAIR_ROUND.repeat(3).into_iter().for_each(|next| world.play(next));
    assert_eq!(world.plan().nodes[0].state, NodeState::Waiting(Wait::Cordon));

    world.now += seconds(2);
    world.play(Move::Plan(0));
    assert_eq!(world.plan().nodes[0].state, NodeState::Drained);
}

#[test]
fn a_pod_held_on_a_node_that_has_gone_is_deleted_so_that_its_successor_is_kept() {
    let mut world = World::new(&[(1, vec![0])]);
    FAIR_ROUND[..5].repeat(2).into_iter().for_each(|next| world.play(next));
    world.play(Move::Watch);
    world.seen.nodes.remove("a");

    assert!(matches!(world.plan().actions[..], [Action::Pod { verb: Verb::Delete { .. }, .. }]));
}

#[test]
fn an_undo_that_keeps_failing_is_not_reported_as_done() {
    let mut world = budgeted(1, Budget::default());
    world.orders.truncate(1);
    world.orders[0].withdrawn = true;
    while let [action] = &world.plan().actions.clone()[..] {
        world.memory.begin(action);
        world.memory.end(action, &Outcome::Failed("denied".into()), world.now);
        world.now += seconds(10);
    }
    assert_eq!(world.plan().nodes[0].state, NodeState::GaveUp);
}
