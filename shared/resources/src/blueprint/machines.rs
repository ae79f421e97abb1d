//! What a group's instances are made from: a role, security groups, an image and a launch template.

use std::collections::{BTreeMap, BTreeSet};

use drover_cloud::GROUP_TAG;
use drover_spec::{GroupKind, IpFamily, NodeGroup, Pairs, Rule};

use super::{access::want_entry, network::Network, self_hosted::Site};
use crate::{
    Gate, Owner, boot,
    brought::OwnImage,
    image::ImageKind,
    kinds::{AccessEntry, Content, Endpoints, InstanceProfile, LaunchTemplate, Role},
    planner::{Planner, Ref, Want},
    policy::Policy,
};

/// Wants the resources that groups share only once.
pub struct Machines<'a> {
    network: &'a Network,
    cluster: &'a Ref,
    site: Option<&'a Site>,
    shared_security_groups: BTreeSet<String>,
    identities: BTreeMap<String, Identity>,
}

#[derive(Clone)]
pub struct Identity {
    pub role: String,
    /// For `asg` groups; EKS makes both for managed ones.
    pub profile: Option<String>,
    pub entry: Option<Ref>,
}

/// The parts of an instance that depend on what runs the control plane.
pub struct Origin {
    pub identity: Identity,
    pub security_groups: BTreeSet<String>,
    pub image: Option<String>,
    pub image_source: Option<ImageKind>,
    pub own_image: Option<OwnImage>,
    pub user_data: Option<String>,
}

pub struct Machine {
    pub identity: Identity,
    pub subnets: BTreeSet<String>,
    /// Not wanted yet: an adopted group needs no template of ours until it needs a successor.
    pub template: Want<LaunchTemplate>,
    /// The version that holds, or will hold, the wanted content.
    pub template_version: i64,
    pub fingerprint: String,
}

pub fn trust_ec2(owner: Owner) -> Policy {
    let service = if owner.stack.partition == "aws-cn" { "ec2.amazonaws.com.cn" } else { "ec2.amazonaws.com" };
    Policy::trusting_service(service, &["sts:AssumeRole"])
}

/// The tags that name a group's resources as its own.
pub fn group_tags(group: &NodeGroup) -> Pairs {
    group.tags.clone().into_iter().chain([(GROUP_TAG.into(), group.name.clone())]).collect()
}

impl<'a> Machines<'a> {
    pub fn new(planner: &mut Planner, network: &'a Network, cluster: &'a Ref, site: Option<&'a Site>) -> Self {
        let section = &planner.inputs.spec.network.node_security_groups;
        Self {
            network,
            cluster,
            site,
            shared_security_groups: network.security_groups(planner, "nodes", section, None),
            identities: BTreeMap::new(),
        }
    }

    pub fn want(&mut self, planner: &mut Planner, group: &NodeGroup, kind: ImageKind, mut gate: Gate) -> Machine {
        let spec = planner.inputs.spec;
        let origin = match self.site {
            Some(site) => site.origin(planner, group, kind.hardware.arm, &mut gate),
            None => self.eks_origin(planner, group, kind, &mut gate),
        };
        let Origin { identity, image, image_source, own_image, user_data, .. } = origin;

        let ssh =
            group.ssh.as_ref().map(|ssh| Rule::inbound(22, "SSH", &ssh.source_cidrs, &ssh.source_security_group_ids));
        let mut security_groups =
            self.network.security_groups(planner, &format!("nodes-{}", group.name), &group.security_groups, ssh);
        // Naming any group in a template stops EKS from adding its own.
        security_groups.extend(self.shared_security_groups.iter().cloned().chain(origin.security_groups));

        let live = planner.world.find::<LaunchTemplate>(&group.name);
        let subnets = self.network.group_subnets(group);
        let template = LaunchTemplate::new(Content {
            group: group.clone(),
            image,
            image_source,
            own_image,
            user_data,
            security_groups,
            instance_profile: identity.profile.clone(),
            subnets: subnets.clone(),
            ipv6: spec.control_plane.ip_family == IpFamily::IPv6,
            ownership: planner.owner().tags(),
            tags: spec.metadata.tags.clone().into_iter().chain(group_tags(group)).collect(),
        });
        let fingerprint = template.fingerprint();
        let changes = live.is_none_or(|live| live.state.fingerprint() != fingerprint);
        let gate = if changes { gate } else { Gate::Open };
        let template = Want::new(&group.name, template).tags(group_tags(group)).gate(gate);
        let template = template.after(self.network.routes.iter().chain([self.cluster]));
        Machine {
            identity,
            subnets,
            template,
            template_version: live.map_or(0, |live| live.extra) + i64::from(changes),
            fingerprint,
        }
    }

    fn eks_origin(&mut self, planner: &mut Planner, group: &NodeGroup, kind: ImageKind, gate: &mut Gate) -> Origin {
        let (spec, live) = (planner.inputs.spec, planner.world.find::<LaunchTemplate>(&group.name));
        let identity = self.identity(planner, group);
        let pending = || Endpoints::pending(&format!("({})", self.cluster.address));
        let endpoints = planner.world.cluster().and_then(|live| live.extra.endpoints.clone()).unwrap_or_else(pending);

        let image_source = (group.kind == GroupKind::Asg && group.ami.is_none()).then_some(kind);
        let image = group.ami.clone().or_else(|| {
            let source = &image_source?.id_parameter();
            let kept = live.filter(|live| !group.follow_latest_image && live.state.image_comes_from(source));
            let image = kept
                .and_then(|live| live.state.image.clone())
                .or_else(|| planner.world.facts.parameters.get(source).cloned());
            image.or_else(|| {
                *gate = Gate::Blocked(format!("AWS publishes no image at `{source}`"));
                None
            })
        });
        let user_data =
            boot::user_data(spec.name(), &endpoints, &boot::registry::with_credentials(planner.owner(), group))
                .unwrap_or_else(|reason| {
                    *gate = Gate::Blocked(reason);
                    None
                });

        let security_groups =
            group.attach_cluster_security_group.then_some(endpoints.security_group).into_iter().collect();
        Origin { identity, security_groups, image, image_source, own_image: None, user_data }
    }

    /// Groups share a role unless they have policies of their own. Managed and `asg` groups never do, because EKS
    /// unmaps a role when its last managed group goes; nor do Linux and Windows, whose access entries differ.
    fn identity(&mut self, planner: &mut Planner, group: &NodeGroup) -> Identity {
        let (owner, plain, windows) = (planner.owner(), group.kind == GroupKind::Asg, group.ami_family.is_windows());
        let sort = format!("nodes{}{}", if plain { "-asg" } else { "" }, if windows { "-windows" } else { "" });
        let name = match &group.role_arn {
            Some(arn) => format!("{sort}/role/{}", crate::kinds::iam::name(arn)),
            None if group.iam.is_empty() && group.registry_credentials.is_none() => sort,
            None => format!("{sort}/{}", group.name),
        };
        let identity = self.identities.entry(name.clone()).or_insert_with(|| {
            let role = group.role_arn.clone().unwrap_or_else(|| {
                let mut role = Role::new(owner, trust_ec2(owner), &group.iam);
                role.inline.extend(boot::registry::policy(owner, group).map(|policy| ("registries".into(), policy)));
                role.attach(owner, "AmazonEKSWorkerNodePolicy");
                role.attach(owner, "AmazonEC2ContainerRegistryReadOnly");
                planner.want(Want::new(&name, role)).id
            });
            let profile_and_entry = plain.then(|| {
                let profile = planner.want(Want::new(&name, InstanceProfile { role: Some(role.clone()) })).id;
                let kind = if windows { "EC2_WINDOWS" } else { "EC2_LINUX" }.into();
                (profile, want_entry(planner, AccessEntry { kind, ..AccessEntry::standard(&role) }))
            });
            let (profile, entry) = profile_and_entry.unzip();
            Identity { role, profile, entry }
        });
        planner.output(format!("nodeGroups.{}.role", group.name), &identity.role);
        identity.clone()
    }
}
