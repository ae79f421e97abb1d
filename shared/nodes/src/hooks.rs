//! Our lifecycle hooks on `asg` groups. No other hook is ever completed or kept alive.

use drover_cloud::{Aws, Error, Result, ResultExt};
use drover_store::{Document, Store};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::PerInstance;

pub const LAUNCH_HOOK: &str = "drover-launch";
pub const TERMINATE_HOOK: &str = "drover-terminate";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Transition {
    Launch,
    /// A launch into a warm pool, which makes no Node.
    Warm,
    Terminate,
}

impl Transition {
    pub(crate) fn of_hook(name: &str) -> Option<Self> {
        [Self::Launch, Self::Terminate].into_iter().find(|transition| transition.hook() == name)
    }

    fn hook(self) -> &'static str {
        match self {
            Self::Launch | Self::Warm => LAUNCH_HOOK,
            Self::Terminate => TERMINATE_HOOK,
        }
    }
}

/// An instance that the launch hook holds until its Node is Ready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub fleet: String,
    pub since: Timestamp,
}

impl Document for Launch {
    const FORMAT: u32 = 1;
}

impl PerInstance for Launch {
    fn folder(cluster: &str) -> String {
        Store::key(cluster, "launches/")
    }
}

/// A hook's hold on one instance. One that has already ended counts as done.
pub struct Action<'a> {
    pub transition: Transition,
    pub fleet: &'a str,
    pub instance: &'a str,
}

impl Action<'_> {
    pub async fn proceed(&self, aws: &Aws) -> Result<()> {
        self.complete(aws, "CONTINUE").await
    }

    /// Has Auto Scaling terminate a launching instance and try another.
    pub async fn abandon(&self, aws: &Aws) -> Result<()> {
        self.complete(aws, "ABANDON").await
    }

    async fn complete(&self, aws: &Aws, result: &str) -> Result<()> {
        let request = aws.autoscaling().complete_lifecycle_action().lifecycle_action_result(result);
        let request = request.auto_scaling_group_name(self.fleet).lifecycle_hook_name(self.transition.hook());
        request.instance_id(self.instance).send().await.unless(has_ended)?;
        Ok(())
    }

    pub async fn heartbeat(&self, aws: &Aws) -> Result<()> {
        let request = aws.autoscaling().record_lifecycle_action_heartbeat();
        let request = request.auto_scaling_group_name(self.fleet).lifecycle_hook_name(self.transition.hook());
        request.instance_id(self.instance).send().await.unless(has_ended)?;
        Ok(())
    }
}

/// Whether terminating an instance through this group would leave it running until we have drained it.
pub async fn holds_terminations(aws: &Aws, fleet: &str) -> Result<bool> {
    let reply =
        aws.autoscaling().describe_lifecycle_hooks().auto_scaling_group_name(fleet).send().await.unless(has_ended)?;
    Ok(reply.is_some_and(|reply| {
        reply.lifecycle_hooks().iter().any(|hook| hook.lifecycle_hook_name() == Some(TERMINATE_HOOK))
    }))
}

/// Auto Scaling has this one code for an action, a hook or a group that is no more.
fn has_ended(error: &Error) -> bool {
    error.is("ValidationError")
}
