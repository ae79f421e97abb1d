//! What EC2 says of instances.

use std::{collections::BTreeMap, time::Duration};

use aws_sdk_ec2::{
    config::{Builder, retry::RetryConfig, timeout::TimeoutConfig},
    types::{self, Filter, InstanceStateName},
};
use drover_cloud::{Aws, CLUSTER_TAG, Result, STACK_TAG, Stack, timestamp};
use jiff::Timestamp;

use crate::status::NodeStatus;

/// The most values that EC2 takes in a filter.
const FILTER_VALUES: usize = 200;

#[derive(Clone, Debug, Default)]
pub struct Instance {
    pub id: String,
    pub state: State,
    /// Its first launch, which stopping and starting do not move.
    pub launched: Timestamp,
    /// The usual name of its Node.
    pub private_dns_name: Option<String>,
    pub image: Option<String>,
    pub reservation: Option<String>,
    pub fleet: Option<String>,
    tags: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    #[default]
    Up,
    GoingDown,
    Stopped,
    Terminated,
}

impl Instance {
    /// The cluster that its tags name, if they also name this stack.
    pub fn cluster(&self, stack: &Stack) -> Option<&str> {
        self.tags.get(CLUSTER_TAG).filter(|_| self.tags.get(STACK_TAG) == Some(&stack.name)).map(String::as_str)
    }

    fn new(mut instance: types::Instance) -> Option<Self> {
        let tags = instance.tags.take().into_iter().flatten();
        let mut tags: BTreeMap<_, _> = tags.filter_map(|tag| Some((tag.key?, tag.value?))).collect();
        let attachments = instance.network_interfaces().iter().filter_map(|interface| interface.attachment());
        let primary = attachments.filter(|it| it.device_index() == Some(0)).filter_map(|it| it.attach_time());
        Some(Self {
            launched: primary.chain(instance.launch_time()).map(timestamp).min()?,
            state: match instance.state()?.name()? {
                InstanceStateName::Stopping | InstanceStateName::ShuttingDown => State::GoingDown,
                InstanceStateName::Stopped => State::Stopped,
                InstanceStateName::Terminated => State::Terminated,
                _ => State::Up,
            },
            id: instance.instance_id?,
            private_dns_name: instance.private_dns_name.filter(|name| !name.is_empty()),
            image: instance.image_id,
            reservation: instance.capacity_reservation_id,
            fleet: tags.remove("aws:autoscaling:groupName"),
            tags,
        })
    }
}

/// What is known of an instance without asking EC2.
impl From<&NodeStatus> for Instance {
    fn from(node: &NodeStatus) -> Self {
        let (id, fleet) = (node.instance.clone(), Some(node.fleet.clone()));
        Self { id, fleet, launched: node.launched, private_dns_name: node.node.clone(), ..Self::default() }
    }
}

/// Those of `ids` that EC2 knows, by ID. It learns of a new instance late, and forgets one soon after its end.
pub async fn by_id<'a>(aws: &Aws, ids: impl IntoIterator<Item = &'a str>) -> Result<BTreeMap<String, Instance>> {
    describe(aws, "instance-id", ids).await
}

pub async fn in_reservations<'a>(
    aws: &Aws,
    ids: impl IntoIterator<Item = &'a str>,
) -> Result<BTreeMap<String, Instance>> {
    describe(aws, "capacity-reservation-id", ids).await
}

/// Uses a filter, since one unknown ID in a plain list fails the whole call. It gives up quickly: a spot warning
/// cannot wait out a throttled EC2, and every caller tries again.
async fn describe<'a>(
    aws: &Aws,
    filter: &str,
    values: impl IntoIterator<Item = &'a str>,
) -> Result<BTreeMap<String, Instance>> {
    let values: Vec<String> = values.into_iter().map(String::from).collect();
    let mut found = BTreeMap::new();
    for chunk in values.chunks(FILTER_VALUES) {
        let mut token = None;
        loop {
            let hasty = Builder::new()
                .retry_config(
                    RetryConfig::standard().with_max_attempts(2).with_initial_backoff(Duration::from_millis(200)),
                )
                .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(Duration::from_secs(4)).build());
            let request = aws.ec2().describe_instances().max_results(1000).set_next_token(token);
            let request = request.filters(Filter::builder().name(filter).set_values(Some(chunk.to_vec())).build());
            let page = request.customize().config_override(hasty).send().await?;
            let instances = page.reservations.into_iter().flatten().flat_map(|it| it.instances.unwrap_or_default());
            found.extend(instances.filter_map(Instance::new).map(|instance| (instance.id.clone(), instance)));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                break;
            }
        }
    }
    Ok(found)
}
