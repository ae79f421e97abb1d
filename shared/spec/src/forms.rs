//! The shapes of identifiers, as schema patterns. Fields name them with `#[schemars(with = ...)]`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

/// The schema keyword that says in words what a pattern wants.
pub const EXPECTS: &str = "x-expects";

macro_rules! forms {
    ($($name:ident: $pattern:literal, $expects:literal;)*) => {$(
        pub enum $name {}

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string", "pattern": concat!("^(", $pattern, ")$"), EXPECTS: $expects })
            }
        }
    )*};
}

forms! {
    AccountId: r"[0-9]{12}", "an account number of 12 digits";
    AddonVersion: r"latest|v[0-9]+\.[0-9]+\.[0-9]+[A-Za-z0-9.+-]*", "`latest` or a version such as `v1.12.3-eksbuild.1`";
    ChartRepository: r"(https?|oci)://[A-Za-z0-9][A-Za-z0-9._:/~-]*", "an `https://` or `oci://` address with no login in it";
    ChartVersion: r"v?[0-9]+\.[0-9]+\.[0-9]+[A-Za-z0-9.+-]*", "an exact version such as `1.2.3`";
    BootFile: r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", "a file name of at most 100 letters, digits, `.`, `-` and `_`";
    ClusterName: r"[0-9A-Za-z][A-Za-z0-9_-]{0,99}", "a name of at most 100 letters, digits, `-` and `_`";
    DeviceName: r"(/dev/)?[a-z0-9]+", "a device such as `/dev/xvdf`";
    DnsLabel: r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a name of at most 63 lower-case letters, digits and `-`";
    DnsName: r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a name of lower-case letters, digits, `.` and `-`";
    GroupName: r"[0-9A-Za-z]([A-Za-z0-9_-]{0,61}[0-9A-Za-z])?", "a name of at most 63 letters, digits, `-` and `_`";
    HostedZoneId: r"Z[A-Z0-9]{1,31}", "a hosted zone ID such as `Z0A1B2C3D4E5F6`";
    ImageId: r"ami-[0-9a-f]{8,17}", "an image ID such as `ami-0a1b2c3d4e5f60718`";
    ImageOwner: r"[0-9]{12}|amazon|self", "an account number, `amazon` or `self`";
    InstanceType: r"[a-z][a-z0-9-]*\.[a-z0-9-]+", "an instance type such as `m7g.large`";
    KeyArn: r"arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+", "the ARN of a KMS key";
    ManifestKey: r"manifests(/[A-Za-z0-9_][A-Za-z0-9._-]*)+", "a key such as `manifests/quotas.yaml`";
    ParameterName: r"(/[A-Za-z0-9_.-]+)+", "the name of an SSM parameter, starting with `/`";
    PolicyArn: r"arn:[a-z-]+:iam::(aws|[0-9]{12}):policy/[\w+=,.@/-]+", "the ARN of an IAM policy";
    PrefixListId: r"pl-[0-9a-f]{8,17}", "a prefix list ID such as `pl-0a1b2c3d`";
    PrincipalArn: r"arn:[a-z-]+:iam::[0-9]{12}:(role|user)/[\w+=,.@/-]+", "the ARN of an IAM role or user";
    Region: r"[a-z]{2,4}(-[a-z]+)+-[0-9]+", "a region such as `eu-west-1`";
    ReleaseName: r"[a-z0-9]([a-z0-9-]{0,51}[a-z0-9])?", "a name of at most 53 lower-case letters, digits and `-`";
    RoleArn: r"arn:[a-z-]+:iam::[0-9]{12}:role/[\w+=,.@/-]+", "the ARN of an IAM role";
    RuleDescription: r"[A-Za-z0-9 ._:/()#,@\[\]+=&;{}!$*-]{0,255}", "text of letters, digits, spaces and `._-:/()#,@[]+=&;{}!$*`";
    SecurityGroupId: r"sg-[0-9a-f]{8,17}", "a security group ID such as `sg-0a1b2c3d4e5f60718`";
    SubnetId: r"subnet-[0-9a-f]{8,17}", "a subnet ID such as `subnet-0a1b2c3d4e5f60718`";
    TargetGroupArn: r"arn:[a-z-]+:elasticloadbalancing:[a-z0-9-]+:[0-9]{12}:targetgroup/.+", "the ARN of a target group";
    UrlPath: r"/[A-Za-z0-9._~/?=&-]{0,1023}", "a path such as `/readyz`";
    VpcId: r"vpc-[0-9a-f]{8,17}", "a VPC ID such as `vpc-0a1b2c3d4e5f60718`";
    Zone: r"[a-z]{2,4}(-[a-z]+)+-[0-9]+[a-z0-9-]+", "a zone such as `eu-west-1a`";
}
