//! From bytes to a spec, gathering every problem on the way.

mod shape;
mod tree;

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::Value;
use serde_path_to_error::Segment;

pub(crate) use self::shape::nearest;
use self::{
    shape::Shaper,
    tree::{Content, Node},
};
use crate::{Position, Problem, Spec, existing, rules, schema, self_hosted};

/// The largest spec that Drover reads.
pub const MAX_BYTES: usize = 1 << 20;
/// Reading stops after this many problems, so that a bad file costs no more than a good one.
const MAX_PROBLEMS: usize = 50;

/// A valid spec that remembers where each setting was written.
#[derive(Debug)]
pub struct Parsed {
    pub spec: Spec,
    positions: Positions,
}

impl Parsed {
    /// Gives problems that were found later their place in the text, and puts them in its order.
    pub fn locate(&self, problems: Vec<Problem>) -> Vec<Problem> {
        self.positions.locate(problems)
    }
}

/// Reads a spec from YAML or JSON.
pub fn parse(bytes: &[u8]) -> Result<Parsed, Vec<Problem>> {
    let mut root = Node::parse(bytes).map_err(|problem| vec![problem])?;
    if root.get("apiVersion").and_then(Node::text).is_some_and(|version| version.starts_with("eksctl.io/")) {
        let problem = Problem::new("apiVersion", "this is an eksctl file, not a Drover spec");
        return Err(vec![problem.hint("convert it with `drover import eksctl FILE`")]);
    }
    root.retain(|key| !key.starts_with("x-"));

    let kind = root.get("controlPlane").and_then(|plane| plane.get("type")?.text());
    let is_existing = kind.is_some_and(|kind| kind.eq_ignore_ascii_case("existing"));
    let is_ec2 = kind.is_some_and(|kind| kind.eq_ignore_ascii_case("ec2"));
    let (mut shaper, mut schema) = (Shaper::default(), schema::for_type(is_existing));
    self_hosted::restrict(&mut schema, is_ec2);
    if let Some(defaults) = root.take("nodeDefaults") {
        shaper.shape(&defaults, &schema::defaults_schema(&schema), "nodeDefaults");
        root.give_defaults("nodeGroups", &defaults).map_err(|problem| vec![problem])?;
    }
    let mut value = shaper.shape(&root, &schema, "");
    value.iter_mut().filter(|_| is_existing).for_each(existing::complete);
    value.iter_mut().filter(|_| is_ec2).for_each(self_hosted::complete);
    let Shaper { mut problems, positions, .. } = shaper;

    let spec = value.and_then(|value| deserialize(value, &mut problems));
    if let Some(spec) = &spec {
        // A setting that could not be read looks absent to the rules, which would blame its surroundings.
        let unread = problems.iter().map(|problem| problem.path.clone()).collect_vec();
        let is_echo = |problem: &Problem| unread.iter().any(|path| path.starts_with(&problem.path));
        problems.extend(rules::check(spec).into_iter().filter(|problem| !is_echo(problem)));
    }
    match spec {
        Some(spec) if problems.is_empty() => Ok(Parsed { spec, positions }),
        _ => Err(positions.locate(problems)),
    }
}

/// Reads any YAML within a spec's limits. A number that would lose its spelling, such as `1.30`, stays text.
pub fn read_yaml(bytes: &[u8]) -> Result<Value, Problem> {
    fn spelled(node: &Node) -> Value {
        match &node.content {
            Content::Scalar { text, value: Value::Number(number) } if number.to_string() != *text => {
                text.as_str().into()
            }
            Content::List(items) => items.iter().map(spelled).collect(),
            Content::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), spelled(node))).collect(),
            _ => node.to_json(),
        }
    }
    Ok(spelled(&Node::parse(bytes)?))
}

/// Serde stops at the first value that its type refuses. Drops that value and goes again, to find them all.
fn deserialize(mut value: Value, problems: &mut Vec<Problem>) -> Option<Spec> {
    while problems.len() < MAX_PROBLEMS {
        let error = match serde_path_to_error::deserialize(&value) {
            Ok(spec) => return Some(spec),
            Err(error) => error,
        };
        let message = error.inner().to_string();
        if message.starts_with("missing field") && !problems.is_empty() {
            return None;
        }
        let at = error.path().to_string();
        if problems.iter().all(|problem| problem.path != at) {
            problems.push(Problem::new(at, message));
        }

        let path = error.path().iter().collect_vec();
        let last_key = path.iter().rposition(|segment| matches!(segment, Segment::Map { .. }))?;
        let parent = path[..last_key].iter().try_fold(&mut value, |value, segment| match segment {
            Segment::Seq { index } => value.get_mut(index),
            other => value.get_mut(other.to_string()),
        })?;
        parent.as_object_mut()?.remove(&path[last_key].to_string())?;
    }
    None
}

/// Where each path was written.
#[derive(Debug, Default)]
struct Positions(HashMap<String, Position>);

impl Positions {
    fn locate(&self, problems: Vec<Problem>) -> Vec<Problem> {
        (problems.into_iter())
            .map(|problem| Problem { position: problem.position.or_else(|| self.nearest(&problem.path)), ..problem })
            .sorted_by_key(|problem| problem.position)
            // A fault in `nodeDefaults`, or under an anchor, shows in every group that takes it.
            .unique_by(|problem| (problem.position.map(|at| (at.line, at.column)), problem.message.clone()))
            .take(MAX_PROBLEMS)
            .collect()
    }

    fn nearest(&self, mut path: &str) -> Option<Position> {
        loop {
            if let Some(position) = self.0.get(path) {
                return Some(*position);
            }
            path = &path[..path.rfind(['.', '['])?];
        }
    }
}
