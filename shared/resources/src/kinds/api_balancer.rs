//! The network load balancer in front of a control plane on EC2, with its listener. Its ID is its DNS name.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancingv2::types::{
    Action, LoadBalancerSchemeEnum as Scheme, LoadBalancerStateEnum as State, ProtocolEnum,
};
use drover_cloud::{Result, ResultExt, timestamp};
use drover_spec::{Endpoint, Pairs};

use super::{
    elb::{self, API},
    listed,
};
use crate::{Kind, Live, Owner, Phase, Scope, field::Field, kind::TagEdit};

#[derive(Clone, Debug)]
pub struct ApiBalancer {
    pub endpoint: Endpoint,
    pub subnets: BTreeSet<String>,
    pub security_groups: BTreeSet<String>,
    /// The listener's port and target group. A new balancer has neither.
    pub port: Option<i32>,
    pub targets: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ApiBalancerExtra {
    arn: String,
    listener: Option<String>,
}

impl Kind for ApiBalancer {
    const NAME: &'static str = "api-balancer";
    type Extra = ApiBalancerExtra;

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let Some(settings) = &scope.spec.control_plane.load_balancer else { return Ok(Vec::new()) };
        let client = scope.aws.elb();
        let reply = client.describe_load_balancers().names(elb::name(scope.owner)).send().await.found()?;
        let Some(balancer) = reply.and_then(|reply| reply.load_balancers?.pop()) else { return Ok(Vec::new()) };
        let arn = balancer.load_balancer_arn().unwrap_or_default();
        let listeners = client.describe_listeners().load_balancer_arn(arn).send().await.found()?;
        let Some((listeners, tags)) = listeners.zip(elb::read_tags(scope, arn).await?) else { return Ok(Vec::new()) };

        // Listeners that someone added on other ports stay as they are.
        let listener = listeners.listeners().iter().max_by_key(|it| it.port == Some(settings.port.into()));
        let state = Self {
            endpoint: if balancer.scheme == Some(Scheme::Internal) { Endpoint::Private } else { Endpoint::Public },
            subnets: balancer.availability_zones().iter().filter_map(|zone| zone.subnet_id.clone()).collect(),
            security_groups: balancer.security_groups().iter().cloned().collect(),
            port: listener.and_then(|listener| listener.port),
            targets: listener.and_then(|listener| listener.default_actions().first()?.target_group_arn.clone()),
        };
        let reason = || balancer.state().and_then(|state| state.reason()).unwrap_or("AWS gives no reason").to_owned();
        let phase = match balancer.state().and_then(|state| state.code()) {
            Some(State::Provisioning) => Phase::Creating,
            Some(State::ActiveImpaired) => Phase::Degraded(reason()),
            Some(State::Failed) => {
                Phase::CreateFailed { reason: reason(), at: balancer.created_time().map_or(scope.now, timestamp) }
            }
            _ => Phase::Ready,
        };
        let extra = ApiBalancerExtra { arn: arn.into(), listener: listener.and_then(|it| it.listener_arn.clone()) };
        let id = balancer.dns_name().unwrap_or_default().to_lowercase();
        Ok(vec![Live { name: API.into(), phase, ..scope.live(id, tags, state, extra) }])
    }

    fn fields(&self) -> Vec<Field> {
        let Self { endpoint, subnets, security_groups, port, targets } = self;
        vec![
            Field::fixed("controlPlane.endpoint", endpoint),
            Field::new("subnets", subnets),
            Field::new("securityGroups", security_groups),
            Field::fixed("controlPlane.loadBalancer.port", port).once_set(),
            Field::new("targets", targets),
        ]
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        self.subnets.iter().chain(&self.security_groups).chain(&self.targets).cloned().collect()
    }

    // The listener follows as an update. Security groups cannot: a balancer made without any never takes one.
    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        (scope.aws.elb().create_load_balancer().name(elb::name(scope.owner)).r#type("network".into()))
            .scheme(if self.endpoint == Endpoint::Private { Scheme::Internal } else { Scheme::InternetFacing })
            .set_subnets(listed(self.subnets.clone()))
            .set_security_groups(listed(self.security_groups.clone()))
            .set_tags(elb::tags(tags))
            .send()
            .await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        let (client, arn) = (scope.aws.elb(), &live.extra.arn);
        if self.subnets != live.state.subnets {
            client.set_subnets().load_balancer_arn(arn).set_subnets(listed(self.subnets.clone())).send().await?;
        }
        if self.security_groups != live.state.security_groups {
            let groups = listed(self.security_groups.clone());
            client.set_security_groups().load_balancer_arn(arn).set_security_groups(groups).send().await?;
        }
        let forward = Action::builder().r#type("forward".into()).set_target_group_arn(self.targets.clone()).build();
        match &live.extra.listener {
            Some(_) if self.targets == live.state.targets => {}
            Some(listener) => {
                client.modify_listener().listener_arn(listener).default_actions(forward).send().await?;
            }
            None => {
                (client.create_listener().load_balancer_arn(arn).protocol(ProtocolEnum::Tcp).set_port(self.port))
                    .default_actions(forward)
                    .set_tags(elb::tags(&scope.owner.tags()))
                    .send()
                    .await?;
            }
        }
        Ok(None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        elb::retag(scope, &live.extra.arn, edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope.aws.elb().delete_load_balancer().load_balancer_arn(&live.extra.arn).send().await?;
        Ok(())
    }
}
