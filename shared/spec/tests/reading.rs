//! Specs as people write, save and get them wrong.

use drover_spec::{Duration, MAX_BYTES, Spec, Version, parse};
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MINIMAL: &str = "\
apiVersion: drover/v1
kind: Cluster
metadata:
  name: ci
controlPlane:
  version: \"1.30\"
  endpoint: public
network:
  vpcId: vpc-0a1b2c3d4e5f60718
  privateSubnets: [subnet-0a1b2c3d4e5f60711, subnet-0a1b2c3d4e5f60712]
access:
  admins: [arn:aws:iam::111122223333:role/Admin]
";
const GROUP: &str = "{name: main, instanceTypes: [m5.large], minSize: 1, maxSize: 2}";

fn spec(text: &str) -> Spec {
    parse(text.as_bytes()).unwrap_or_else(|problems| panic!("{}", problems.iter().join("\n"))).spec
}

fn problems(text: impl AsRef<[u8]>) -> String {
    parse(text.as_ref()).expect_err("it should be refused").iter().join("\n")
}

fn with_group(settings: &str) -> String {
    format!("{MINIMAL}nodeGroups: [{}, {settings}}}]\n", GROUP.trim_end_matches('}'))
}

/// Defaults are fixed for the `apiVersion`: a release may add to this snapshot, and change nothing in it.
#[test]
fn defaults_are_the_safe_ones() {
    let written = spec(&format!("{MINIMAL}nodeGroups: [{GROUP}]")).written_out();
    let pick =
        |pointers: &[&str]| pointers.iter().map(|it| format!("{it} = {}", written.pointer(it).unwrap())).join("\n");
    insta::assert_snapshot!(pick(&[
        "/controlPlane/logging",
        "/controlPlane/supportType",
        "/iam/withOIDC",
        "/nodeGroups/0/type",
        "/nodeGroups/0/amiFamily",
        "/nodeGroups/0/privateNetworking",
        "/nodeGroups/0/volumeSize",
        "/nodeGroups/0/volumeType",
        "/nodeGroups/0/volumeEncrypted",
        "/nodeGroups/0/metadataOptions",
        "/nodeGroups/0/ssh",
        "/nodeGroups/0/rotation",
        "/nodeGroups/0/drain",
    ]));
}

#[test]
fn a_spec_written_out_reads_back_the_same() {
    let existing = "{apiVersion: drover/v1, kind: Cluster, metadata: {name: old}, controlPlane: {type: existing}, nodeGroups: [{name: a}]}";
    for text in [include_str!("../../../examples/ci-spot.yaml"), existing] {
        assert_eq!(spec(&spec(text).written_out().to_string()), spec(text));
    }
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let clean = include_str!("../../../examples/ci-spot.yaml");
    let variants = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("---\n{clean}...\n"),
        format!("{clean}---\n"),
        clean.trim_end().into(),
        clean.replace("spot: true", "spot: yes").replace("minSize: 0", "minSize: '0'"),
        clean.replace("NoSchedule", "NO_SCHEDULE").replace("ports: 80", "protocol: TCP, ports: '80'"),
    ];
    for variant in variants {
        assert_eq!(spec(&variant), spec(clean));
    }
}

#[test]
fn unquoted_numbers_keep_every_digit() {
    let text = with_group("labels: {build: 1.10, serial: 007, hex: 0x1F, big: 1e3, flag: True, no: off, 8: *version}");
    let text = text.replace("\"1.30\"", "&version 1.30").replace("name: ci", "name: ci # é\n  account: 012345678901");

    let spec = spec(&format!("\u{feff}{}", text.replace('\n', "\r\n")));

    assert_eq!(spec.control_plane.version, Version { minor: 30 });
    assert_eq!(spec.metadata.account.as_deref(), Some("012345678901"));
    let labels = spec.node_groups[0].labels.iter().map(|(key, value)| format!("{key}={value}")).join(" ");
    assert_eq!(labels, "8=1.30 big=1e3 build=1.10 flag=True hex=0x1F no=off serial=007");
    assert!("1.9".parse::<Version>() < "1.10".parse());
}

#[test]
fn groups_take_defaults_and_fan_out() {
    let spec = spec(&format!(
        "{MINIMAL}
nodeDefaults: {{minSize: 1, maxSize: 3, maxLifetime: 7d, labels: {{team: a, tier: low}}, instanceTypes: [m5.large]}}
nodeGroups:
  - {{name: one, maxLifetime: null, labels: {{tier: high}}}}
  - {{name: many, instanceTypes: [m5.large, c5.large], perInstanceType: true, perZone: true, availabilityZones: [us-east-1a, us-east-1b]}}
"
    ));
    let describe = |group: drover_spec::NodeGroup| {
        let lifetime = group.max_lifetime.map(|it| it.to_string());
        format!(
            "{} {:?} {:?} {:?} {lifetime:?}",
            group.name, group.instance_types, group.availability_zones, group.labels
        )
    };
    insta::assert_snapshot!(spec.groups().into_iter().map(describe).join("\n"));
}

#[test]
fn every_problem_shows_at_once_at_its_place() {
    let text =
        MINIMAL.replace("endpoint: public", "endpoint: public\n  logging: {retentionDays: 45}\n  observeOnly: true");
    insta::assert_snapshot!(problems(format!(
        "{text}nodeDefaults:
  volumesize: 20
  maxLifetime: 7
nodeGroups:
  - name: web
    instanceTypes: [m5.large]
    minSize: 3
    maxSize: 2
    labels: {{node-role.kubernetes.io/web: 'true'}}
    asgSuspendProcesses: [AZRebalance]
  - name: other
    instanceTypes: [m5.large]
    minSize: 0
    maxSize: 1
    spot: maybe
    spot_instance_pools: 3
    ssh: {{publicKeyName: ops}}
"
    )));
}

#[test]
fn each_mistake_has_its_own_message() {
    let existing = "apiVersion: drover/v1\nkind: Cluster\nmetadata: {name: old}\ncontrolPlane: {type: existing}\n";
    let cases = [
        ("empty", String::new()),
        ("not a mapping", "- a\n".into()),
        ("eksctl", "apiVersion: eksctl.io/v1alpha5\nkind: ClusterConfig\n".into()),
        ("bad indentation", MINIMAL.replace("  endpoint", "     endpoint")),
        ("a key twice", format!("{MINIMAL}kind: Cluster\n")),
        ("two documents", format!("{MINIMAL}---\n{MINIMAL}")),
        ("no endpoint", MINIMAL.replace("  endpoint: public\n", "")),
        ("patch version", MINIMAL.replace("1.30", "1.30.2")),
        ("placeholder", MINIMAL.replace("vpc-0a1b2c3d4e5f60718", "${VPC_ID}")),
        ("no admin", MINIMAL.replace("[arn:aws:iam::111122223333:role/Admin]", "[]")),
        (
            "a session for an admin",
            MINIMAL.replace("iam::111122223333:role/Admin", "sts::111122223333:assumed-role/Admin/me"),
        ),
        ("misspelt section", format!("{MINIMAL}nodedefaults: {{}}\n")),
        ("taints as a mapping", with_group("taints: {dedicated: 'ci:NoSchedule'}")),
        ("text in a label", with_group("labels: {a: 'b, --evil=$(x)'}")),
        ("reserved tag", with_group("tags: {drover.dev/stack: other}")),
        ("no effect on existing", format!("{existing}nodeGroups: [{{name: a, maxSize: 3}}]\n")),
    ];
    insta::assert_snapshot!(cases.iter().map(|(name, text)| format!("# {name}\n{}\n", problems(text))).join("\n"));
    assert!(problems(MINIMAL.replacen(": ", ":\u{a0}", 1)).contains("line 1 has a no-break space"));
    assert!(problems(b"\xff\xfea\0").contains("not UTF-8"));
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let laughs =
        (1..10).map(|level| format!("x-{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 10].join(", ")));
    let long_text = format!("x-0: &a0 {}\nx-1: [{}]\n", "a".repeat(500_000), ["*a0"; 5000].join(", "));
    let many_labels = (0..5000).map(|index| format!("k{index}: v")).join(", ");
    let many_groups = |count: usize| (0..count).map(|index| GROUP.replace("main", &format!("g{index}"))).join(", ");
    let cases = [
        (" ".repeat(MAX_BYTES + 1), "larger than the limit of 1 MiB"),
        (format!("{}{}", "[".repeat(40), "]".repeat(40)), "may nest 32 deep"),
        (format!("x-0: &a0 a\n{}", laughs.collect::<String>()), "once its aliases are expanded"),
        (long_text, "once its aliases are expanded"),
        (
            format!("{MINIMAL}nodeDefaults: {{labels: {{{many_labels}}}}}\nnodeGroups: [{}]", many_groups(30)),
            "once each holds `nodeDefaults`",
        ),
        (format!("{MINIMAL}nodeGroups: [{}]", many_groups(31)), "EKS allows 30"),
        (format!("{MINIMAL}nodeGroups: [{}]", many_groups(101)), "the limit is 100"),
    ];
    for (text, words) in cases {
        let found = problems(&text);
        assert!(found.contains(words), "{words}: {found:.300}");
    }
    let unknown_keys = (0..20_000).map(|index| format!("key{index}: 1\n")).join("");
    assert_eq!(problems(unknown_keys).lines().count(), 50);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_spec_is_read_or_refused_with_a_reason(at in 0.0..1.0, cut in 0..40_usize, insert in "[-:&*<|>!#,\\[\\]{}'\" \n\té0a]{0,4}") {
        let mut text = include_str!("../../../examples/ci-spot.yaml").to_owned();
        let start = (at * text.len() as f64) as usize;
        text.replace_range(start..(start + cut).min(text.len()), &insert);
        match parse(text.as_bytes()) {
            Ok(parsed) => prop_assert_eq!(spec(&parsed.spec.written_out().to_string()), parsed.spec),
            Err(problems) => prop_assert!(!problems.is_empty() && problems.iter().all(|it| !it.message.is_empty())),
        }
    }

    #[test]
    fn a_duration_survives_being_stored(seconds in 0..3650 * 86_400_i64) {
        let duration = Duration(jiff::SignedDuration::from_secs(seconds));
        prop_assert_eq!(duration.to_string().parse(), Ok(duration));
    }
}
