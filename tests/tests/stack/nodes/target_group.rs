use aws_sdk_elasticloadbalancingv2::types::{
    Action, ActionTypeEnum, ProtocolEnum, TargetDescription, TargetGroupAttribute,
};

use super::Scene;

/// A load balancer's target group.
pub struct TargetGroup {
    client: aws_sdk_elasticloadbalancingv2::Client,
    arn: String,
}

impl TargetGroup {
    /// `kind` is `instance` or `ip`.
    pub async fn create(scene: &Scene, kind: &str) -> Self {
        let name = format!("{}-{kind}", scene.name);
        let client = aws_sdk_elasticloadbalancingv2::Client::new(&scene.aws);
        let group = client.create_target_group().name(&name).vpc_id("vpc-0a1b2c3d4e5f60718");
        let group = group.protocol(ProtocolEnum::Http).port(30080).target_type(kind.into());
        let arn = group.send().await.unwrap().target_groups()[0].target_group_arn.clone().unwrap();
        let delay = TargetGroupAttribute::builder().key("deregistration_delay.timeout_seconds").value("2").build();
        client.modify_target_group_attributes().target_group_arn(&arn).attributes(delay).send().await.unwrap();

        let balancer = client.create_load_balancer().name(&name);
        let balancer = balancer.subnets("subnet-0a1b2c3d4e5f60721").subnets("subnet-0a1b2c3d4e5f60722");
        let balancer = balancer.send().await.unwrap().load_balancers()[0].load_balancer_arn.clone();
        let forward = Action::builder().r#type(ActionTypeEnum::Forward).target_group_arn(&arn).build();
        let listener = client.create_listener().set_load_balancer_arn(balancer).protocol(ProtocolEnum::Http).port(80);
        listener.default_actions(forward).send().await.unwrap();

        Self { client, arn }
    }

    pub async fn register(&self, id: &str) {
        let target = TargetDescription::builder().id(id).build();
        self.client.register_targets().target_group_arn(&self.arn).targets(target).send().await.unwrap();
    }

    pub async fn deregister(&self, id: &str) {
        let target = TargetDescription::builder().id(id).build();
        self.client.deregister_targets().target_group_arn(&self.arn).targets(target).send().await.unwrap();
    }
}
