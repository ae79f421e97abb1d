//! Keeps a sandbox up, with the stack deployed, until it is interrupted.

use anyhow::Result;
use drover_tests::sandbox::Sandbox;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    eprintln!("Deploying template.yaml to a local AWS...");
    let parameters: Vec<String> = std::env::args().skip(1).collect();
    let sandbox = Sandbox::start(&parameters.iter().map(String::as_str).collect::<Vec<_>>())?;

    eprintln!("The sandbox is up. In another shell, set these:\n");
    println!("unset AWS_PROFILE");
    for (name, value) in sandbox.environment() {
        println!("export {name}='{}'", value.replace('\'', r"'\''"));
    }
    eprintln!(
        "\nThen try:\n\n  drover apply examples/ci-spot.yaml\n  drover kubeconfig ci && kubectl get nodes\n  \
         aws s3 ls s3://{}/specs/\n\nPress Ctrl-C to stop. Nothing is kept.",
        sandbox.output("SpecBucket")
    );
    Ok(tokio::signal::ctrl_c().await?)
}
