//! Reading an eksctl file so that no key can go unmentioned: whatever is not taken is reported as unsupported.

use std::cell::RefCell;

use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    Carried,
    Changed,
    Unsupported,
}

#[derive(Serialize)]
pub struct Entry {
    /// Its path in the eksctl file. It covers all that lies under it.
    pub key: String,
    pub fate: Fate,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
}

pub type Ledger = RefCell<Vec<Entry>>;

/// The keys of one mapping that have no fate yet. Like eksctl, it ignores their case.
pub struct Keys<'a> {
    path: String,
    rest: Map<String, Value>,
    ledger: &'a Ledger,
}

impl<'a> Keys<'a> {
    pub fn new(path: String, value: Value, ledger: &'a Ledger) -> Self {
        let mut keys = Self { path, rest: Map::new(), ledger };
        match value {
            Value::Object(fields) if !fields.is_empty() => keys.rest = fields,
            Value::Object(_) => keys.note("", Fate::Carried, ""),
            Value::Null => {}
            _ => keys.note("", Fate::Unsupported, "a mapping was expected"),
        }
        keys
    }

    fn path_of(&self, key: &str) -> String {
        let dot = if self.path.is_empty() || key.is_empty() { "" } else { "." };
        format!("{}{dot}{key}", self.path)
    }

    /// Records a fate, also for a key that was left to eksctl's default.
    pub fn note(&self, key: &str, fate: Fate, note: &str) {
        self.ledger.borrow_mut().push(Entry { key: self.path_of(key), fate, note: note.into() });
    }

    /// Null if the key is absent or has been taken.
    pub fn peek(&self, key: &str) -> &Value {
        self.rest.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map_or(&Value::Null, |(_, value)| value)
    }

    fn remove(&mut self, key: &str) -> Option<(String, Value)> {
        let name = self.rest.iter().find(|(name, value)| name.eq_ignore_ascii_case(key) && !value.is_null())?.0.clone();
        self.rest.remove_entry(&name)
    }

    pub fn take(&mut self, key: &str, fate: Fate, note: &str) -> Value {
        let Some((name, value)) = self.remove(key) else { return Value::Null };
        self.note(&name, fate, note);
        value
    }

    pub fn carry(&mut self, key: &str) -> Value {
        self.take(key, Fate::Carried, "")
    }

    pub fn change(&mut self, key: &str, note: &str) -> Value {
        self.take(key, Fate::Changed, note)
    }

    pub fn refuse(&mut self, key: &str, note: &str) {
        self.take(key, Fate::Unsupported, note);
    }

    /// Copies the keys that have the same name and meaning in a spec.
    pub fn copy(&mut self, keys: &str, into: &mut Value) {
        keys.split_whitespace().for_each(|key| into[key] = self.carry(key));
    }

    /// Carries a switch. Anything else under that key is left, to be reported.
    pub fn flag(&mut self, key: &str) -> Option<bool> {
        switch(self.peek(key)).inspect(|_| drop(self.carry(key)))
    }

    /// Carries a switch that is as Drover always has it, and reports one that is not.
    pub fn expect(&mut self, key: &str, usual: bool, otherwise: &str) {
        if switch(self.peek(key)) == Some(usual) { drop(self.carry(key)) } else { self.refuse(key, otherwise) }
    }

    pub fn section(&mut self, key: &str) -> Self {
        let (name, value) = self.remove(key).unwrap_or((key.into(), Value::Null));
        Self::new(self.path_of(&name), value, self.ledger)
    }

    /// The mappings in a list, or under the keys of a mapping, each with its key.
    pub fn entries(&mut self, key: &str) -> Vec<(Option<String>, Self)> {
        let Some((name, value)) = self.remove(key) else { return Vec::new() };
        let (path, ledger) = (self.path_of(&name), self.ledger);
        let entries: Vec<_> = match value {
            Value::Array(items) => {
                items.into_iter().enumerate().map(|(index, item)| (None, format!("{path}[{index}]"), item)).collect()
            }
            Value::Object(fields) => {
                fields.into_iter().map(|(key, item)| (Some(key.clone()), format!("{path}.{key}"), item)).collect()
            }
            _ => {
                self.note(&name, Fate::Unsupported, "a list was expected");
                return Vec::new();
            }
        };
        if entries.is_empty() {
            self.note(&name, Fate::Carried, "");
        }
        let or_empty = |item: Value| if item.is_null() { Map::new().into() } else { item };
        entries.into_iter().map(|(key, path, item)| (key, Self::new(path, or_empty(item), ledger))).collect()
    }

    pub fn list(&mut self, key: &str) -> Vec<Self> {
        if self.peek(key).is_object() {
            self.refuse(key, "a list was expected");
        }
        self.entries(key).into_iter().map(|(_, keys)| keys).collect()
    }

    /// Gives up on the whole mapping.
    pub fn abandon(mut self, note: &str) {
        self.rest.clear();
        self.note("", Fate::Unsupported, note);
    }
}

impl Drop for Keys<'_> {
    fn drop(&mut self) {
        for (key, value) in &self.rest {
            match value {
                Value::Null => self.note(key, Fate::Carried, ""),
                _ => self.note(key, Fate::Unsupported, "Drover has no such setting"),
            }
        }
    }
}

/// eksctl reads YAML 1.1, which has more words for a switch.
pub fn switch(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| match value.as_str()?.to_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    })
}

/// The first that is set.
pub fn or(value: Value, default: impl Into<Value>) -> Value {
    if value.is_null() { default.into() } else { value }
}

/// A list's items. Anything else that is set stands as one item, for validation to judge.
pub fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        other => vec![other],
    }
}
