//! Refuses in seconds, and at its line, what AWS would refuse minutes later or what the stack does not allow.

mod foreign;
mod machines;
mod placement;
mod rights;
mod self_hosted;
mod versions;
mod workloads;

use drover_cloud::Result;
use drover_spec::{Problem, Spec};

use crate::{Scope, World};

/// Reads a little more from AWS, and writes nothing. `in_force` is the spec that the new one would replace.
pub async fn preflight(scope: &Scope<'_>, world: &World, in_force: Option<&Spec>) -> Result<Vec<Problem>> {
    let mut problems = foreign::check(scope, world, in_force);
    if problems.is_empty() {
        problems = self_hosted::changes(scope.spec, in_force);
    }
    if !problems.is_empty() || scope.spec.is_existing() {
        return Ok(problems);
    }
    let control_plane = async {
        match scope.spec.is_self_hosted() {
            true => self_hosted::check(scope, world).await,
            false => versions::check(scope, world, in_force).await,
        }
    };
    let (control_plane, placement, machines) = futures::try_join!(
        Box::pin(control_plane),
        Box::pin(placement::check(scope, world)),
        Box::pin(machines::check(scope, world)),
    )?;
    Ok([rights::check(scope, world), workloads::check(scope, world), control_plane, placement, machines].concat())
}

/// What can be refused without reading anything: a spec meant for another stack.
pub fn misaddressed(stack: &drover_cloud::Stack, spec: &Spec) -> Vec<Problem> {
    let wanted =
        [("account", &spec.metadata.account, &stack.account), ("region", &spec.metadata.region, &stack.region)];
    (wanted.into_iter().filter(|(_, wanted, actual)| wanted.as_ref().is_some_and(|wanted| wanted != *actual)))
        .map(|(key, _, actual)| {
            Problem::new(format!("metadata.{key}"), format!("the stack `{}` is in the {key} `{actual}`", stack.name))
        })
        .collect()
}
