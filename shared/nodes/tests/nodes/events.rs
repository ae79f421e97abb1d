use drover_nodes::{
    Causes,
    event::{self, Signal},
    hooks::Transition,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::world::{HOUR, MINUTE};

fn samples() -> std::collections::BTreeMap<String, String> {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../events/nodes")).unwrap();
    let read = |path: std::path::PathBuf| {
        (path.file_stem().unwrap().display().to_string(), std::fs::read_to_string(path).unwrap())
    };
    files.map(|file| read(file.unwrap().path())).collect()
}

/// What a sample means once one of its fields is changed.
fn signals(sample: &str, pointer: &str, value: Value) -> serde_json::Result<Vec<Signal>> {
    let mut event: Value = samples()[sample].parse().unwrap();
    *event.pointer_mut(pointer).unwrap() = value;
    Ok(event::parse(&event.to_string())?.into_iter().map(|notice| notice.signal).collect())
}

fn sent() -> Timestamp {
    "2027-01-04T10:00:00Z".parse().unwrap()
}

#[test]
fn each_sample_means_what_it_should() {
    let mut meanings = String::new();
    for (name, body) in samples() {
        meanings += &format!("{name}\n");
        for notice in event::parse(&body).unwrap() {
            meanings += &format!("  {} {:?}: {:?}\n", notice.at, notice.subject, notice.signal);
        }
    }
    insta::assert_snapshot!(meanings);
}

#[test]
fn the_envelope_makes_no_difference() {
    let samples = samples();
    for body in samples.values() {
        let wrapped = json!({ "Type": "Notification", "Message": body }).to_string();
        assert_eq!(event::parse(&wrapped).unwrap(), event::parse(body).unwrap());
    }
    assert_eq!(
        event::parse(&samples["terminate-hook-direct"]).unwrap(),
        event::parse(&samples["terminate-hook"]).unwrap()
    );
}

#[test]
fn hibernation_gives_no_time() {
    let signals = signals("spot-warning", "/detail/instance-action", json!("hibernate")).unwrap();
    assert_eq!(signals, [Signal::Interruption { deadline: sent() }]);
}

#[test]
fn events_that_ask_nothing_are_ignored() {
    for (sample, pointer, value) in [
        ("state-change", "/detail/state", "running"),
        ("spot-warning", "/source", "com.example"),
        ("maintenance-scheduled", "/detail/service", "RDS"),
        ("maintenance-scheduled", "/detail/eventTypeCategory", "issue"),
        ("maintenance-scheduled", "/detail/eventRegion", "us-west-2"),
    ] {
        assert_eq!(signals(sample, pointer, json!(value)).unwrap(), [], "{pointer}");
    }
}

#[test]
fn a_missing_field_is_named() {
    let error = signals("spot-warning", "/detail/instance-id", Value::Null).unwrap_err();
    assert_eq!(error.to_string(), "missing field `instance-id`");
}

#[test]
fn a_wrong_weekday_is_forgiven() {
    let starts = |text: &str| signals("maintenance-scheduled", "/detail/startTime", json!(text)).unwrap();
    assert_eq!(starts("Fri, 18 Jan 2027 05:00:00 GMT"), starts("2027-01-18T05:00:00Z"));
}

#[test]
fn an_old_warning_tightens_a_hooks_deadline_until_it_lapses() {
    let mut causes = Causes::default();
    causes.note(&Signal::Hook { transition: Transition::Terminate, fleet: "builds".into() }, sent());
    assert_eq!(causes.deadline(HOUR), Some(sent() + HOUR));
    causes.note(&Signal::Interruption { deadline: sent() + MINUTE }, sent() - MINUTE);
    assert_eq!(causes.deadline(HOUR), Some(sent() + MINUTE));
    causes.lapse(sent() + MINUTE * 12);
    assert_eq!(causes.deadline(HOUR), Some(sent() + HOUR));
}
