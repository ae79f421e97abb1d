//! `make demo`, as a user runs it.

#[test]
fn the_demo_moves_every_pod_without_loss() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_demo")).output().unwrap();

    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{printed}");
    let unharmed = "Outage: 0.0 s. Replica-seconds lost: 0.0. Budgets breached: 0.";
    assert_eq!(printed.matches(unharmed).count(), 2, "{printed}");
    assert!(!printed.contains("never"), "{printed}");
}
