//! Reaching an EKS cluster's API with a token minted in process.

use std::time::{Duration, SystemTime};

use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign},
    sign::v4::SigningParams,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;

use crate::{Aws, Error, Result, ResultExt, Stack};

/// Where a cluster's API is, and how to trust it.
#[derive(Clone, Debug)]
pub struct ApiServer {
    pub cluster: String,
    pub endpoint: String,
    /// PEM, in base64. EKS rotates it, so it is read anew for each pass.
    pub certificate_authority: String,
}

impl ApiServer {
    /// Nothing if the cluster does not exist or has no endpoint yet.
    pub async fn find(aws: &Aws, cluster: &str) -> Result<Option<Self>> {
        let reply = aws.eks().describe_cluster().name(cluster).send().await.found()?;
        Ok(reply.and_then(|reply| Self::of(&reply.cluster?)))
    }

    pub fn of(cluster: &aws_sdk_eks::types::Cluster) -> Option<Self> {
        Some(Self {
            cluster: cluster.name()?.into(),
            endpoint: cluster.endpoint()?.into(),
            certificate_authority: cluster.certificate_authority()?.data()?.into(),
        })
    }

    /// A client that works for 15 minutes, which is longer than any function runs. It retries nothing by itself.
    pub async fn connect(&self, aws: &Aws, stack: &Stack) -> Result<kube::Client> {
        let kubeconfig: Kubeconfig = serde_json::from_value(json!({
            "current-context": "eks",
            "contexts": [{ "name": "eks", "context": { "cluster": "eks", "user": "eks" } }],
            "clusters": [{
                "name": "eks",
                "cluster": { "server": self.endpoint, "certificate-authority-data": self.certificate_authority },
            }],
            "users": [{ "name": "eks", "user": { "token": token(aws, stack, &self.cluster).await? } }],
        }))?;
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await
            .map_err(|error| Error::permanent(format!("cannot use the endpoint of `{}`: {error}", self.cluster)))?;
        // Its retries of a 429 could outlast a spot warning.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(4));
        Ok(kube::Client::try_from(config)?)
    }
}

/// A presigned `GetCallerIdentity` request that names the cluster. Minting it sends nothing.
async fn token(aws: &Aws, stack: &Stack, cluster: &str) -> Result<String> {
    fn failed(error: impl std::fmt::Display) -> Error {
        Error::passing(format!("cannot mint a token for Kubernetes: {error}"))
    }
    let provider = aws.config().credentials_provider().ok_or_else(|| failed("no AWS credentials"))?;
    let identity = provider.provide_credentials().await.map_err(failed)?.into();
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(Duration::from_secs(60));
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(&stack.region)
        .name("sts")
        .time(SystemTime::now())
        .settings(settings)
        .build()
        .map_err(failed)?;

    let url =
        format!("https://sts.{}.{}/?Action=GetCallerIdentity&Version=2011-06-15", stack.region, stack.dns_suffix());
    let headers = [("x-k8s-aws-id", cluster)].into_iter();
    let signable = SignableRequest::new("GET", &url, headers, SignableBody::empty()).map_err(failed)?;
    let (signature, _) = sign(signable, &parameters.into()).map_err(failed)?.into_parts();
    let mut request = http::Request::get(&url).body(()).map_err(failed)?;
    signature.apply_to_request_http1x(&mut request);
    Ok(format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(request.uri().to_string())))
}
