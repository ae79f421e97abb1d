//! Looking at a cluster and planning for it. `drover plan`, `intake` and `reconcile` all plan through here.

use std::collections::BTreeMap;

use drover_cloud::{Error, Result};
use drover_nodes::Ledger;
use drover_resources::{Inputs, Plan, Scope, Surge, World, misaddressed, preflight};
use drover_spec::{Parsed, Problem};
use drover_store::{Inventory, Record};
use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::Context;

/// Reads the world and plans the way from it to the scope's spec.
pub async fn observe_and_plan(context: &Context, scope: &Scope<'_>, uploaded_at: Timestamp) -> Result<(World, Plan)> {
    let (world, ledger) =
        futures::try_join!(Box::pin(World::observe(scope)), Ledger::load(&context.store, scope.cluster_name()))?;
    let surges = scope.spec.groups().into_iter().map(|group| {
        let surge = Surge { nodes: ledger.surge(&group.name), ceiling: ledger.ceiling(&group.name) };
        (group.name, surge)
    });
    let inputs = Inputs {
        stack: &context.stack,
        spec: scope.spec,
        end: scope.end,
        uploaded_at,
        memory: scope.memory,
        surges: surges.collect(),
        function_rights: function_rights()?,
        now: scope.now,
    };
    let plan = drover_resources::plan(&inputs, &world);
    Ok((world, plan))
}

fn function_rights() -> Result<BTreeMap<&'static str, Vec<PolicyRule>>> {
    let parse = |list: &&str| {
        serde_saphyr::from_str::<Vec<PolicyRule>>(list).map_err(|error| Error::permanent(error.to_string()))
    };
    let each = drover_nodes::RBAC
        .iter()
        .map(|(function, lists)| Ok((*function, lists.iter().map(parse).collect::<Result<Vec<_>>>()?.concat())));
    each.collect()
}

/// What uploading `parsed` would do, or every reason to refuse it. It writes nothing.
pub async fn review(context: &Context, parsed: &Parsed, record: &Record) -> Result<Result<Plan, Vec<Problem>>> {
    let spec = &parsed.spec;
    let problems = misaddressed(&context.stack, spec);
    if !problems.is_empty() {
        return Ok(Err(parsed.locate(problems)));
    }
    let inventory = Inventory::load(&context.store, spec.name()).await?;
    let scope = Scope::new(&context.aws, &context.stack, spec, &inventory.memory);
    let (world, plan) = observe_and_plan(context, &scope, scope.now).await?;
    let mut problems = preflight(&scope, &world, record.tended_spec()).await?;
    problems.extend(plan.refusals());
    Ok(if problems.is_empty() { Ok(plan) } else { Err(parsed.locate(problems)) })
}
