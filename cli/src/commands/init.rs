//! `drover init`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use crate::{
    output::{self, Format, bad_input},
    yaml::{self, Comments},
};

const SAMPLE_ADMIN: &str = "arn:aws:iam::111122223333:role/Admin";

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name
    #[arg(default_value = "demo")]
    name: String,
    /// An IAM role or user to give full rights in the cluster [default: a TODO to fill in]
    #[arg(long = "admin", value_name = "ARN")]
    admins: Vec<String>,
    /// The stack's region
    #[arg(long, env = "AWS_REGION", default_value = "us-east-1")]
    region: String,
    /// Use this VPC [default: Drover builds one]
    #[arg(long, value_name = "ID", requires = "subnets")]
    vpc: Option<String>,
    /// Its private subnets, in two zones or more
    #[arg(long, value_name = "ID,ID", value_delimiter = ',', requires = "vpc")]
    subnets: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let zones = ["a", "b"].map(|letter| format!("{}{letter}", args.region));
    let mut spec = json!({
        "apiVersion": "drover/v1",
        "kind": "Cluster",
        "metadata": { "name": args.name, "region": args.region },
        "controlPlane": { "version": "1.36", "endpoint": "public" },
        "network": match &args.vpc {
            Some(vpc) => json!({ "vpcId": vpc, "privateSubnets": args.subnets }),
            None => json!({ "cidr": "10.0.0.0/16", "availabilityZones": zones }),
        },
        "access": { "admins": if args.admins.is_empty() { json!([SAMPLE_ADMIN]) } else { json!(args.admins) } },
        "nodeGroups": [{
            "name": "general", "instanceTypes": ["m6i.large"], "minSize": 2, "maxSize": 4, "maxLifetime": "7d",
        }],
    });
    if let Err(problems) = drover_spec::parse(spec.to_string().as_bytes()) {
        return Err(bad_input(problems[0].message.clone(), "`drover init --help` says what each argument takes"));
    }
    let mut comments = vec![
        ("controlPlane.endpoint", "Reachable from anywhere, with IAM credentials. `publicAccessCIDRs` limits it."),
        ("network.cidr", "Drover builds this VPC. To use your own, give `vpcId` and `privateSubnets` instead."),
        ("nodeGroups[0].maxLifetime", "Each node is replaced before it is this old."),
    ];
    comments.retain(|(path, _)| *path != "network.cidr" || args.vpc.is_none());
    if args.admins.is_empty() {
        spec["access"]["admins"] = json!(["TODO"]);
        comments.push(("access.admins", "TODO: the ARNs of the IAM roles or users with full rights in the cluster."));
    }
    let comments: Comments = comments.into_iter().map(|(path, line)| (path.into(), vec![line.into()])).collect();
    match args.format {
        Format::Text => output::data(yaml::spec(&spec, &comments))?,
        Format::Json => output::json(&spec)?,
    }
    Ok(ExitCode::SUCCESS)
}
