//! Lays out what `sam build` would, from the workspace's own binaries, and runs `sam deploy`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{STACK, Sandbox, binaries, installed, repository};

/// Returns the folder of this sandbox's binaries: hard links, which a later build leaves alone.
pub fn stage(dir: &Path) -> Result<PathBuf> {
    let built = dir.join("bin");
    fs::create_dir(&built)?;
    let link = |name: &Path| {
        fs::hard_link(binaries().join(name), built.join(name))
            .with_context(|| format!("cannot find {}: run `cargo build --workspace`", name.display()))
    };
    link("drover".as_ref())?;
    link("control-plane".as_ref())?;
    // For some services, SQS among them, this AWS CLI ignores the variable and would call the real AWS.
    let aws = format!(
        "#!/bin/sh\nexec '{}' --endpoint-url \"${{AWS_ENDPOINT_URL:?}}\" \"$@\"\n",
        installed("aws/bin/aws").display()
    );
    fs::write(built.join("aws"), aws)?;
    fs::set_permissions(built.join("aws"), fs::Permissions::from_mode(0o755))?;
    for function in fs::read_dir(repository().join("functions"))? {
        let name = function?.file_name();
        link(name.as_ref())?;
        // Zipping and unzipping the unoptimised binary itself would take most of the start-up time.
        let bootstrap = dir.join("functions").join(&name).join("bootstrap");
        fs::create_dir_all(dir.join("functions").join(&name))?;
        let script =
            format!("#!/bin/sh\nexport PATH='{}':$PATH\nexec '{}'\n", built.display(), built.join(&name).display());
        fs::write(&bootstrap, script)?;
        fs::set_permissions(&bootstrap, fs::Permissions::from_mode(0o755))?;
    }
    // In place of the layer's own, which Lambda would put on the path.
    symlink(installed("k8s/bin/helm"), built.join(format!("helm-{}", std::env::consts::ARCH)))?;
    fs::create_dir_all(dir.join("layers/helm"))?;
    for file in ["template.yaml", "loop.asl.json", "layers/helm/Makefile"] {
        fs::copy(repository().join(file), dir.join(file))?;
    }
    // SAM's check for a newer release has no switch, but it is skipped after a recent one.
    fs::create_dir(dir.join(".aws-sam"))?;
    let checked = json!({"lastVersionCheck": jiff::Timestamp::now().as_second(), "telemetryEnabled": false});
    fs::write(dir.join(".aws-sam/metadata.json"), checked.to_string())?;
    Ok(built)
}

impl Sandbox {
    /// Deletes the stack and deploys it anew, with new buckets and roles.
    pub fn reinstall(&mut self) -> Result<()> {
        self.sam(&["delete", "--stack-name", STACK, "--no-prompts"])?;
        self.deploy(&[])?;
        self.outputs = self.ask_blocking("outputs", json!({"stack": STACK}));
        Ok(())
    }

    /// Creates the stack, or updates it. Each parameter is `Name=value`.
    pub fn deploy(&self, parameters: &[&str]) -> Result<()> {
        let mut arguments = vec!["deploy", "--stack-name", STACK, "--s3-bucket", "artifacts"];
        arguments.extend([
            "--capabilities",
            "CAPABILITY_IAM",
            "--no-confirm-changeset",
            "--no-fail-on-empty-changeset",
        ]);
        if !parameters.is_empty() {
            arguments.push("--parameter-overrides");
        }
        self.sam(&[&arguments, parameters].concat())
    }

    fn sam(&self, arguments: &[&str]) -> Result<()> {
        let mut sam = self.command(installed("sam/bin/sam"));
        sam.current_dir(&self.dir).env("SAM_CLI_POLL_DELAY", "0.1").args(arguments);
        let output = sam.as_std_mut().output().context("cannot run sam: run `python3 tests/sandbox/install.py`")?;
        let printed = [output.stdout, output.stderr].concat();
        ensure!(output.status.success(), "sam {} failed:\n{}", arguments[0], String::from_utf8_lossy(&printed));
        Ok(())
    }
}
