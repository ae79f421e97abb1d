//! What the stack's roles, and those made from a spec, may do. MiniStack's policy evaluator gives every verdict.

mod boundary;
mod functions;

use aws_sdk_iam::Client;
use drover_tests::sandbox::Sandbox;
use serde::Serialize;
use serde_json::{Map, Value, json};

#[derive(Clone, Debug, Serialize)]
struct Question {
    action: String,
    resource: String,
    keys: Map<String, Value>,
}

fn ask(action: &str) -> Question {
    Question { action: action.into(), resource: "*".into(), keys: Map::new() }
}

impl Question {
    fn on(self, resource: impl Into<String>) -> Self {
        Self { resource: resource.into(), ..self }
    }

    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.keys.insert(key.into(), value.into());
        self
    }

    fn owned_by(self, stack: &str, cluster: &str) -> Self {
        self.with("aws:ResourceTag/drover.dev/stack", stack).with("aws:ResourceTag/drover.dev/cluster", cluster)
    }
}

struct Role {
    name: String,
    iam: Client,
}

impl Role {
    async fn all(path: &str) -> Vec<Self> {
        let iam = Client::new(&Sandbox::shared().aws().await);
        let roles = iam.list_roles().path_prefix(path).send().await.unwrap().roles;
        roles.into_iter().map(|role| Self { name: role.role_name, iam: iam.clone() }).collect()
    }

    async fn find(path: &str, part: &str) -> Self {
        let found = Self::all(path).await.into_iter().find(|role| role.name.to_lowercase().contains(part));
        found.unwrap_or_else(|| panic!("no role under {path} is named like {part}"))
    }

    async fn of_function(function: &str) -> Self {
        Self::find("/", &format!("-{function}role-")).await
    }

    /// The questions that get the answer `verdict`.
    async fn answers(&self, verdict: bool, questions: &[Question]) -> Vec<Question> {
        let arguments = json!({ "role": self.name, "questions": questions });
        let verdicts: Vec<bool> = Sandbox::shared().ask("permits", arguments).await;
        questions.iter().zip(verdicts).filter(|(_, given)| *given == verdict).map(|(it, _)| it.clone()).collect()
    }

    async fn assert_rights(&self, allowed: &[Question], refused: &[Question]) {
        let (lacking, excess) = (self.answers(false, allowed).await, self.answers(true, refused).await);
        assert!(lacking.is_empty() && excess.is_empty(), "{} lacks {lacking:#?} and has {excess:#?}", self.name);
    }

    /// For each action that its own policies allow, a request that meets the statement's conditions.
    async fn grants(&self) -> Vec<Question> {
        let (iam, name, mut documents) = (&self.iam, &self.name, Vec::new());
        for policy in iam.list_role_policies().role_name(name).send().await.unwrap().policy_names {
            documents
                .push(iam.get_role_policy().role_name(name).policy_name(policy).send().await.unwrap().policy_document);
        }
        for attached in iam.list_attached_role_policies().role_name(name).send().await.unwrap().attached_policies() {
            documents.push(managed_policy(iam, attached.policy_arn().unwrap()).await);
        }
        let documents: Vec<Value> = documents.iter().map(|text| decode(text)).collect();
        let statements = documents.iter().flat_map(|document| items(&document["Statement"]));
        statements.filter(|statement| statement["Effect"] == "Allow").flat_map(requests_for).collect()
    }
}

async fn managed_policy(iam: &Client, arn: &str) -> String {
    let version = iam.get_policy().policy_arn(arn).send().await.unwrap().policy.unwrap().default_version_id;
    let reply = iam.get_policy_version().policy_arn(arn).set_version_id(version).send().await.unwrap();
    reply.policy_version.unwrap().document.unwrap()
}

fn decode(document: &str) -> Value {
    serde_json::from_slice(&percent_encoding::percent_decode_str(document).collect::<Vec<_>>()).unwrap()
}

/// IAM takes a single item wherever it takes a list.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn requests_for(statement: &Value) -> impl Iterator<Item = Question> {
    let conditions = statement["Condition"].as_object().into_iter().flatten();
    let keys = conditions.flat_map(|(operator, keys)| keys.as_object().unwrap().iter().map(move |key| (operator, key)));
    let mut keys: Map<_, _> = keys
        .filter(|(operator, (_, value))| *operator != "Null" || *value != "true")
        .map(|(_, (key, value))| (key.clone(), items(value)[0].clone()))
        .collect();
    keys.entry("aws:TagKeys").or_insert(json!(["Name"]));
    let resource = items(&statement["Resource"])[0].as_str().unwrap();
    let request = move |action: &Value| Question { keys: keys.clone(), ..ask(action.as_str().unwrap()).on(resource) };
    items(&statement["Action"]).iter().map(request)
}
