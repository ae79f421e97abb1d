//! Manifest files that cannot be used, and accounts that the cluster could never admit.

use drover_spec::Problem;

use crate::{Scope, World, blueprint::workloads::IGNORES_AWS_AUTH, workloads::Object};

pub fn check(scope: &Scope, world: &World) -> Vec<Problem> {
    let (spec, mut problems) = (scope.spec, Vec::new());
    for (index, manifest) in spec.kubernetes.manifests.iter().enumerate() {
        let path =
            format!("kubernetes.manifests[{index}].{}", if manifest.file.is_some() { "file" } else { "objects" });
        let bodies = match world.sources.files.get(&manifest.name) {
            None => manifest.objects.iter().cloned().map(Into::into).collect(),
            Some(Ok(bodies)) => bodies.clone(),
            Some(Err(reason)) => {
                problems.push(Problem::new(path, reason));
                continue;
            }
        };
        for (number, body) in (1..).zip(bodies) {
            let unknown = spec.unknown_references(body.clone(), "", manifest.before_nodes).into_iter();
            let faults = unknown.chain(Object::new(body).err().map(|reason| Problem::new("", reason)));
            let place = |fault: Problem| Problem {
                path: path.clone(),
                message: format!("object {number}: {}", fault.message),
                ..fault
            };
            problems.extend(faults.map(place));
        }
    }
    if world.sources.ignores_aws_auth && !spec.access.accounts.is_empty() {
        let hint = "list the account's roles in `access.entries`, or make a cluster of another name";
        problems.push(Problem::new("access.accounts", IGNORES_AWS_AUTH).hint(hint));
    }
    problems
}
