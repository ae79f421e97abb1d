//! Starts etcd, kube-apiserver, the controller manager, the scheduler and the kubelet stand-in.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{PATIENCE, kubelet};

/// The node lifecycle controller is left out: the stand-in renews no leases and taints nodes itself.
const CONTROLLERS: &str = "clusterrole-aggregation,daemonset,deployment,disruption,endpointslice,garbagecollector,\
                           job,namespace,persistentvolume-binder,replicaset,resourcequota,serviceaccount,statefulset";

/// Where `tests/sandbox/install.py` puts the Kubernetes binaries.
pub fn installed_tools() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../.sandbox/k8s/bin")
}

/// How to reach a control plane as its administrator.
#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    pub endpoint: String,
    /// PEM, in base64.
    pub ca: String,
    pub token: String,
}

impl Access {
    /// A kubeconfig for the administrator, or for one who acts with only the rights of `user`.
    pub fn kubeconfig(&self, user: Option<&str>) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "clusters": [{"name": "sandbox", "cluster": {"server": self.endpoint, "certificate-authority-data": self.ca}}],
            "users": [{"name": "sandbox", "user": {"token": self.token, "as": user}}],
        })
    }

    /// An administrator's client, tied to the current runtime.
    pub async fn client(&self) -> Result<Client> {
        self.client_as(None).await
    }

    pub async fn client_as(&self, user: Option<&str>) -> Result<Client> {
        let kubeconfig: Kubeconfig = serde_json::from_value(self.kubeconfig(user))?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.default_retry = false;
        config.proxy_url = None;
        Ok(Client::try_from(config)?)
    }
}

/// A running control plane. It stops when this is dropped or the process ends, however it ends.
pub struct ControlPlane {
    pub access: Access,
    /// The administrator's kubeconfig file.
    pub kubeconfig: PathBuf,
    _stop_kubelet: oneshot::Sender<()>,
    _programs: Programs,
}

impl ControlPlane {
    /// Starts one from the installed tools, in a temporary directory that goes with it.
    pub async fn temporary() -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("drover-control-plane-").tempdir()?.keep();
        let janitor = Daemon::spawn(
            "janitor",
            Command::new("sh").args(["-c", r#"read -r _; sleep 0.2; rm -rf "$0""#]).arg(&dir),
        )?;
        Self::launch(Programs { tools: installed_tools(), dir, running: vec![janitor] }, None).await
    }

    /// Starts one that keeps its data and logs in `dir`. `token_webhook` is a kubeconfig file that names a
    /// TokenReview service.
    pub async fn start(tools: &Path, dir: &Path, token_webhook: Option<&Path>) -> Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Self::launch(Programs { tools: tools.into(), dir: dir.into(), running: Vec::new() }, token_webhook).await
    }

    async fn launch(mut programs: Programs, token_webhook: Option<&Path>) -> Result<Self> {
        let access = start_api(&mut programs, token_webhook).await?;
        let kubeconfig = programs.dir.join("kubeconfig");
        fs::write(&kubeconfig, access.kubeconfig(None).to_string())?;

        let shared = [
            format!("--kubeconfig={}", kubeconfig.display()),
            "--secure-port=0".into(),
            "--leader-elect=false".into(),
            "--kube-api-qps=500".into(),
            "--kube-api-burst=1000".into(),
        ];
        programs.run("kube-scheduler", &shared)?;
        programs.run("kube-controller-manager", &[&shared[..], &[format!("--controllers={CONTROLLERS}")]].concat())?;
        let stop_kubelet = start_kubelet(access.clone())?;

        // The controller manager makes this account, so it is at work once the account exists.
        let accounts: Api<ServiceAccount> = Api::namespaced(access.client().await?, "default");
        programs.until(|| async { accounts.get("default").await.ok() }).await?;
        Ok(Self { access, kubeconfig, _stop_kubelet: stop_kubelet, _programs: programs })
    }
}

async fn start_api(programs: &mut Programs, token_webhook: Option<&Path>) -> Result<Access> {
    let dir = programs.dir.display().to_string();
    let [etcd_port, api_port] = free_ports()?;
    let etcd = format!("http://127.0.0.1:{etcd_port}");
    programs.run(
        "etcd",
        &[
            format!("--data-dir={dir}/etcd"),
            format!("--listen-client-urls={etcd}"),
            format!("--advertise-client-urls={etcd}"),
            "--listen-peer-urls=http://127.0.0.1:0".into(),
            "--unsafe-no-fsync".into(),
        ],
    )?;

    let token = uuid::Uuid::new_v4().simple().to_string();
    fs::write(format!("{dir}/tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
    // No pod runs here, so a call to a webhook or an extension API would reach whatever else has its Service's address.
    let dead_end =
        json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "/dev/null/no-pod-runs-here"}}});
    let egress = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": dead_end}],
    });
    fs::write(format!("{dir}/egress.json"), egress.to_string())?;
    let mut flags = vec![
        format!("--egress-selector-config-file={dir}/egress.json"),
        format!("--etcd-servers={etcd}"),
        format!("--secure-port={api_port}"),
        format!("--cert-dir={dir}/certs"),
        format!("--token-auth-file={dir}/tokens.csv"),
        // The server makes this key for its certificate before it reads the service-account flags.
        format!("--service-account-key-file={dir}/certs/apiserver.key"),
        format!("--service-account-signing-key-file={dir}/certs/apiserver.key"),
        "--service-account-issuer=https://kubernetes.default.svc".into(),
        "--service-cluster-ip-range=10.100.0.0/16".into(),
        "--bind-address=127.0.0.1".into(),
        "--advertise-address=127.0.0.1".into(),
        "--endpoint-reconciler-type=none".into(),
        "--authorization-mode=RBAC".into(),
        "--allow-privileged".into(),
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement".into(),
        "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection".into(),
        "--enable-priority-and-fairness=false".into(),
        "--profiling=false".into(),
    ];
    if let Some(webhook) = token_webhook {
        flags.push(format!("--authentication-token-webhook-config-file={}", webhook.display()));
        flags.push("--authentication-token-webhook-version=v1".into());
        flags.push("--authentication-token-webhook-cache-ttl=5s".into());
    }
    programs.run("kube-apiserver", &flags)?;

    programs
        .until(|| async {
            let ca = BASE64_STANDARD.encode(fs::read(format!("{dir}/certs/apiserver.crt")).ok()?);
            let access = Access { endpoint: format!("https://127.0.0.1:{api_port}"), ca, token: token.clone() };
            let ready = http::Request::get("/readyz").body(Vec::new()).ok()?;
            access.client().await.ok()?.request_text(ready).await.ok()?;
            Some(access)
        })
        .await
}

/// The stand-in has its own thread, so that it outlives the runtime of the test that started it.
fn start_kubelet(access: Access) -> Result<oneshot::Sender<()>> {
    let (stop, stopped) = oneshot::channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            let client = access.client().await.expect("the same settings have made a client before");
            tokio::select! {
                () = kubelet::run(client) => {}
                _ = stopped => {}
            }
        });
    });
    Ok(stop)
}

fn free_ports() -> Result<[u16; 2]> {
    let [first, second] = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}

struct Programs {
    tools: PathBuf,
    dir: PathBuf,
    running: Vec<Daemon>,
}

impl Programs {
    fn run(&mut self, name: &'static str, flags: &[String]) -> Result<()> {
        // A watchdog kills the process group when our end of its pipe closes, as it does even if we are killed.
        const WATCHED: &str = r#"exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@""#;
        let program = self.tools.join(name);
        ensure!(program.exists(), "{} is missing: run `python3 tests/sandbox/install.py`", program.display());
        let log = File::create(self.log(name))?;
        let mut command = Command::new("sh");
        command.args(["-c", WATCHED, "sh"]).arg(program).args(flags).stdout(log.try_clone()?).stderr(log);
        // Trades memory for the CPU that Go's collector would take.
        self.running.push(Daemon::spawn(name, command.env("GOGC", "300"))?);
        Ok(())
    }

    fn log(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{name}.log"))
    }

    /// Polls `probe`, failing early if a program ends.
    async fn until<T, F: Future<Output = Option<T>>>(&mut self, probe: impl Fn() -> F) -> Result<T> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            if let Some(found) = probe().await {
                return Ok(found);
            }
            if let Some(name) = self.running.iter_mut().find_map(Daemon::ended) {
                let log = fs::read_to_string(self.log(name))?;
                bail!("{name} ended early: {}", log.lines().last().unwrap_or_default());
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        bail!("the control plane did not become ready; its logs are in {}", self.dir.display())
    }
}

impl Drop for Programs {
    fn drop(&mut self) {
        while self.running.pop().is_some() {}
    }
}

/// A child that ends when its standard input closes.
struct Daemon {
    name: &'static str,
    child: Child,
}

impl Daemon {
    fn spawn(name: &'static str, command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).process_group(0).spawn();
        Ok(Self { name, child: child.with_context(|| format!("cannot start {name}"))? })
    }

    fn ended(&mut self) -> Option<&'static str> {
        matches!(self.child.try_wait(), Ok(Some(_))).then_some(self.name)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
