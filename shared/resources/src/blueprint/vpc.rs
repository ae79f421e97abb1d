//! A VPC built from `network.cidr`: a private and a public subnet in each zone, and their way to the internet.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv4Net;
use itertools::{Itertools, izip};

use super::network::Network;
use crate::{
    Kind, World,
    kinds::{
        ElasticAddress, InternetGateway, ManagedGroup, NatGateway, RouteTable, S3Endpoint, ScalingGroup, Subnet,
        SubnetTags, Vpc, VpcDns, ZONES_TAG,
    },
    planner::{Planner, Ref, Want},
    world::Has,
};

/// One zone's share of the VPC's range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share<'a> {
    pub zone: &'a str,
    pub private: Ipv4Net,
    pub public: Ipv4Net,
}

/// Cuts the range into eighths: one for each private subnet, and the last cut again for the public ones.
///
/// Subnets cannot be resized, so a release must never change this. The order of `zones` does not matter.
pub fn carve(range: Ipv4Net, zones: &[String]) -> Vec<Share<'_>> {
    let eighths = |range: Ipv4Net| range.subnets(range.prefix_len() + 3).into_iter().flatten();
    let public = eighths(range).last().into_iter().flat_map(eighths);
    izip!(zones.iter().sorted(), eighths(range), public)
        .map(|(zone, private, public)| Share { zone, private, public })
        .collect()
}

pub fn want(planner: &mut Planner, range: Ipv4Net) -> Network {
    let (spec, owner) = (&planner.inputs.spec.network, planner.owner());
    let shares = carve(range, &spec.availability_zones);
    let zones = shares.iter().map(|share| share.zone).join(" ");
    let state = Vpc { cidr: range.to_string(), zones: Some(zones.clone()), dns: VpcDns::ON };
    let vpc = want_named(planner, "main", state, |want| want.tags([(ZONES_TAG.into(), zones)])).id;
    let internet = want_named(planner, "main", InternetGateway { vpc: Some(vpc.clone()) }, |want| want);

    let mut network = Network { vpc: vpc.clone(), ..Network::default() };
    let mut nat: Option<Ref> = None;
    let mut tables = BTreeMap::new();
    for Share { zone, private, public } in shares {
        let [private, public] = [("private", private, false), ("public", public, true)].map(|(tier, cidr, public)| {
            let state =
                Subnet { vpc: vpc.clone(), zone: zone.into(), cidr: cidr.to_string(), public_addresses: public };
            let tags = SubnetTags::for_discovery(owner, public);
            want_named(planner, &format!("{tier}-{zone}"), state, |want| want.tags(tags)).id
        });
        let gateway = nat.filter(|_| spec.single_nat_gateway).unwrap_or_else(|| {
            let address = want_named(planner, zone, ElasticAddress, |want| want).id;
            want_named(planner, zone, NatGateway { subnet: public.clone(), address }, |want| want.after([&internet]))
        });
        // A table for each zone, even with one gateway, lets `singleNatGateway` change by replacing routes.
        tables.insert(format!("private-{zone}"), (gateway.id.clone(), BTreeSet::from([private.clone()])));
        nat = Some(gateway);
        network.zones.extend([(private.clone(), zone.into()), (public.clone(), zone.into())]);
        network.private.insert(private);
        network.public.insert(public);
    }
    tables.insert("public".into(), (internet.id, network.public.clone()));
    network.routes = want_routes(planner, &vpc, tables);
    publish(planner, &network);
    network
}

/// Subnets and tables that others have attached to ours stay attached.
fn want_routes(planner: &mut Planner, vpc: &str, tables: BTreeMap<String, (String, BTreeSet<String>)>) -> Vec<Ref> {
    let world = planner.world;
    let each = tables.into_iter().map(|(name, (gateway, mut subnets))| {
        subnets.extend(world.find::<RouteTable>(&name).into_iter().flat_map(|live| live.state.subnets.clone()));
        want_named(planner, &name, RouteTable { vpc: vpc.into(), gateway: Some(gateway), subnets }, |want| want)
    });
    let mut routes = each.collect_vec();
    let attached = world.find::<S3Endpoint>("s3").into_iter().flat_map(|live| &live.state.route_tables);
    let route_tables = routes.iter().map(|table| &table.id).chain(attached).cloned().collect();
    // Adding it breaks open connections to S3, so nodes wait for it too.
    routes.push(want_named(planner, "s3", S3Endpoint { vpc: vpc.into(), route_tables }, |want| want));
    routes
}

/// These kinds have no name in AWS, so the console shows their `Name` tag.
fn want_named<K: Kind>(planner: &mut Planner, name: &str, state: K, more: impl FnOnce(Want<K>) -> Want<K>) -> Ref
where
    World: Has<K>,
{
    let shown = format!("{}-{name}", planner.owner().cluster);
    planner.want(more(Want::new(name, state).tags([("Name".into(), shown)])))
}

fn publish(planner: &mut Planner, network: &Network) {
    if network.routes.iter().all(|route| route.usable) {
        let addresses = planner.world.ours::<ElasticAddress>().map(|live| &live.extra.address).sorted().join(",");
        planner.output("network.natAddresses", &addresses);
        planner.output("network.privateSubnets", &network.private.iter().join(","));
        planner.output("network.publicSubnets", &network.public.iter().join(","));
    }
}

/// Adds the order of a teardown that references alone do not give.
pub fn order_teardown(planner: &mut Planner) {
    let world = planner.world;
    // Controllers on the nodes call AWS to delete load balancers and give back addresses.
    if world.ours::<ManagedGroup>().count() + world.ours::<ScalingGroup>().count() > 0 {
        planner.hold::<S3Endpoint>("waits for the nodes to go", |_| true);
        planner.hold::<RouteTable>("waits for the nodes to go", |_| true);
    }
    // EC2 does not detach it from a VPC that still has public addresses.
    if world.ours::<ElasticAddress>().count() > 0 {
        planner.hold::<InternetGateway>("waits for the NAT gateways to go", |_| true);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_layout_never_changes() {
        let zones = ["c", "a", "b"].map(String::from);
        let shares = carve("10.42.0.0/16".parse().unwrap(), &zones);
        assert_eq!(
            shares.iter().map(|share| format!("{} {} {}", share.zone, share.private, share.public)).collect_vec(),
            ["a 10.42.0.0/19 10.42.224.0/22", "b 10.42.32.0/19 10.42.228.0/22", "c 10.42.64.0/19 10.42.232.0/22"]
        );
    }

    fn zones() -> impl Strategy<Value = Vec<String>> {
        prop::collection::btree_set("[a-z]", 2..=6).prop_map(Vec::from_iter).prop_shuffle()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_zone_gets_usable_subnets_of_its_own(address: u32, length in 16..=20u8, zones in zones()) {
            let range = Ipv4Net::new(address.into(), length).unwrap().trunc();
            let shares = carve(range, &zones);

            let sorted = zones.iter().cloned().sorted().collect_vec();
            prop_assert_eq!(shares.iter().map(|share| share.zone.to_owned()).collect_vec(), sorted.clone());
            prop_assert_eq!(&shares, &carve(range, &sorted));
            let subnets = shares.iter().flat_map(|share| [share.private, share.public]).collect_vec();
            // A load balancer needs a /27.
            prop_assert!(subnets.iter().all(|subnet| range.contains(subnet) && subnet.prefix_len() <= 27));
            prop_assert!(subnets.iter().tuple_combinations().all(|(a, b)| !a.contains(b) && !b.contains(a)));
        }
    }
}
