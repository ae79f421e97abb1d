//! Fits a YAML tree to the schema: each scalar becomes what its field wants, and each misfit a problem.

use std::collections::HashMap;

use itertools::Itertools;
use regex_lite::Regex;
use serde_json::{Map, Value};

use super::{
    MAX_PROBLEMS, Positions,
    tree::{Content, Node},
};
use crate::{Problem, forms::EXPECTS, schema::REFUSED};

/// Bounds the memory that the positions under a long key can take.
const MAX_PATH: usize = 256;

#[derive(Default)]
pub struct Shaper {
    pub problems: Vec<Problem>,
    pub positions: Positions,
    patterns: HashMap<String, Regex>,
}

impl Shaper {
    /// The value of `node` as `schema` wants it, or nothing if it cannot be read.
    pub fn shape(&mut self, node: &Node, schema: &Value, path: &str) -> Option<Value> {
        if self.problems.len() > MAX_PROBLEMS {
            return None;
        }
        self.positions.0.insert(path.into(), node.at);
        if let Some(reason) = schema[REFUSED].as_str() {
            self.problems.push(Problem::new(path, format!("`{}` {reason}", path.rsplit('.').next().unwrap_or(path))));
            return None;
        }
        let wanted = schema["type"].as_str().or_else(|| schema["type"][0].as_str());
        let shaped = match (wanted, &node.content) {
            (None, _) => {
                self.note_positions(node, path);
                Ok(node.to_json())
            }
            (Some("object"), Content::Map(entries)) => return Some(self.mapping(entries, schema, path)),
            (Some("array"), Content::List(items)) => return Some(self.list(items, schema, path)),
            (Some("string"), Content::Scalar { text, .. }) => self.text(text, schema),
            (Some("integer"), Content::Scalar { text, .. }) => integer(text, schema),
            (Some("boolean"), Content::Scalar { text, .. }) => boolean(text),
            (Some(wanted), found) => Err(format!("expected {}, found {}", noun(wanted), describe(found))),
        };
        shaped.map_err(|message| self.problems.push(Problem::new(path, message))).ok()
    }

    /// Lets a problem inside a value that has no schema point at its own line.
    fn note_positions(&mut self, node: &Node, path: &str) {
        self.positions.0.insert(path.into(), node.at);
        match &node.content {
            _ if path.len() > MAX_PATH => {}
            Content::List(items) => {
                (0..).zip(items).for_each(|(index, it)| self.note_positions(it, &format!("{path}[{index}]")))
            }
            Content::Map(entries) => {
                entries.iter().for_each(|(key, it)| self.note_positions(it, &format!("{path}.{key}")))
            }
            _ => {}
        }
    }

    fn mapping(&mut self, entries: &[(String, Node)], schema: &Value, path: &str) -> Value {
        let child = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
        let mut shaped = Map::new();
        let mut given = Vec::new();
        for (key, node) in entries {
            let Some(key) = self.known_key(key, node, schema, &child(key)) else { continue };
            let field = schema["properties"].get(key);
            // `labels:` with nothing under it means the same as leaving it out.
            if field.is_some() && matches!(node.content, Content::Null) {
                continue;
            }
            given.push(key);
            let value = self.shape(node, field.unwrap_or(&schema["additionalProperties"]), &child(key));
            shaped.extend(value.map(|value| (key.to_owned(), value)));
        }
        for key in words(&schema["required"]).filter(|key| !given.contains(key)) {
            let choices = words(&schema["properties"][key]["enum"]).map(|word| format!("`{word}`")).join(", ");
            let hint = (!choices.is_empty()).then(|| format!("it takes {choices}"));
            self.problems.push(Problem { hint, ..Problem::new(path, format!("`{key}` is required")) });
        }
        shaped.into()
    }

    /// The key itself or, after reporting it, the one that was likely meant, so that no second problem follows.
    fn known_key<'a>(&mut self, key: &'a str, node: &Node, schema: &'a Value, path: &str) -> Option<&'a str> {
        if schema["additionalProperties"] != false || schema["properties"].get(key).is_some() {
            return Some(key);
        }
        if self.problems.len() > MAX_PROBLEMS {
            return None;
        }
        let known = schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        let meant = nearest(key, known.chain((!path.contains('.')).then_some("nodeDefaults")));
        let hint = meant.map(|meant| format!("did you mean `{meant}`?"));
        self.problems.push(Problem {
            hint,
            position: Some(node.at),
            ..Problem::new(path, format!("unknown key `{key}`"))
        });
        let close = |meant: &&str| strsim::damerau_levenshtein(&key.to_lowercase(), &meant.to_lowercase()) <= 2;
        meant.filter(close).filter(|meant| schema["properties"].get(meant).is_some())
    }

    fn list(&mut self, items: &[Node], schema: &Value, path: &str) -> Value {
        let count = items.len() as u64;
        if let Some(least) = schema["minItems"].as_u64().filter(|least| count < *least) {
            self.problems.push(Problem::new(path, format!("the list needs at least {least} item")));
        }
        if let Some(most) = schema["maxItems"].as_u64().filter(|most| count > *most) {
            self.problems.push(Problem::new(path, format!("the list has {count} items, and the limit is {most}")));
        }
        let shape = |(index, item)| self.shape(item, &schema["items"], &format!("{path}[{index}]"));
        // One unreadable item would shift the positions of the rest, so it stands as null.
        items.iter().enumerate().map(shape).map(Option::unwrap_or_default).collect()
    }

    fn text(&mut self, text: &str, schema: &Value) -> Result<Value, String> {
        if schema.get("enum").is_some() {
            // `TCP` and `NO_SCHEDULE`, as AWS spells them, can mean only one thing.
            let fold = |word: &str| word.replace(['_', '-'], "").to_lowercase();
            let choices = || words(&schema["enum"]).map(|word| format!("`{word}`")).join(", ");
            let word = words(&schema["enum"]).find(|word| fold(word) == fold(text));
            return word.map(Value::from).ok_or_else(|| format!("`{text}` is not one of {}", choices()));
        }
        if let (Some(pattern), Some(expects)) = (schema["pattern"].as_str(), schema[EXPECTS].as_str()) {
            let compile = || Regex::new(pattern).expect("the schema's patterns are valid");
            if !self.patterns.entry(pattern.into()).or_insert_with(compile).is_match(text) {
                return Err(format!("`{text}` is not {expects}"));
            }
        }
        Ok(text.into())
    }
}

fn integer(text: &str, schema: &Value) -> Result<Value, String> {
    let number: i64 = text.parse().map_err(|_| format!("`{text}` is not a whole number"))?;
    match (schema["minimum"].as_i64(), schema["maximum"].as_i64()) {
        (Some(least), _) if number < least => Err(format!("{number} is below the minimum of {least}")),
        (_, Some(most)) if number > most => Err(format!("{number} is above the maximum of {most}")),
        _ => Ok(number.into()),
    }
}

fn boolean(text: &str) -> Result<Value, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true.into()),
        "false" | "no" | "off" => Ok(false.into()),
        _ => Err(format!("`{text}` is not `true` or `false`")),
    }
}

fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

pub fn nearest<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let key = key.to_lowercase();
    (known.map(|name| (strsim::jaro_winkler(&key, &name.to_lowercase()), name)))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

fn noun(schema_type: &str) -> &'static str {
    match schema_type {
        "object" => "a mapping",
        "array" => "a list",
        "integer" => "a whole number",
        "boolean" => "`true` or `false`",
        _ => "text",
    }
}

fn describe(content: &Content) -> String {
    match content {
        Content::Null => "nothing".into(),
        Content::Scalar { text, .. } => format!("`{text}`"),
        Content::List(_) => "a list".into(),
        Content::Map(_) => "a mapping".into(),
    }
}
