//! What `render` is to make of each chart, and the documents in which it answers.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_spec::{Chart, ChartPreset, Release, Spec, VPC_CNI, Version};
use drover_store::{Document, Store};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Object, Outputs, content_digest};

/// A failure stands this long, so that the loop ends and the next scheduled check tries again.
const FAILURE_STANDS: SignedDuration = SignedDuration::from_mins(5);

/// All that a chart's objects depend on.
#[derive(Serialize)]
pub struct Order {
    pub release: Release,
    pub values: Value,
    pub kubernetes: Version,
    /// An output that the values still lack.
    #[serde(skip)]
    pub missing: Option<String>,
}

impl Order {
    pub fn new(spec: &Spec, chart: &Chart, kubernetes: Version, outputs: &Outputs) -> Self {
        let mut values = chart.preset.map_or_else(|| json!({}), |preset| preset_values(preset, spec, kubernetes));
        merge(&mut values, chart.values.clone().into());
        let missing = outputs.fill(&mut values);
        Self { release: chart.release(), values, kubernetes, missing }
    }

    pub fn digest(&self) -> String {
        content_digest(self)
    }
}

fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}

/// Service accounts get their roles as they are applied, so the values only fix their names.
fn preset_values(preset: ChartPreset, spec: &Spec, kubernetes: Version) -> Value {
    let account = json!({ "name": preset.account().map(|(name, _)| name) });
    let (name, region, has_vpc_cni) = ("${outputs.name}", "${outputs.region}", spec.has_addon(VPC_CNI));
    match preset {
        ChartPreset::ClusterAutoscaler => json!({
            "cloudProvider": "aws",
            "awsRegion": region,
            "autoDiscovery": { "clusterName": name },
            // It simulates the scheduler, so its minor version must be the cluster's.
            "image": { "tag": format!("v{kubernetes}.0") },
            "rbac": { "serviceAccount": account },
            "extraArgs": { "balance-similar-node-groups": true },
        }),
        // Pods cannot reach instance metadata to look up the region and the VPC.
        ChartPreset::AwsLoadBalancerController => {
            json!({ "clusterName": name, "region": region, "vpcId": "${outputs.vpc}", "serviceAccount": account })
        }
        ChartPreset::CertManager => {
            json!({ "crds": { "enabled": true }, "serviceAccount": account, "startupapicheck": { "enabled": false } })
        }
        ChartPreset::MetricsServer => json!({}),
        ChartPreset::Cilium => {
            let mut values = match has_vpc_cni {
                true => {
                    json!({ "cni": { "chainingMode": "aws-cni", "exclusive": false }, "enableIPv4Masquerade": false })
                }
                false => json!({ "eni": { "enabled": true }, "ipam": { "mode": "eni" } }),
            };
            // Hubble's certificates would expire between renderings.
            merge(&mut values, json!({ "routingMode": "native", "hubble": { "enabled": false } }));
            if !spec.has_addon("kube-proxy") {
                let host = "${outputs.endpointHost}";
                merge(
                    &mut values,
                    json!({ "kubeProxyReplacement": true, "k8sServiceHost": host, "k8sServicePort": 443 }),
                );
            }
            values
        }
        ChartPreset::Calico => json!({ "installation": {
            "kubernetesProvider": "EKS",
            "cni": { "type": if has_vpc_cni { "AmazonVPC" } else { "Calico" } },
            "calicoNetwork": { "bgp": "Disabled" },
        } }),
    }
}

/// How the latest rendering of each release went. Only `render` writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcomes(pub BTreeMap<String, Outcome>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The digest of the order.
    pub order: String,
    pub at: Timestamp,
    pub failure: Option<String>,
}

impl Document for Outcomes {
    const FORMAT: u32 = 1;
}

impl Outcomes {
    pub fn key(cluster: &str) -> String {
        Store::key(cluster, "charts.json")
    }

    /// Those that still hold: a success whose objects are there, and a fresh failure.
    pub async fn load(store: &Store, cluster: &str) -> drover_cloud::Result<Self> {
        let (key, prefix) = (Self::key(cluster), Rendered::prefix(cluster));
        let mut outcomes = store.get::<Self>(&key).await?.unwrap_or_default();
        let (stored, now) = (store.list(&prefix).await?, Timestamp::now());
        outcomes.0.retain(|release, outcome| match outcome.failure {
            Some(_) => now.duration_since(outcome.at) < FAILURE_STANDS,
            None => stored.iter().any(|entry| entry.key == Rendered::key(cluster, release)),
        });
        Ok(outcomes)
    }

    /// Nothing if the order is yet to be rendered. A new upload tries a failed one again.
    pub fn of(&self, order: &Order, uploaded_at: Timestamp) -> Option<&Outcome> {
        let outcome = self.0.get(&order.release.name).filter(|outcome| outcome.order == order.digest())?;
        (outcome.failure.is_none() || outcome.at >= uploaded_at).then_some(outcome)
    }
}

/// A release's objects. They may hold keys, so they are kept where the reader policy does not reach.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rendered {
    /// The digest of the order.
    pub order: String,
    pub objects: Vec<Object>,
}

impl Document for Rendered {
    const FORMAT: u32 = 1;
}

impl Rendered {
    fn prefix(cluster: &str) -> String {
        format!("charts/{cluster}/")
    }

    pub fn key(cluster: &str, release: &str) -> String {
        format!("{}{release}.json", Self::prefix(cluster))
    }

    /// Takes over the passwords that the chart made up for `earlier`, which whatever is running has come to rely on.
    ///
    /// A value is made up if it differs in `twin`, another rendering of the same order. Certificates are not kept,
    /// since they must match the bundles in this rendering's webhooks.
    pub fn keep_generated(&mut self, twin: &[Object], earlier: &Self) {
        let is_pem = |value: &Value| {
            BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).is_ok_and(|text| text.starts_with(b"-----BEGIN"))
        };
        for secret in self.objects.iter_mut().filter(|object| object.id.is("", "Secret")) {
            let data = |objects: &[Object]| Some(objects.iter().find(|it| it.id == secret.id)?.body["data"].clone());
            let Some((twin, earlier)) = data(twin).zip(data(&earlier.objects)) else { continue };
            for (key, value) in secret.body.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten() {
                if let Some(kept) = earlier.get(key).filter(|_| twin[key] != *value && !is_pem(value)) {
                    value.clone_from(kept);
                }
            }
        }
    }
}
