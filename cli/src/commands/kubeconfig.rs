//! `drover kubeconfig`.

use std::{
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result, anyhow};
use drover_cloud::ApiServer;
use serde_json::{Value, json};

use crate::{
    output::{self, BadInput, Format, Hint, plain},
    remote::{self, Target},
};

#[derive(clap::Args)]
pub struct Args {
    cluster: String,
    /// The file to change [default: the first in `KUBECONFIG`, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Print a kubeconfig of this cluster alone, and change no file
    #[arg(long, conflicts_with = "kubeconfig")]
    print: bool,
    /// The context's name [default: the cluster's ARN, as with the AWS CLI]
    #[arg(long, value_name = "NAME")]
    alias: Option<String>,
    /// A role to assume for each token
    #[arg(long, value_name = "ARN")]
    role_arn: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (context, cluster) = (args.target.connect().await?, &args.cluster);
    remote::record(&context, cluster).await?;
    let server = ApiServer::find(&context.aws, cluster).await?.ok_or_else(|| {
        anyhow!("EKS has no endpoint for `{cluster}`")
            .context(Hint(format!("`drover status {cluster}` shows its state")))
    })?;
    let name = args.alias.unwrap_or_else(|| context.stack.arn("eks", &format!("cluster/{cluster}")));
    let mut command = vec!["--region", &context.stack.region, "eks", "get-token", "--cluster-name", cluster];
    command.extend(["--output", "json"]);
    command.extend(args.role_arn.iter().flat_map(|role| ["--role-arn", role]));
    // Whoever ran this has the right profile at hand now, and may not when `kubectl` runs.
    let profile = args.target.profile.clone().or_else(|| std::env::var("AWS_PROFILE").ok());
    let env: Value = profile.iter().map(|profile| json!({ "name": "AWS_PROFILE", "value": profile })).collect();
    let exec =
        json!({ "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "aws", "args": command, "env": env });
    let entries = [
        ("cluster", json!({ "server": server.endpoint, "certificate-authority-data": server.certificate_authority })),
        ("user", json!({ "exec": exec })),
        ("context", json!({ "cluster": name, "user": name })),
    ];

    if args.print {
        let config = merged(Value::Null, &name, entries)?;
        match args.format {
            Format::Text => output::data(serde_saphyr::to_string(&config)?)?,
            Format::Json => output::json(&config)?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let path = args.kubeconfig.or_else(default_path).context("there is no home folder; pass `--kubeconfig`")?;
    let change = || write(&path, &serde_saphyr::to_string(&merged(read(&path)?, &name, entries)?)?);
    change().with_context(|| format!("cannot change `{}`", path.display()))?;
    let message = format!("The current context in `{}` is now `{}`", plain(path.display()), plain(&name));
    args.format.done(message, &json!({ "file": path, "context": name }))
}

fn default_path() -> Option<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let first = std::env::split_paths(&listed).find(|path| !path.as_os_str().is_empty());
    first.or_else(|| Some(std::env::home_dir()?.join(".kube/config")))
}

/// As plain data, so that keys which only other tools know are kept.
fn read(path: &Path) -> Result<Value> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Value::Null),
        other => other?,
    };
    // A snippet could show a credential.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    Ok(serde_saphyr::from_str_with_options(str::from_utf8(&bytes)?, options).map_err(|it| BadInput(it.to_string()))?)
}

fn merged(mut config: Value, name: &str, entries: [(&str, Value); 3]) -> Result<Value> {
    let malformed = || BadInput("it is not a kubeconfig".into());
    if config.is_null() {
        config = json!({ "apiVersion": "v1", "kind": "Config" });
    }
    let fields = config.as_object_mut().ok_or_else(malformed)?;
    for (kind, mut content) in entries {
        let list = fields.remove(&format!("{kind}s")).unwrap_or_default();
        let mut list: Vec<Value> =
            serde_json::from_value::<Option<_>>(list).map_err(|_| malformed())?.unwrap_or_default();
        if let Some(namespace) = list.iter().find(|it| it["name"] == name).and_then(|it| it[kind].get("namespace")) {
            content["namespace"] = namespace.clone();
        }
        list.retain(|entry| entry["name"] != name);
        list.push(json!({ "name": name, kind: content }));
        fields.insert(format!("{kind}s"), list.into());
    }
    fields.insert("current-context".into(), name.into());
    Ok(config)
}

/// Replaces the file, or what it links to, in one step, with one that only its owner can read.
fn write(path: &Path, text: &str) -> Result<()> {
    let path = if path.exists() { path.canonicalize()? } else { std::path::absolute(path)? };
    let folder = path.parent().context("it is not a file")?;
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(&path)?;
    Ok(())
}
