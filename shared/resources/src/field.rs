//! The settings of a resource, and what changing each one means.

use serde::Serialize;
use serde_json::Value;

use crate::owner::{digest, is_blank, significant, to_json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    InPlace,
    /// The group's nodes are replaced, within its budget.
    RollsNodes,
    /// The resource is deleted and made again.
    Recreates,
    /// Only a new cluster could have it.
    Refused,
}

pub struct Field {
    name: &'static str,
    value: Value,
    effect: Effect,
    /// What plans print in place of the value.
    shown: Option<Value>,
    may_be_added: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub field: String,
    pub from: Value,
    pub to: Value,
    pub effect: Effect,
}

impl Field {
    pub fn new(name: &'static str, value: &impl Serialize) -> Self {
        Self { name, value: to_json(value), effect: Effect::InPlace, shown: None, may_be_added: false }
    }

    /// A field that cannot change. It is named by its path in the spec, where the refusal will point.
    pub fn fixed(path: &'static str, value: &impl Serialize) -> Self {
        Self { effect: Effect::Refused, ..Self::new(path, value) }
    }

    /// Lets a fixed field go from absent to set.
    pub fn once_set(self) -> Self {
        Self { may_be_added: true, ..self }
    }

    pub fn rolls(self) -> Self {
        Self { effect: Effect::RollsNodes, ..self }
    }

    pub fn recreates(self) -> Self {
        Self { effect: Effect::Recreates, ..self }
    }

    pub fn shown_as(self, shown: &impl Serialize) -> Self {
        Self { shown: Some(significant(to_json(shown))), ..self }
    }

    /// Keeps a value that may hold secrets out of plans, logs and status.
    pub fn hidden(self) -> Self {
        if is_blank(&self.value) {
            return self;
        }
        let shown = format!("(hidden, {})", digest(&self.value.to_string()));
        self.shown_as(&shown)
    }

    fn into_shown(self) -> Value {
        self.shown.unwrap_or(self.value)
    }
}

/// The differences between two resources of one kind or, with no live one, all that a new one will have.
pub fn changes(live: Option<Vec<Field>>, wanted: Vec<Field>) -> Vec<Change> {
    let change = |from: Value, to: Field, effect| Change { field: to.name.into(), from, to: to.into_shown(), effect };
    let Some(live) = live else {
        let all = wanted.into_iter().map(|field| change(Value::Null, field, Effect::InPlace));
        return all.filter(|change| !is_blank(&change.to)).collect();
    };
    (live.into_iter().zip(wanted))
        .filter(|(live, wanted)| live.value != wanted.value)
        .map(|(live, wanted)| {
            let effect = if wanted.may_be_added && live.value.is_null() { Effect::InPlace } else { wanted.effect };
            change(live.into_shown(), wanted, effect)
        })
        .collect()
}
