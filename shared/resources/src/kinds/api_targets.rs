//! The target group that holds the members of a control plane on EC2, and their health check.

use drover_cloud::{Result, ResultExt};
use drover_spec::Pairs;
use serde::Serialize;

use super::elb::{self, API};
use crate::{Kind, Live, Owner, Scope, field::Field, kind::TagEdit};

const CHECK_EVERY_SECONDS: i32 = 10;
const CHECK_TIMEOUT_SECONDS: i32 = 5;
const CHECKS_TO_TURN: i32 = 2;

#[derive(Clone, Debug)]
pub struct ApiTargets {
    pub vpc: String,
    pub port: i32,
    pub check: TargetCheck,
    /// Only those that Drover sets.
    pub attributes: Pairs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TargetCheck {
    pub protocol: String,
    pub port: String,
    pub path: Option<String>,
}

impl ApiTargets {
    pub fn attributes(deregistration_seconds: i64) -> Pairs {
        let attributes = [
            ("deregistration_delay.timeout_seconds", &*deregistration_seconds.to_string()),
            // Watches never end by themselves.
            ("deregistration_delay.connection_termination.enabled", "true"),
            ("load_balancing.cross_zone.enabled", "true"),
            // With the client's address kept, a member could not reach itself through the balancer.
            ("preserve_client_ip.enabled", "false"),
        ];
        attributes.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
    }
}

impl Kind for ApiTargets {
    const NAME: &'static str = "target-group";
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        if !scope.spec.is_self_hosted() {
            return Ok(Vec::new());
        }
        let client = scope.aws.elb();
        let reply = client.describe_target_groups().names(elb::name(scope.owner)).send().await.found()?;
        let Some(group) = reply.and_then(|reply| reply.target_groups?.pop()) else { return Ok(Vec::new()) };
        let arn = group.target_group_arn().unwrap_or_default();
        let attributes = client.describe_target_group_attributes().target_group_arn(arn).send().await.found()?;
        let Some((attributes, tags)) = attributes.zip(elb::read_tags(scope, arn).await?) else { return Ok(Vec::new()) };

        let ours = Self::attributes(0);
        let attributes = attributes.attributes().iter().filter_map(|it| it.key.clone().zip(it.value.clone()));
        let protocol = group.health_check_protocol().map(ToString::to_string).unwrap_or_default();
        let state = Self {
            vpc: group.vpc_id().unwrap_or_default().into(),
            port: group.port.unwrap_or_default(),
            check: TargetCheck {
                port: group.health_check_port().unwrap_or_default().into(),
                path: group.health_check_path.clone().filter(|_| protocol != "TCP"),
                protocol,
            },
            attributes: attributes.filter(|(key, _)| ours.contains_key(key)).collect(),
        };
        Ok(vec![Live { name: API.into(), ..scope.live(arn, tags, state, ()) }])
    }

    fn fields(&self) -> Vec<Field> {
        let Self { vpc, port, check, attributes } = self;
        vec![
            Field::fixed("network.vpcId", vpc),
            Field::fixed("controlPlane.loadBalancer.targetPort", port),
            Field::new("healthCheck", check),
            Field::new("attributes", attributes),
        ]
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        vec![self.vpc.clone()]
    }

    // The attributes follow as an update.
    async fn create(&self, scope: &Scope<'_>, _: &str, tags: &Pairs) -> Result<()> {
        (scope.aws.elb().create_target_group().name(elb::name(scope.owner)).vpc_id(&self.vpc))
            .protocol("TCP".into())
            .port(self.port)
            .target_type("instance".into())
            .health_check_protocol(self.check.protocol.as_str().into())
            .health_check_port(&self.check.port)
            .set_health_check_path(self.check.path.clone())
            .health_check_interval_seconds(CHECK_EVERY_SECONDS)
            .health_check_timeout_seconds(CHECK_TIMEOUT_SECONDS)
            .healthy_threshold_count(CHECKS_TO_TURN)
            .unhealthy_threshold_count(CHECKS_TO_TURN)
            .set_tags(elb::tags(tags))
            .send()
            .await?;
        Ok(())
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        use aws_sdk_elasticloadbalancingv2::types::TargetGroupAttribute;
        let client = scope.aws.elb();
        if self.check != live.state.check {
            (client.modify_target_group().target_group_arn(&live.id))
                .health_check_protocol(self.check.protocol.as_str().into())
                .health_check_port(&self.check.port)
                .set_health_check_path(self.check.path.clone())
                .send()
                .await?;
        }
        if self.attributes != live.state.attributes {
            let each = self.attributes.iter().map(|(key, value)| TargetGroupAttribute::builder().key(key).value(value));
            let attributes = Some(each.map(|attribute| attribute.build()).collect());
            client
                .modify_target_group_attributes()
                .target_group_arn(&live.id)
                .set_attributes(attributes)
                .send()
                .await?;
        }
        Ok(None)
    }

    async fn retag(scope: &Scope<'_>, live: &Live<Self>, edit: &TagEdit) -> Result<()> {
        elb::retag(scope, &live.id, edit).await
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        scope.aws.elb().delete_target_group().target_group_arn(&live.id).send().await?;
        Ok(())
    }
}
