//! The real template, deployed by `sam deploy` onto a local AWS, running the real binaries.
//!
//! Once the sandbox is up, its methods panic rather than return errors: a test can do nothing else with one.

mod cluster;
mod control;
mod deploy;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result};
use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
pub use cluster::Cluster;
pub use control::{Call, Fault, Injected, LogLine, Machine};
use serde::Deserialize;
use tokio::process::Command;

pub const STACK: &str = "drover";
pub const ACCOUNT: &str = "111122223333";
pub const REGION: &str = "us-east-1";

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is inside the repository")
}

/// The text of `examples/<name>.yaml`.
pub fn example(name: &str) -> String {
    std::fs::read_to_string(repository().join(format!("examples/{name}.yaml"))).expect("the example exists")
}

/// Where `cargo build --workspace` has put the binaries.
pub fn binaries() -> PathBuf {
    let program = std::env::current_exe().expect("the running program has a path");
    let folder = program.ancestors().skip(1).find(|folder| !folder.ends_with("deps"));
    folder.expect("the running program is in a folder").into()
}

fn installed(tool: &str) -> PathBuf {
    repository().join(".sandbox").join(tool)
}

/// A local AWS with the stack deployed. It stops when this is dropped or the process ends, however it ends.
pub struct Sandbox {
    endpoint: String,
    environment: BTreeMap<String, String>,
    outputs: BTreeMap<String, String>,
    dir: PathBuf,
    http: reqwest::Client,
    emulator: Child,
}

/// What a program printed, and how it ended.
#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

impl Sandbox {
    /// A sandbox that is this test's alone until its thread ends, and then the next one's. Leave its delays and limits
    /// as they are. Tests that ran in one at the same time would feel each other's schedule.
    pub fn shared() -> &'static Self {
        static IDLE: Mutex<Vec<&Sandbox>> = Mutex::new(Vec::new());
        struct Loan(&'static Sandbox);
        impl Drop for Loan {
            fn drop(&mut self) {
                IDLE.lock().expect("nothing panics under the lock").push(self.0);
            }
        }
        fn borrow() -> Loan {
            let idle = IDLE.lock().expect("nothing panics under the lock").pop();
            let start =
                || &*Box::leak(Box::new(Sandbox::start(&["Schedule='rate(1 day)'"]).expect("the sandbox starts")));
            Loan(idle.unwrap_or_else(start))
        }
        thread_local!(static LOAN: Loan = borrow());
        LOAN.with(|loan| loan.0)
    }

    /// A private sandbox, with the template's parameters overridden by these, each as `Name=value`.
    pub fn start(parameters: &[&str]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Ready {
            endpoint: String,
            credentials: BTreeMap<String, String>,
        }

        // Beside the binaries, so that they can be hard-linked. The emulator removes it.
        let dir = tempfile::Builder::new().prefix("sandbox-").tempdir_in(binaries())?.keep();
        let built = deploy::stage(&dir)?;
        let mut emulator = std::process::Command::new(installed("emulator/bin/python"))
            .current_dir(repository().join("tests"))
            .args(["-m", "sandbox"])
            .args(["--dir".as_ref(), dir.as_os_str()])
            .args(["--tools".as_ref(), installed("k8s/bin").as_os_str()])
            .args(["--control-plane".as_ref(), built.join("control-plane").as_os_str()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the emulator: run `python3 tests/sandbox/install.py`")?;
        let mut line = String::new();
        BufReader::new(emulator.stdout.take().expect("it was piped")).read_line(&mut line)?;
        let Ready { endpoint, credentials } = serde_json::from_str(&line).context("the emulator did not start")?;

        let mut environment = credentials;
        let settings = [
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_DEFAULT_REGION", REGION),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ENDPOINT_URL", &endpoint),
            ("AWS_REGION", REGION),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
            ("KUBECONFIG", &dir.join("kubeconfig").display().to_string()),
            ("SAM_CLI_TELEMETRY", "0"),
        ];
        environment.extend(settings.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let path = [built, installed("k8s/bin")].map(|folder| folder.display().to_string());
        environment.insert("PATH".into(), format!("{}:{}", path.join(":"), std::env::var("PATH")?));

        // Without idle connections, a client belongs to no one test's runtime.
        let http = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build()?;
        let mut sandbox = Self { endpoint, environment, outputs: BTreeMap::new(), dir, http, emulator };
        sandbox.deploy(parameters)?;
        sandbox.outputs = sandbox.ask_blocking("outputs", serde_json::json!({"stack": STACK}));
        Ok(sandbox)
    }

    /// The variables with which `drover`, `aws` and `kubectl` reach the sandbox, as the role `Admin`.
    pub fn environment(&self) -> &BTreeMap<String, String> {
        &self.environment
    }

    /// One of the stack's outputs, such as `SpecBucket`.
    pub fn output(&self, name: &str) -> &str {
        &self.outputs[name]
    }

    /// Scratch space that goes with the sandbox.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Settings for SDK clients, which are tied to the current runtime.
    pub async fn aws(&self) -> SdkConfig {
        let [key, secret, token] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
            .map(|name| self.environment[name].clone());
        let credentials = Credentials::new(key, secret, Some(token), None, "sandbox");
        let place = aws_config::from_env().region(Region::new(REGION)).endpoint_url(&self.endpoint);
        place.credentials_provider(credentials).load().await
    }

    /// `drover`, `aws`, `kubectl` or any other program, with the sandbox's environment alone.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.environment).env("HOME", &self.dir).current_dir(repository());
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub async fn run(&self, program: &str, arguments: &[&str]) -> Run {
        let running = self.command(program).args(arguments).output();
        let ended = tokio::time::timeout(cluster::patience(), running).await;
        let output = ended.unwrap_or_else(|_| panic!("{program} {arguments:?} did not end")).expect("it can be run");
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Run { code: output.status.code(), stdout, stderr }
    }

    pub async fn drover(&self, arguments: &[&str]) -> Run {
        self.run("drover", arguments).await
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        drop(self.emulator.stdin.take());
        let _ = self.emulator.wait();
    }
}
