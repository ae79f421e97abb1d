//! What an earlier release stored must open whole. The files under tests/stored never change; a new format adds a folder.

use drover_nodes::status::{Drains, Roster};
use drover_nodes::{Causes, Ledger};
use drover_store::{Document, Inventory, Record};
use drover_tests::sandbox::repository;
use serde_json::Value;

/// Later releases may add fields.
fn assert_keeps(old: &Value, new: &Value, path: &str) {
    match old {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, old)| assert_keeps(old, &new[key], &format!("{path}.{key}")))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, old)| assert_keeps(old, &new[at], &format!("{path}[{at}]")))
        }
        _ => assert_eq!(old, new, "{path}"),
    }
}

fn assert_opens<T: Document>(name: &str) {
    let bytes = std::fs::read(repository().join(format!("tests/stored/1/{name}.json"))).unwrap();
    let again = T::decode(&bytes).unwrap().encode().unwrap();
    assert_keeps(&serde_json::from_slice(&bytes).unwrap(), &serde_json::from_slice(&again).unwrap(), name);
}

#[test]
fn documents_of_format_1_open_whole() {
    assert_opens::<Causes>("causes");
    assert_opens::<Drains>("drains");
    assert_opens::<Inventory>("inventory");
    assert_opens::<Ledger>("ledger");
    assert_opens::<Record>("record");
    assert_opens::<Roster>("roster");
}

#[test]
fn a_newer_format_is_refused_and_not_taken_for_empty() {
    let error = Record::decode(br#"{"format":2,"content":{}}"#).unwrap_err();
    assert_eq!(error.message, "it has format 2, which needs a newer Drover");
}
