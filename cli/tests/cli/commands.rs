//! `init`, `validate` and `completions`, and the errors that come before any call to AWS.

use insta::assert_snapshot;
use serde_json::Value;

use crate::drover;

const INIT: &str = "init web --admin arn:aws:iam::111122223333:role/Admin";

fn starter() -> String {
    drover(INIT, "").success()
}

#[test]
fn a_starter_spec_is_valid_once_it_has_an_admin() {
    let unfinished = drover("init", "").success();
    assert_snapshot!(format!("{unfinished}\n{}", drover("validate in.yaml", &unfinished)));
    drover("validate in.yaml", &starter()).success();
    let in_a_vpc = drover(&format!("{INIT} --vpc vpc-0a1b2c3d --subnets subnet-0a1b2c3d,subnet-0a1b2c3e"), "");
    drover("validate in.yaml", &in_a_vpc.success()).success();
}

#[test]
fn every_problem_is_shown_at_once_and_in_place() {
    let spec = starter().replace("maxLifetime", "maxLifeTime").replace("minSize: 2", "minSize: 9");
    assert_snapshot!(format!(
        "{}{}",
        drover("validate in.yaml", &spec),
        drover("validate in.yaml --format json", &spec)
    ));
}

#[test]
fn a_spec_saved_on_windows_means_the_same() {
    let read = |text: &str| drover("validate in.yaml --format json", text).success();
    let saved = format!("\u{feff}{}", starter().replace('\n', "\r\n").replace("\"1.36\"", "1.36"));
    assert_eq!(read(&saved), read(&starter()));
}

#[test]
fn the_spec_with_its_defaults_is_a_spec() {
    let full = drover("validate in.yaml --format json", &starter()).success();
    assert_eq!(serde_json::from_str::<Value>(&full).unwrap()["nodeGroups"][0]["volumeSize"], 80);
    assert_eq!(drover("validate in.yaml --format json", &full).success(), full);
}

#[test]
fn a_spec_cannot_write_to_the_terminal() {
    let run = drover("validate in.yaml", &starter().replace("name: web", r#"name: "\e[2J\e]0;title\a""#));
    assert_eq!(run.code, 2);
    assert!(run.stderr.contains(r"\u{1b}[2J\u{1b}]0;title"), "{run}");
}

#[test]
fn bad_input_names_the_cause_and_the_next_step() {
    let eksctl = "apiVersion: eksctl.io/v1alpha5\nkind: ClusterConfig\n";
    let cases = [
        ("validate absent.yaml", ""),
        ("validate in.yaml", eksctl),
        ("import eksctl in.yaml", "apiVersion: drover/v1\n"),
        ("import eksctl in.yaml", "metadata: [\n"),
        ("init two.words", ""),
        ("plan in.yaml", &starter()),
        ("status", ""),
    ];
    assert_snapshot!(cases.map(|(line, file)| format!("$ drover {line}\n{}", drover(line, file))).join("\n"));
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "fish", "zsh"] {
        let script = drover(&format!("completions {shell}"), "").success();
        assert!(script.contains("kubeconfig") && script.contains("exit-code"), "{shell}");
    }
}
