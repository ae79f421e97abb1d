//! IAM policy documents, compared by meaning.

use drover_cloud::Result;
use serde::Serialize;
use serde_json::{Value, json};

/// A policy in one canonical spelling: lists sorted, and a list of one written as its item.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Policy(Value);

impl Policy {
    pub fn new(document: Value) -> Self {
        Self(canonical(document))
    }

    pub fn of(statements: impl IntoIterator<Item = Value>) -> Self {
        Self::new(json!({ "Version": "2012-10-17", "Statement": Value::from_iter(statements) }))
    }

    /// Reads a document as IAM returns it, percent-encoded.
    pub fn from_iam(encoded: &str) -> Result<Self> {
        let bytes: Vec<u8> = percent_encoding::percent_decode_str(encoded).collect();
        Ok(Self::new(serde_json::from_slice(&bytes)?))
    }

    /// The document to send. `Statement` is always a list, which every reader of policies understands.
    pub fn text(&self) -> String {
        let mut document = self.0.clone();
        if let Some(statement) = document.get_mut("Statement").filter(|statement| statement.is_object()) {
            *statement = json!([statement.take()]);
        }
        document.to_string()
    }

    pub fn trusting_service(service: &str, actions: &[&str]) -> Self {
        Self::of([json!({ "Effect": "Allow", "Principal": { "Service": service }, "Action": actions })])
    }

    /// Trusts one service account of the cluster whose OIDC provider has the ARN `provider`.
    pub fn trusting_service_account(provider: &str, namespace: &str, name: &str) -> Self {
        let issuer = provider.split_once(":oidc-provider/").map_or(provider, |(_, issuer)| issuer);
        Self::of([json!({
            "Effect": "Allow",
            "Principal": { "Federated": provider },
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Condition": { "StringEquals": {
                format!("{issuer}:aud"): "sts.amazonaws.com",
                format!("{issuer}:sub"): format!("system:serviceaccount:{namespace}:{name}"),
            } },
        })])
    }

    /// Trusts one service account of one cluster, through EKS Pod Identity.
    pub fn trusting_pod_identity(cluster_arn: &str, namespace: &str, name: &str) -> Self {
        Self::of([json!({
            "Effect": "Allow",
            "Principal": { "Service": "pods.eks.amazonaws.com" },
            "Action": ["sts:AssumeRole", "sts:TagSession"],
            "Condition": { "StringEquals": {
                "aws:RequestTag/eks-cluster-arn": cluster_arn,
                "aws:RequestTag/kubernetes-namespace": namespace,
                "aws:RequestTag/kubernetes-service-account": name,
            } },
        })])
    }
}

fn canonical(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<Value> = items.into_iter().map(canonical).collect();
            items.sort_by_cached_key(Value::to_string);
            items.dedup();
            if items.len() == 1 { items.remove(0) } else { items.into() }
        }
        Value::Object(mut fields) => {
            fields.sort_keys();
            fields.into_iter().map(|(key, value)| (key, canonical(value))).collect()
        }
        // IAM takes `true` and `"true"` alike, and may return either.
        Value::Bool(_) | Value::Number(_) => value.to_string().into(),
        other => other,
    }
}
