//! A spec as a person would write it: keys in the usual order, short lists on one line, and no default spelled out.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Map, Value};

use crate::output::plain;

/// Lines to put above settings, by a path such as `nodeGroups[0].ssh`. The empty path is the top of the file.
pub type Comments = BTreeMap<String, Vec<String>>;

/// These keys come first, in this order. The rest follow alphabetically.
const ORDER: &str = "apiVersion kind metadata name namespace key value principalARN type account region version \
    endpoint controlPlane vpcId cidr privateSubnets publicSubnets network admins access instanceTypes spot minSize \
    maxSize initialSize size maxLifetime iam addons rotation nodeDefaults nodeGroups";
const LONGEST_INLINE_LIST: usize = 72;

/// `spec` may be incomplete, which is why it is not a `Spec`.
pub fn spec(spec: &Value, comments: &Comments) -> String {
    let mut writer = Writer { text: String::new(), comments: comments.clone() };
    writer.comment("", "");
    if let Some(Value::Object(fields)) = without_defaults(spec, &drover_spec::editor_schema()) {
        writer.mapping(&fields, "", "", "");
    }
    // A comment on something that was left out must not be lost.
    for path in writer.comments.keys().cloned().collect_vec() {
        writer.comment(&path, "");
    }
    writer.text
}

/// Nothing if leaving the value out would mean the same. What the schema does not describe is kept whole.
fn without_defaults(value: &Value, schema: &Value) -> Option<Value> {
    match value {
        _ if value.is_null() || schema.get("default") == Some(value) => None,
        Value::Object(fields) if schema.get("properties").is_some() => {
            let keep = |(key, field): (&String, &Value)| {
                Some((key.clone(), without_defaults(field, &schema["properties"][key])?))
            };
            let kept: Map<_, _> = fields.iter().filter_map(keep).collect();
            (!kept.is_empty() || !schema["default"].is_object()).then(|| kept.into())
        }
        Value::Array(items) => {
            Some(items.iter().map(|it| without_defaults(it, &schema["items"]).unwrap_or_else(|| it.clone())).collect())
        }
        _ => Some(value.clone()),
    }
}

struct Writer {
    text: String,
    comments: Comments,
}

impl Writer {
    fn comment(&mut self, path: &str, indent: &str) {
        for line in self.comments.remove(path).unwrap_or_default() {
            self.text += &format!("{indent}# {}\n", plain(line).replace(is_unprintable, "?"));
        }
    }

    /// `lead` begins the first line, and `indent` the others.
    fn mapping(&mut self, fields: &Map<String, Value>, path: &str, lead: &str, indent: &str) {
        let rank = |key: &str| ORDER.split_whitespace().position(|it| it == key).unwrap_or(usize::MAX);
        for (index, (key, value)) in fields.iter().sorted_by_key(|(key, _)| rank(key)).enumerate() {
            let at = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            if path.is_empty() && rank(key) > rank("metadata") {
                self.text.push('\n');
            }
            self.comment(&at, indent);
            self.text += &format!("{}{}:", if index == 0 { lead } else { indent }, quoted(key));
            self.value(value, &at, &format!("{indent}  "));
        }
    }

    /// Writes what follows a key or a dash.
    fn value(&mut self, value: &Value, path: &str, indent: &str) {
        let has_comments =
            self.comments.keys().any(|it| it.strip_prefix(path).is_some_and(|rest| rest.starts_with('[')));
        match (value, inline(value).filter(|_| !(has_comments && value.get(0).is_some()))) {
            (Value::String(text), _) if fits_a_block(text) => {
                self.text += if text.ends_with('\n') { " |\n" } else { " |-\n" };
                text.lines().for_each(|line| self.text += &format!("{indent}{line}\n"));
            }
            (_, Some(line)) => self.text += &format!(" {line}\n"),
            (Value::Object(fields), _) => {
                self.text.push('\n');
                self.mapping(fields, path, indent, indent);
            }
            (list, _) => {
                self.text.push('\n');
                for (index, item) in list.as_array().into_iter().flatten().enumerate() {
                    self.item(item, &format!("{path}[{index}]"), indent);
                }
            }
        }
    }

    fn item(&mut self, item: &Value, path: &str, indent: &str) {
        self.comment(path, indent);
        let inner = format!("{indent}  ");
        match item {
            Value::Object(fields) if !fields.is_empty() => self.mapping(fields, path, &format!("{indent}- "), &inner),
            _ => {
                self.text += &format!("{indent}-");
                self.value(item, path, &inner);
            }
        }
    }
}

fn inline(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(quoted(text)),
        Value::Object(fields) => fields.is_empty().then(|| "{}".into()),
        Value::Array(items) => {
            let words: Vec<_> = items.iter().map(inline).collect::<Option<_>>()?;
            let line = format!("[{}]", words.join(", "));
            (line.len() <= LONGEST_INLINE_LIST && !line.contains("\\n")).then_some(line)
        }
        other => Some(other.to_string()),
    }
}

/// Bare only where no YAML reader could take it for anything but this text.
fn quoted(text: &str) -> String {
    const KEYWORDS: [&str; 12] =
        ["true", "false", "yes", "no", "on", "off", "y", "n", "null", "inf", "infinity", "nan"];
    let after_digits = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_duration = after_digits != text && ["s", "m", "h", "d"].contains(&after_digits);
    let is_bare = (text.starts_with(|c: char| c.is_ascii_alphabetic()) || text.contains('/') || is_duration)
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c))
        && !text.starts_with(['-', '.', ':'])
        && !text.ends_with(':')
        && !KEYWORDS.contains(&text.to_lowercase().as_str());
    if is_bare {
        return text.into();
    }
    let escape = |c: char| if is_unprintable(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    Value::from(text).to_string().chars().map(escape).collect()
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && text.lines().last().is_some_and(|line| !line.trim().is_empty())
        && !text.contains(|c| c != '\n' && is_unprintable(c))
}

fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn every_example_means_the_same_once_printed() {
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap() {
            let path = file.unwrap().path();
            if path.extension().is_some_and(|it| it == "yaml") {
                let example = drover_spec::parse(&std::fs::read(&path).unwrap()).unwrap().spec;
                let printed = spec(&example.written_out(), &Comments::new());
                assert_eq!(drover_spec::parse(printed.as_bytes()).unwrap().spec, example, "{printed}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_stays_text(text in "[ad1/ \n\t#:'\"\\\\,\\[{&*!|>.\u{85}\u{1b}\u{2028}é-]{0,8}|yes|null|1e3|~") {
            let value = json!({ "x": { "list": [text, { "deep": [text] }], "alone": text, format!("k{text}"): 1 } });
            let printed = spec(&value, &Comments::from([("x.alone".into(), vec![text])]));
            prop_assert_eq!(drover_spec::read_yaml(printed.as_bytes()), Ok(value), "{}", printed);
        }
    }
}
