//! `drover validate`, `apply` and `plan` beside Terraform's, on the same resources in the same sandbox.

use std::time::Instant;

use anyhow::{Result, ensure};
use drover_tests::sandbox::{Sandbox, repository};
use itertools::Itertools;
use serde_json::json;

/// AWS's 9 minutes for a cluster and 2 for a group, at a twentieth.
const CLUSTER_SECONDS: f64 = 27.0;
const GROUP_SECONDS: f64 = 6.0;
const REPEATS: usize = 3;

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    calls: usize,
}

/// Prints each figure beside its target, and returns whether all were met. A scene is a number of groups.
pub async fn run(only: &[String]) -> Result<bool> {
    let install = std::process::Command::new("python3")
        .args(["tests/sandbox/install.py", "terraform"])
        .current_dir(repository())
        .status()?;
    ensure!(install.success(), "cannot install Terraform");
    let sizes = if only.is_empty() { vec![4, 24] } else { only.iter().map(|count| count.parse()).try_collect()? };
    println!(
        "| Groups | Work | Terraform: s | calls | Drover: s | calls | Ratio | Target | |\n|--:|---|--:|--:|--:|--:|--:|--:|---|"
    );
    let mut met = true;
    for groups in sizes {
        for (work, theirs, ours, target) in compare(groups).await? {
            let ratio = theirs.seconds / ours.seconds;
            let verdict = if ratio >= target { "met" } else { "missed" };
            println!(
                "| {groups} | {work} | {:.2} | {} | {:.3} | {} | {ratio:.1}x | {target}x | {verdict} |",
                theirs.seconds, theirs.calls, ours.seconds, ours.calls
            );
            met &= ratio >= target;
        }
    }
    Ok(met)
}

async fn compare(groups: usize) -> Result<[(&'static str, Cost, Cost, f64); 3]> {
    let sandbox = Sandbox::start(&[])?;
    // Neither tool's own polling is scaled.
    sandbox
        .ask::<()>("set_delays", json!({"wait_scale": 1, "cluster": CLUSTER_SECONDS, "nodegroup": GROUP_SECONDS}))
        .await;
    let (tools, folder) = (repository().join(".sandbox/terraform"), sandbox.dir().join("terraform"));
    std::fs::create_dir(&folder)?;
    std::fs::copy(repository().join("tests/terraform/main.tf"), folder.join("main.tf"))?;
    std::fs::write(folder.join("terraform.tfvars"), format!("name = \"theirs\"\ngroups = {groups}\n"))?;
    let terraform = async |arguments: &[&str]| {
        let mut command = sandbox.command(tools.join("bin/terraform"));
        measure(&sandbox, command.current_dir(&folder).env("CHECKPOINT_DISABLE", "1").args(arguments)).await
    };
    terraform(&["init", "-plugin-dir", &tools.join("plugins").to_string_lossy()]).await?;

    let (theirs, ours) = (sandbox.cluster("theirs").await, sandbox.cluster("ours").await);
    let list = (0..groups)
        .map(|index| format!("{{name: g{index}, instanceTypes: [m5.large], minSize: 1, maxSize: 3}}"))
        .join(", ");
    let spec = ours
        .spec(&format!("nodeGroups: [{list}]"))
        .replace("endpoint: public", "endpoint: public\n  secretsEncryption: {createKey: true}");
    let file = ours.file(&spec);
    let drover = async |verb: &str| measure(&sandbox, sandbox.command("drover").arg(verb).arg(&file)).await;

    let above_floor = |cost: Cost| Cost { seconds: cost.seconds - CLUSTER_SECONDS - GROUP_SECONDS, ..cost };
    let validate =
        (best(async || terraform(&["validate"]).await).await?, best(async || drover("validate").await).await?);
    let create = (terraform(&["apply", "-auto-approve", "-parallelism=50"]).await?, drover("apply").await?);
    theirs.nodes(groups).await;
    ours.until("Drover's loops to end", async || ours.loops().await.is_empty()).await;
    let plan = (
        best(async || terraform(&["plan", "-parallelism=50"]).await).await?,
        best(async || drover("plan").await).await?,
    );
    Ok([
        ("Validate", validate.0, validate.1, 100.0),
        ("Create, above AWS's own time", above_floor(create.0), above_floor(create.1), 2.0),
        ("Plan with no change", plan.0, plan.1, if groups <= 4 { 10.0 } else { 5.0 }),
    ])
}

async fn best(run: impl AsyncFn() -> Result<Cost>) -> Result<Cost> {
    let mut best = run().await?;
    for _ in 1..REPEATS {
        let cost = run().await?;
        best = if cost.seconds < best.seconds { cost } else { best };
    }
    Ok(best)
}

async fn measure(sandbox: &Sandbox, command: &mut tokio::process::Command) -> Result<Cost> {
    let (before, started) = (sandbox.calls().await.len(), Instant::now());
    let output = command.output().await?;
    let seconds = started.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(Cost { seconds, calls: sandbox.calls().await.len() - before })
}
