//! User data that only says where an instance's boot configuration is, since anyone who can describe it can read it.

use drover_spec::BootFormat;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

/// One version of an object in S3.
pub struct Object<'a> {
    pub region: &'a str,
    pub bucket: &'a str,
    pub key: &'a str,
    pub version: &'a str,
}

pub fn render(format: BootFormat, Object { region, bucket, key, version }: Object) -> String {
    match format {
        BootFormat::Ignition => {
            let source = format!("s3://{bucket}/{key}?versionId={}", utf8_percent_encode(version, NON_ALPHANUMERIC));
            format!(
                "{}\n",
                json!({ "ignition": { "config": { "replace": { "source": source } }, "version": "3.0.0" } })
            )
        }
        // cloud-init cannot sign a request, but reads its configuration again after boothooks, before any module.
        BootFormat::CloudInit => format!(
            r#"#cloud-boothook
#!/bin/sh
set -eu
umask 077
config=/etc/cloud/cloud.cfg.d/99-drover.cfg
[ ! -e "$config" ] || exit 0
AWS_MAX_ATTEMPTS=10 aws s3api get-object --region='{region}' --bucket='{bucket}' \
  --key='{key}' --version-id='{version}' "$config.part"
mv "$config.part" "$config"
"#
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples are files so that Ignition and cloud-init can be given them to check.
    #[test]
    fn pointers_are_as_their_samples() {
        let object = || Object { region: "eu-west-1", bucket: "boot", key: "shop/master", version: "3sL4+kq.Jl" };
        assert_eq!(render(BootFormat::Ignition, object()), include_str!("pointers/ignition.json"));
        assert_eq!(render(BootFormat::CloudInit, object()), include_str!("pointers/cloud-init.txt"));
    }
}
