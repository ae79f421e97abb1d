//! Reaching a cluster's API: on EKS with a token minted in process, and elsewhere with a stored kubeconfig.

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
        client(kubeconfig).await
    }

    /// What the names of a cluster's secrets start with. The stack may read no others.
    pub fn secret_prefix(stack: &Stack, cluster: &str) -> String {
        format!("drover/{}/{cluster}/", stack.name)
    }

    /// A client for a cluster that is not EKS, from a kubeconfig in Secrets Manager.
    pub async fn connect_by_secret(aws: &Aws, secret: &str) -> Result<kube::Client> {
        let text = aws.secrets().get_secret_value().secret_id(secret).send().await?.secret_string.unwrap_or_default();
        // The parser's own message would quote the secret.
        let kubeconfig = Kubeconfig::from_yaml(&text)
            .map_err(|_| Error::permanent(format!("the secret `{secret}` is not a kubeconfig")))?;
        let mut users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
        let mut clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
        // Either would let whoever writes the secret act with the function's own rights.
        let runs_or_reads = users.any(|user| {
            user.exec.is_some()
                || user.auth_provider.is_some()
                || [&user.token_file, &user.client_certificate, &user.client_key].iter().any(|path| path.is_some())
        });
        if runs_or_reads || clusters.any(|cluster| cluster.certificate_authority.is_some()) {
            return Err(Error::permanent(format!(
                "the kubeconfig in `{secret}` names a command or a file; it must hold its credentials itself"
            )));
        }
        client(kubeconfig).await
    }
}

async fn client(kubeconfig: Kubeconfig) -> Result<kube::Client> {
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(|error| Error::permanent(format!("cannot use the cluster's endpoint: {error}")))?;
    // Its retries of a 429 could outlast a spot warning.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(4));
    Ok(kube::Client::try_from(config)?)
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
