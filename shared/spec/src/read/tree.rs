//! YAML as a tree that keeps each scalar's own spelling, so that `1.30` and `012345678901` lose no digit.

use std::fmt;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use serde_saphyr::{Location, Spanned, UserMessageFormatter};

use super::MAX_BYTES;
use crate::{Position, Problem};

const MAX_DEPTH: usize = 32;
/// Counted after aliases and `nodeDefaults` are expanded, as is the text that they hold.
const MAX_VALUES: usize = 100_000;
const MAX_EXPANDED_BYTES: usize = 4 * MAX_BYTES;

#[derive(Clone, Debug)]
pub struct Node {
    pub content: Content,
    /// Where the value is written or, in a mapping, its key.
    pub at: Position,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    Scalar { text: String, value: Value },
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        if bytes.len() > MAX_BYTES {
            return Err(Problem::new("", format!("the file is larger than the limit of {} MiB", MAX_BYTES >> 20)));
        }
        let text = str::from_utf8(bytes)
            .map_err(|error| Problem::new("", format!("the file is not UTF-8: {error}")).hint("save it as UTF-8"))?;
        let text = text.trim_start_matches('\u{feff}');
        let options = serde_saphyr::options! {
            strict_booleans: true,
            non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_depth: MAX_DEPTH,
                max_nodes: MAX_VALUES,
                max_total_scalar_bytes: MAX_EXPANDED_BYTES,
                enforce_alias_anchor_ratio: false,
            },
        };
        // This leaves out empty documents, such as the one after a closing `---`.
        let mut documents = serde_saphyr::from_multiple_with_options(text, options)
            .map_err(|error| syntax_problem(&error, text))?
            .into_iter();
        match (documents.next(), documents.next().map(|second| Self::spelled(second, text))) {
            (Some(only), None) => Ok(Self::spelled(only, text)),
            (_, Some(second)) => Err(Problem {
                position: Some(second.at),
                ..Problem::new("", "a second YAML document starts here, and a file holds one cluster")
            }),
            (None, None) => {
                Err(Problem::new("", "the file is empty").hint("`drover init` prints a spec to start from"))
            }
        }
    }

    fn spelled(raw: Spanned<Raw>, source: &str) -> Self {
        let content = match raw.value {
            Raw::Null => Content::Null,
            Raw::Text(text) => Content::Scalar { value: text.clone().into(), text },
            Raw::Typed(value) => {
                let span = raw.defined.span();
                let range = span.byte_offset().zip(span.byte_len()).map(|(at, len)| at as usize..(at + len) as usize);
                let text = range.and_then(|range| source.get(range)).map_or_else(|| value.to_string(), String::from);
                Content::Scalar { text, value }
            }
            Raw::List(items) => Content::List(items.into_iter().map(|item| Self::spelled(item, source)).collect()),
            Raw::Map(entries) => Content::Map(
                (entries.into_iter())
                    .map(|(key, value)| (key.value, Self { at: position(key.defined), ..Self::spelled(value, source) }))
                    .collect(),
            ),
        };
        Self { content, at: position(raw.defined) }
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Scalar { text, .. } = &self.content { Some(text) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Content::Map(entries) = &self.content else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub fn take(&mut self, key: &str) -> Option<Self> {
        let node = self.get(key).cloned();
        self.retain(|name| name != key);
        node.filter(|node| !matches!(node.content, Content::Null))
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        if let Content::Map(entries) = &mut self.content {
            entries.retain(|(key, _)| keep(key));
        }
    }

    /// Merges `defaults` into each item of the list at `key`.
    pub fn give_defaults(&mut self, key: &str, defaults: &Self) -> Result<(), Problem> {
        let Content::Map(entries) = &mut self.content else { return Ok(()) };
        let Some((_, Self { content: Content::List(items), .. })) = entries.iter_mut().find(|(name, _)| name == key)
        else {
            return Ok(());
        };
        let (values, bytes) = defaults.size();
        if values * items.len() > MAX_VALUES || bytes * items.len() > MAX_EXPANDED_BYTES {
            return Err(Problem::new(key, "the groups are too large once each holds `nodeDefaults`").hint(limits()));
        }
        items.iter_mut().for_each(|item| item.merge_under(defaults));
        Ok(())
    }

    fn merge_under(&mut self, defaults: &Self) {
        let (Content::Map(own), Content::Map(defaults)) = (&mut self.content, &defaults.content) else { return };
        let index: std::collections::HashMap<String, usize> =
            own.iter().enumerate().map(|(index, (key, _))| (key.clone(), index)).collect();
        for (key, default) in defaults {
            match index.get(key) {
                Some(&index) => own[index].1.merge_under(default),
                None => own.push((key.clone(), default.clone())),
            }
        }
    }

    /// The number of values and the bytes of text.
    fn size(&self) -> (usize, usize) {
        let add = |sum: (usize, usize), (key, node): (&str, &Self)| {
            let (values, bytes) = node.size();
            (sum.0 + values, sum.1 + bytes + key.len())
        };
        match &self.content {
            Content::Null => (1, 0),
            Content::Scalar { text, .. } => (1, text.len()),
            Content::List(items) => items.iter().map(|item| ("", item)).fold((1, 0), add),
            Content::Map(entries) => entries.iter().map(|(key, node)| (key.as_str(), node)).fold((1, 0), add),
        }
    }

    /// The value as YAML itself types it.
    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Scalar { value, .. } => value.clone(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }
}

fn position(location: Location) -> Position {
    Position { line: location.line().max(1), column: location.column().max(1) }
}

fn limits() -> String {
    format!("a spec may nest {MAX_DEPTH} deep and expand to {MAX_VALUES} values and {} MiB", MAX_EXPANDED_BYTES >> 20)
}

fn syntax_problem(error: &serde_saphyr::Error, text: &str) -> Problem {
    let problem = if error.budget_breach().is_some() {
        Problem::new("", "the file is too deep or too large once its aliases are expanded").hint(limits())
    } else {
        Problem::new("", serde_saphyr::MessageFormatter::format_message(&UserMessageFormatter, error.original_error()))
    };
    // Text pasted from a web page often has one, and it cannot be seen.
    let pasted = text.lines().position(|line| line.contains('\u{a0}'));
    let hint =
        problem.hint.clone().or(pasted
            .map(|index| format!("line {} has a no-break space, which YAML does not take for a space", index + 1)));
    Problem { position: error.location().map(position), hint, ..problem }
}

/// Any YAML value, with the place of everything in it.
enum Raw {
    Null,
    Text(String),
    Typed(Value),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

impl<'de> de::Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Raw, E> {
        Ok(Raw::Typed(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Raw, E> {
        Ok(Raw::Typed(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Raw, E> {
        Ok(Raw::Typed(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Raw, E> {
        Ok(Raw::Typed(value.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.into()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Raw::Map)
    }
}
