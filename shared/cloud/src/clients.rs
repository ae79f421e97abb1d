//! One client for each AWS service, built on first use.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use aws_config::{ConfigLoader, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};

macro_rules! clients {
    ($($name:ident: $sdk:ident,)*) => {
        #[derive(Default)]
        struct Clients {
            $($name: OnceLock<$sdk::Client>,)*
        }

        impl Aws {$(
            pub fn $name(&self) -> &$sdk::Client {
                self.clients.$name.get_or_init(|| $sdk::Client::new(&self.config))
            }
        )*}
    };
}

clients! {
    autoscaling: aws_sdk_autoscaling,
    ec2: aws_sdk_ec2,
    eks: aws_sdk_eks,
    elb: aws_sdk_elasticloadbalancingv2,
    events: aws_sdk_eventbridge,
    iam: aws_sdk_iam,
    kms: aws_sdk_kms,
    logs: aws_sdk_cloudwatchlogs,
    route53: aws_sdk_route53,
    s3: aws_sdk_s3,
    secrets: aws_sdk_secretsmanager,
    sfn: aws_sdk_sfn,
    sqs: aws_sdk_sqs,
    ssm: aws_sdk_ssm,
}

/// AWS, as the SDK's standard settings find it. Clones share their clients.
#[derive(Clone)]
pub struct Aws {
    config: SdkConfig,
    clients: Arc<Clients>,
}

impl Aws {
    pub async fn load(loader: ConfigLoader) -> Self {
        // A connection can die while Lambda is frozen, and only a timeout reveals it.
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(3))
            .operation_attempt_timeout(Duration::from_secs(20))
            .build();
        let retries = RetryConfig::standard()
            .with_max_attempts(8)
            .with_initial_backoff(Duration::from_millis(100))
            .with_max_backoff(Duration::from_secs(2));
        Self::new(loader.timeout_config(timeouts).retry_config(retries).load().await)
    }

    pub fn new(config: SdkConfig) -> Self {
        Self { config, clients: Arc::default() }
    }

    pub fn config(&self) -> &SdkConfig {
        &self.config
    }
}
