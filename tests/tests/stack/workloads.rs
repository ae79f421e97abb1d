//! Manifests, charts and account mappings, through a cluster's life.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_store::State;
use drover_tests::{
    kubernetes::ControlPlane,
    sandbox::{Cluster, Sandbox, repository},
};
use itertools::Itertools;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::uploads::scheduled_pass;

const PASSWORD: &str = "correct-horse-battery";

/// Serves the tests' own chart on loopback, and returns the repository's address.
async fn chart_repository(sandbox: &Sandbox) -> String {
    let folder = sandbox.dir().join("chart-repository");
    let (chart, to) = (repository().join("tests/charts/shop"), folder.to_str().unwrap());
    sandbox.run("helm", &["package", chart.to_str().unwrap(), "--destination", to]).await.success();
    sandbox.run("helm", &["repo", "index", to]).await.success();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(serve(listener, folder));
    address
}

async fn serve(listener: TcpListener, folder: PathBuf) {
    while let Ok((mut stream, _)) = listener.accept().await {
        let (mut lines, mut head) = (BufReader::new(&mut stream).lines(), Vec::new());
        while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty()) {
            head.push(line);
        }
        let body = std::fs::read(folder.join(&head[0].split(' ').nth(1).unwrap()[1..])).unwrap();
        let reply = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all(&[reply.as_bytes(), &body].concat()).await.unwrap();
    }
}

async fn put_file(cluster: &Cluster<'_>, name: &str, text: &str) -> String {
    let put = aws_sdk_s3::Client::new(&cluster.aws).put_object().bucket(cluster.sandbox.output("SpecBucket"));
    let put = put.key(format!("manifests/{name}")).body(text.as_bytes().to_vec().into());
    put.send().await.unwrap().version_id.unwrap()
}

/// The API, by path, as an administrator.
struct Kubernetes(kube::Client);

impl Kubernetes {
    async fn send(&self, method: &str, path: &str, body: Value) -> Value {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", kind);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        match self.0.request(request.body(body).unwrap()).await {
            Err(kube::Error::Api(status)) if status.code == 404 && method == "GET" => Value::Null,
            reply => reply.unwrap(),
        }
    }

    /// Null if there is no such object.
    async fn get(&self, path: &str) -> Value {
        self.send("GET", path, Value::Null).await
    }

    /// The version of every object that the test's specs touch, and of Drover's receipts.
    async fn versions(&self) -> Vec<Value> {
        let mut versions = Vec::new();
        for path in ["/api/v1/configmaps", "/api/v1/secrets", "/api/v1/namespaces", "/api/v1/serviceaccounts", CLASSES]
        {
            let items = self.get(path).await["items"].as_array().unwrap().clone();
            versions.extend(items.iter().map(|item| item["metadata"]["resourceVersion"].clone()));
        }
        versions
    }
}

const SETTINGS: &str = "/api/v1/namespaces/apps/configmaps/settings";
const LOGIN: &str = "/api/v1/namespaces/apps/secrets/login";
const AWS_AUTH: &str = "/api/v1/namespaces/kube-system/configmaps/aws-auth";
const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
const SHELF: &str = "/apis/shop.example.com/v1/namespaces/cert-manager/shelves/front";
const GENERATED: &str = "/api/v1/namespaces/cert-manager/secrets/generated";
const BANNER: &str = "/api/v1/namespaces/cert-manager/configmaps/banner";
const JOBS: &str = "/apis/batch/v1/namespaces/cert-manager/jobs";
const ROLE: &str = "eks.amazonaws.com/role-arn";

fn spec(cluster: &Cluster, accounts: &str, kubernetes: &str) -> String {
    cluster.spec(&format!(
        "  accounts: [{accounts}]
iam:
  serviceAccounts: [{{namespace: apps, name: reports}}]
nodeGroups: [{{name: main, instanceTypes: [m5.large], minSize: 1, maxSize: 1, registryCredentials: hub}}]
kubernetes:
{kubernetes}"
    ))
}

#[tokio::test]
async fn objects_are_applied_repaired_changed_and_pruned_without_losing_data() {
    let cluster = Sandbox::shared().cluster("furnished").await;
    let charts = chart_repository(cluster.sandbox).await;
    let chart = |values: &str| {
        format!(
            "  charts: [{{preset: cert-manager, repository: '{charts}', chart: shop, version: 1.0.0, values: {values}}}]"
        )
    };
    let stock = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: stock, namespace: apps},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: moved, namespace: apps}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: doomed, namespace: apps}}
---
{apiVersion: v1, kind: Service, metadata: {name: kubernetes, namespace: default, labels: {seen: 'yes'}}}";
    let pinned = put_file(&cluster, "furnished.yaml", stock).await;
    put_file(&cluster, "furnished.yaml", "not: an object").await;
    let settings = r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: apps},
           data: {account: "${outputs.account}", script: "echo ${HOME} $${outputs.vpc}", role: "${outputs.nodeGroups.main.role}"}}"#;
    let login = |password: &str| {
        format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: login, namespace: apps}}, stringData: {{password: {password}}}}}"
        )
    };
    let first = format!(
        "  namespaces: [{{name: apps, labels: {{team: shop}}, annotations: {{owner: '${{outputs.name}}'}}}}, {{name: spare}}]
  storageClasses: [{{name: fast, default: true, reclaimPolicy: Retain}}]
  manifests:
    - {{name: stock, file: manifests/furnished.yaml, version: '{pinned}', beforeNodes: true}}
    - name: app
      objects:
        - {settings}
        - {}
{}",
        login("first-password"),
        chart("{}")
    );
    let first = spec(&cluster, "'012345678901'", &first);

    let inventory = cluster.settle(&first).await;

    let api = Kubernetes(cluster.kube().await);
    let node_role = &inventory.outputs["nodeGroups.main.role"];
    let filled = json!({ "account": "111122223333", "script": "echo ${HOME} ${outputs.vpc}", "role": node_role });
    assert_eq!(api.get(SETTINGS).await["data"], filled);
    let apps = api.get("/api/v1/namespaces/apps").await["metadata"].clone();
    assert_eq!((&apps["labels"]["team"], &apps["annotations"]["owner"]), (&json!("shop"), &json!("furnished")));
    let class = api.get(&format!("{CLASSES}/fast")).await;
    assert_eq!(class["parameters"], json!({ "type": "gp3", "encrypted": "true" }));
    assert_eq!(class["reclaimPolicy"], "Retain");
    assert_eq!(class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"], "true");
    assert_eq!(api.get(AWS_AUTH).await["data"], json!({ "mapAccounts": r#"["012345678901"]"# }));
    assert_eq!(api.get(SHELF).await["spec"], json!({ "greeting": "hello", "kubernetes": "v1.34.0" }));
    let account = api.get("/api/v1/namespaces/cert-manager/serviceaccounts/cert-manager").await;
    assert_eq!(account["metadata"]["annotations"][ROLE], inventory.outputs["roles.cert-manager/cert-manager"]);
    let jobs = api.get(JOBS).await["items"].as_array().unwrap().clone();
    let migration = jobs.iter().exactly_one().expect("only the hook for installing ran");
    let made = api.get(GENERATED).await;
    assert!(
        migration["status"]["completionTime"].as_str().unwrap()
            <= made["metadata"]["creationTimestamp"].as_str().unwrap()
    );
    assert_nodes_read_their_own_credentials(&cluster, node_role).await;

    // Drift is repaired, what others add is left, and a service account that appears gets its role.
    api.send("PATCH", SETTINGS, json!({ "data": { "account": "edited", "theirs": "kept" } })).await;
    api.send("PATCH", AWS_AUTH, json!({ "data": { "mapAccounts": "[]", "mapUsers": "[]" } })).await;
    api.send("PATCH", LOGIN, json!({ "data": { "password": null } })).await;
    api.send("DELETE", GENERATED, Value::Null).await;
    let reports = json!({ "metadata": { "name": "reports" } });
    api.send("POST", "/api/v1/namespaces/apps/serviceaccounts", reports).await;
    scheduled_pass(&cluster).await;
    let data = api.get(SETTINGS).await["data"].clone();
    assert_eq!((&data["account"], &data["theirs"]), (&json!("111122223333"), &json!("kept")));
    assert_eq!(api.get(AWS_AUTH).await["data"]["mapAccounts"], r#"["012345678901"]"#);
    assert_eq!(api.get(LOGIN).await["data"]["password"], BASE64_STANDARD.encode("first-password"));
    assert_eq!(api.get(GENERATED).await["data"], made["data"]);
    let reports = api.get("/api/v1/namespaces/apps/serviceaccounts/reports").await;
    assert_eq!(reports["metadata"]["annotations"][ROLE], inventory.outputs["roles.apps/reports"]);

    let (versions, calls) = (api.versions().await, cluster.calls().await.len());
    scheduled_pass(&cluster).await;
    assert_eq!(api.versions().await, versions);
    assert!(cluster.calls().await[calls..].iter().all(|call| call.caller != "render"));
    assert_eq!(cluster.drover_with("plan", &first).await.success().trim(), "No changes.");

    let second = |values: &str| {
        let section = format!(
            "  namespaces: [{{name: apps}}]
  storageClasses: [{{name: fast, parameters: {{type: io2}}}}]
  manifests:
    - name: app
      objects:
        - {}
        - {{apiVersion: v1, kind: ConfigMap, metadata: {{name: moved, namespace: apps}}}}
{}",
            login(PASSWORD),
            chart(values)
        );
        spec(&cluster, "", &section)
    };
    let good = second("{greeting: welcome, banner: false}");
    insta::assert_snapshot!("plan", cluster.drover_with("plan", &good).await.success());
    let moved = api.get("/api/v1/namespaces/apps/configmaps/moved").await["metadata"]["uid"].clone();

    // A chart that fails blocks itself and all pruning, and nothing else.
    cluster.upload(&second("{greeting: a-secret-that-fails}")).await;
    let is_blocked = async || Some(cluster.inventory().await).filter(|it| it.state == State::Blocked);
    let blocked = cluster.eventually("the chart to fail", is_blocked).await;
    let failure = blocked.resources.iter().find(|it| it.address == "kubernetes/chart/cert-manager").unwrap();
    assert!(failure.detail.as_ref().unwrap().ends_with("no such greeting: (a value)"), "{failure:?}");
    assert_eq!(api.get(LOGIN).await["data"]["password"], BASE64_STANDARD.encode(PASSWORD));
    assert!(!api.get(SETTINGS).await.is_null());

    let inventory = cluster.settle(&good).await;

    assert_eq!(api.get(SHELF).await["spec"]["greeting"], "welcome");
    assert_eq!(api.get(GENERATED).await["data"], made["data"], "a generated password outlives a new rendering");
    assert_ne!(api.get(&format!("{JOBS}/migrate")).await["metadata"]["uid"], migration["metadata"]["uid"]);
    assert_eq!(api.get(&format!("{CLASSES}/fast")).await["parameters"]["type"], "io2");
    assert_eq!(api.get(AWS_AUTH).await["data"], json!({ "mapUsers": "[]" }));
    assert_eq!(api.get("/api/v1/namespaces/apps/configmaps/moved").await["metadata"]["uid"], moved);
    for pruned in [SETTINGS, BANNER, "/api/v1/namespaces/apps/configmaps/doomed"] {
        assert!(api.get(pruned).await.is_null(), "{pruned} is left");
    }
    for kept in ["spare", "apps/persistentvolumeclaims/stock", "default/services/kubernetes"] {
        let metadata = api.get(&format!("/api/v1/namespaces/{kept}")).await["metadata"].clone();
        assert!(
            metadata["labels"]["drover.dev/origin"].is_string() && metadata["deletionTimestamp"].is_null(),
            "{kept}"
        );
    }
    let logs = cluster.logs().await.into_iter().map(|it| it.line).join("\n");
    let told = format!("{logs}{inventory:?}{blocked:?}");
    for secret in [PASSWORD, &BASE64_STANDARD.encode(PASSWORD), "a-secret-that-fails"] {
        assert!(!told.contains(secret), "`{secret}` was told");
    }
    let denied = cluster.calls().await.into_iter().filter(|call| call.denied()).join("\n");
    assert!(denied.is_empty(), "IAM denied:\n{denied}");

    cluster.sandbox.drover(&["release", &cluster.name, "--confirm", &cluster.name]).await.success();
    for left in [LOGIN, SHELF] {
        assert!(!api.get(left).await.is_null(), "{left} went with the release");
    }
}

async fn assert_nodes_read_their_own_credentials(cluster: &Cluster<'_>, role: &str) {
    let policy = aws_sdk_iam::Client::new(&cluster.aws).get_role_policy().role_name(role.rsplit('/').next().unwrap());
    let policy = policy.policy_name("registries").send().await.unwrap().policy_document;
    let policy = percent_encoding::percent_decode_str(&policy).decode_utf8_lossy();
    assert!(policy.contains(r#":111122223333:secret:drover-registries/drover/hub-??????""#), "{policy}");

    let ec2 = aws_sdk_ec2::Client::new(&cluster.aws);
    let ours = aws_sdk_ec2::types::Filter::builder().name("tag:drover.dev/cluster").values(&cluster.name).build();
    let template =
        ec2.describe_launch_templates().filters(ours).send().await.unwrap().launch_templates.unwrap().remove(0);
    let versions = ec2.describe_launch_template_versions().set_launch_template_id(template.launch_template_id);
    let data = versions.send().await.unwrap().launch_template_versions.unwrap().remove(0).launch_template_data.unwrap();
    let script = String::from_utf8(BASE64_STANDARD.decode(data.user_data.unwrap()).unwrap()).unwrap();
    assert!(
        script.contains("get-secret-value --region us-east-1 --secret-id drover-registries/drover/hub "),
        "{script}"
    );
}

#[tokio::test]
async fn a_charts_webhook_cannot_lead_the_sandbox_to_another_address() {
    let (plane, listener) = (ControlPlane::temporary().await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let api = Kubernetes(plane.access.client().await.unwrap());
    let service =
        json!({ "metadata": { "name": "hook" }, "spec": { "type": "ExternalName", "externalName": "127.0.0.1" } });
    api.send("POST", "/api/v1/namespaces/default/services", service).await;
    let port = listener.local_addr().unwrap().port();
    let webhook = json!({
        "name": "hook.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 1,
        "clientConfig": { "service": { "namespace": "default", "name": "hook", "port": port } },
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"] }],
    });
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    api.send("POST", path, json!({ "metadata": { "name": "hook" }, "webhooks": [webhook] })).await;

    let secret = json!({ "metadata": { "generateName": "probe-" } }).to_string().into_bytes();
    let refusal = drover_tests::kubernetes::eventually("the webhook to be called", || async {
        let request =
            http::Request::post("/api/v1/namespaces/default/secrets").header("content-type", "application/json");
        api.0.request_text(request.body(secret.clone()).unwrap()).await.err()
    });

    let refusal = refusal.await.to_string();
    assert!(refusal.contains("no-pod-runs-here"), "{refusal}");
}

#[tokio::test]
async fn files_that_cannot_be_used_are_refused_at_their_lines() {
    let cluster = Sandbox::shared().cluster("unfurnished").await;
    put_file(&cluster, "broken.yaml", &format!("kind: Secret\nstringData: {{password: {PASSWORD}\n")).await;
    put_file(&cluster, "empty.yaml", "# nothing\n").await;
    put_file(&cluster, "typo.yaml", "kind: ConfigMap\napiVersion: v1\ndata: {a: '${outputs.regoin}'}").await;
    let manifests = ["absent", "broken", "empty", "typo"]
        .map(|name| format!("    - {{name: {name}, file: manifests/{name}.yaml}}"));

    cluster.upload(&cluster.spec(&format!("kubernetes:\n  manifests:\n{}", manifests.join("\n")))).await;

    let refused = cluster.eventually("a refusal", async || cluster.record().await.refused).await;
    insta::assert_snapshot!("refusals", refused.problems.iter().join("\n"));
}
