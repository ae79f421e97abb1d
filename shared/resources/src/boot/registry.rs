//! Registry credentials, which a node reads from Secrets Manager as it boots. Drover itself never sees them.

use drover_spec::NodeGroup;
use serde_json::json;

use crate::{Owner, policy::Policy};

/// The stack's boundary lets roles read the secrets under this prefix and no others. The functions cannot read them.
fn secret_name(owner: Owner, name: &str) -> String {
    format!("drover-registries/{}/{name}", owner.stack.name)
}

/// What the group's role needs. Secrets Manager ends an ARN with six characters of its own.
pub fn policy(owner: Owner, group: &NodeGroup) -> Option<Policy> {
    let name = secret_name(owner, group.registry_credentials.as_ref()?);
    let secret = owner.stack.arn("secretsmanager", &format!("secret:{name}-??????"));
    Some(Policy::of([json!({ "Effect": "Allow", "Action": "secretsmanager:GetSecretValue", "Resource": secret })]))
}

/// The group, with a first command that puts the secret where the kubelet looks for credentials.
pub fn with_credentials(owner: Owner, group: &NodeGroup) -> NodeGroup {
    let mut group = group.clone();
    if let Some(name) = &group.registry_credentials {
        // Validation allows nothing in a name that a shell would read.
        let (secret, region) = (secret_name(owner, name), &owner.stack.region);
        let command = format!(
            "mkdir -p /var/lib/kubelet
(umask 077 && AWS_MAX_ATTEMPTS=10 aws secretsmanager get-secret-value --region {region} --secret-id {secret} \
--query SecretString --output text > /var/lib/kubelet/config.json)"
        );
        group.pre_bootstrap_commands.insert(0, command);
    }
    group
}
