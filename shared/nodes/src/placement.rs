//! Whether a node's pods have somewhere else to run.
//!
//! This is the part of the scheduler that decides most cases: node selectors, required node affinity, taints, the
//! node affinity of volumes, and requests. It ignores affinity between pods and spread, so it can say yes where the
//! scheduler will not; the drain then keeps the old pod serving and names it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{Node, NodeSelector, NodeSelectorRequirement, PersistentVolume, Pod, Taint, Toleration},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

const HOSTNAME: &str = "kubernetes.io/hostname";

/// Amounts by resource name, in thousandths.
type Amounts = BTreeMap<String, i128>;

/// What a pod needs of a node.
#[derive(Clone, Debug, Default)]
pub struct Tenant {
    /// `namespace/name`.
    pub name: String,
    /// A persistent volume that no other node can reach.
    pub local_volume: Option<String>,
    ends: bool,
    requests: Amounts,
    labels: BTreeMap<String, String>,
    selectors: Vec<NodeSelector>,
    tolerations: Vec<Toleration>,
}

/// Persistent volumes, by the namespace and name of the claim that each is bound to.
#[derive(Default)]
pub struct Volumes<'a>(HashMap<(&'a str, &'a str), &'a PersistentVolume>);

impl<'a> Volumes<'a> {
    pub fn new(volumes: &'a [PersistentVolume]) -> Self {
        let claim = |volume: &'a PersistentVolume| {
            let claim = volume.spec.as_ref()?.claim_ref.as_ref()?;
            Some(((claim.namespace.as_deref()?, claim.name.as_deref()?), volume))
        };
        Self(volumes.iter().filter_map(claim).collect())
    }
}

impl Tenant {
    pub fn new(pod: &Pod, volumes: &Volumes) -> Self {
        let namespace = pod.namespace().unwrap_or_default();
        let mut tenant =
            Self { name: format!("{namespace}/{}", pod.name_any()), requests: requests(pod), ..Self::default() };
        let Some(spec) = &pod.spec else { return tenant };
        tenant.labels = spec.node_selector.clone().unwrap_or_default();
        tenant.tolerations = spec.tolerations.clone().unwrap_or_default();
        let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        tenant.selectors.extend(affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.clone()));

        let claims = spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        for volume in claims.filter_map(|claim| volumes.0.get(&(namespace.as_str(), claim.claim_name.as_str()))) {
            let Some(source) = &volume.spec else { continue };
            let reach = source.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
            if source.local.is_some() || source.host_path.is_some() || reach.is_some_and(names_one_node) {
                tenant.local_volume = Some(volume.name_any());
            } else {
                tenant.selectors.extend(reach.cloned());
            }
        }
        tenant
    }

    /// The same pod, if it ends where it is instead of moving.
    pub fn ending(&self) -> Self {
        Self { ends: true, ..self.clone() }
    }
}

/// A node as the scheduler sees it.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    free: Amounts,
}

impl Host {
    /// `residents` are all the unfinished pods that are bound to `node`.
    pub fn new(node: &Node, residents: &[Tenant]) -> Self {
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let mut host = Self {
            name: node.name_any(),
            labels: node.labels().clone(),
            taints: taints.filter(|taint| taint.effect != "PreferNoSchedule").cloned().collect(),
            free: amounts(node.status.as_ref().and_then(|status| status.allocatable.as_ref())),
        };
        residents.iter().for_each(|resident| host.take(&resident.requests));
        host
    }

    /// Whether `tenant` could run on a new node that is like this one but for its name and `relabelled`.
    pub fn successor_admits(&self, tenant: &Tenant, relabelled: &BTreeMap<String, String>) -> bool {
        let mut labels = self.labels.clone();
        labels.extend(relabelled.clone());
        labels.insert(HOSTNAME.into(), String::new());
        Self { labels, ..Self::default() }.admits(tenant)
    }

    fn admits(&self, tenant: &Tenant) -> bool {
        tenant.labels.iter().all(|(key, value)| self.labels.get(key) == Some(value))
            && tenant.selectors.iter().all(|selector| self.matches(selector))
            && self.taints.iter().all(|taint| tenant.tolerations.iter().any(|toleration| tolerates(toleration, taint)))
    }

    fn holds(&self, tenant: &Tenant) -> bool {
        let fits =
            |(resource, amount): (&String, &i128)| *amount <= self.free.get(resource).copied().unwrap_or(0).max(0);
        tenant.requests.iter().all(fits) && self.admits(tenant)
    }

    fn matches(&self, selector: &NodeSelector) -> bool {
        selector.node_selector_terms.iter().any(|term| {
            term.match_expressions.iter().flatten().all(|rule| meets(self.labels.get(&rule.key), rule))
                && term.match_fields.iter().flatten().all(|rule| meets(Some(&self.name), rule))
        })
    }

    fn take(&mut self, requests: &Amounts) {
        for (resource, amount) in requests {
            *self.free.entry(resource.clone()).or_default() -= amount;
        }
    }
}

/// The nodes that take pods, and what is free on each.
#[derive(Clone, Debug, Default)]
pub struct Room(Vec<Arc<Host>>);

impl FromIterator<Host> for Room {
    fn from_iter<T: IntoIterator<Item = Host>>(hosts: T) -> Self {
        Self(hosts.into_iter().map(Arc::new).collect())
    }
}

impl Room {
    /// Whether some node other than `node` could hold `tenant` now.
    pub fn has_place(&self, node: &str, tenant: &Tenant) -> bool {
        self.0.iter().any(|host| host.name != node && host.holds(tenant))
    }

    /// The room that is left once `node` is gone and `tenants` have moved, or the first that has nowhere to go.
    pub fn without<'a>(&self, node: &str, tenants: &'a [Tenant]) -> Result<Self, &'a Tenant> {
        let mut rest = Self(self.0.iter().filter(|host| host.name != node).cloned().collect());
        let mut largest_first: Vec<_> = tenants.iter().filter(|tenant| !tenant.ends).collect();
        largest_first
            .sort_by_key(|tenant| std::cmp::Reverse((tenant.requests.get("cpu"), tenant.requests.get("memory"))));
        for tenant in largest_first {
            let host = rest.0.iter_mut().find(|host| host.holds(tenant)).ok_or(tenant)?;
            Arc::make_mut(host).take(&tenant.requests);
        }
        Ok(rest)
    }
}

fn names_one_node(selector: &NodeSelector) -> bool {
    selector.node_selector_terms.iter().all(|term| {
        let mut rules = term.match_expressions.iter().chain(&term.match_fields).flatten();
        // Local CSI drivers name their own key, such as `topology.topolvm.io/node`.
        rules.any(|rule| ["/hostname", "/node", "/nodename", "metadata.name"].iter().any(|end| rule.key.ends_with(end)))
    })
}

fn meets(value: Option<&String>, rule: &NodeSelectorRequirement) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match rule.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers =
        |wanted: &Option<String>, actual: &str| wanted.as_deref().is_none_or(|it| it.is_empty() || it == actual);
    covers(&toleration.key, &taint.key)
        && covers(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists")
            || toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default())
}

/// What the scheduler reserves: containers and sidecars together, or the largest init container if that is more.
fn requests(pod: &Pod) -> Amounts {
    let mut total = Amounts::from([("pods".into(), 1000)]);
    let Some(spec) = &pod.spec else { return total };
    let (sidecars, inits): (Vec<_>, Vec<_>) =
        spec.init_containers.iter().flatten().partition(|container| container.restart_policy.is_some());
    let running = spec.containers.iter().chain(sidecars).map(|container| (container, true));
    for (container, adds) in running.chain(inits.into_iter().map(|container| (container, false))) {
        for (resource, amount) in amounts(container.resources.as_ref().and_then(|it| it.requests.as_ref())) {
            let total = total.entry(resource).or_default();
            *total = if adds { *total + amount } else { amount.max(*total) };
        }
    }
    total
}

fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    quantities
        .into_iter()
        .flatten()
        .filter_map(|(name, quantity)| Some((name.clone(), thousandths(&quantity.0)?)))
        .collect()
}

fn thousandths(quantity: &str) -> Option<i128> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let power =
        |letter: &str| ["K", "M", "G", "T", "P", "E"].iter().position(|it| *it == letter).map(|it| it as i32 + 1);
    let scale = match &quantity[number.len()..] {
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 1e-3,
        "" => 1.0,
        "k" => 1e3,
        suffix => match suffix.strip_suffix('i') {
            Some(letter) => 1024_f64.powi(power(letter)?),
            None => 1000_f64.powi(power(suffix)?),
        },
    };
    Some((number.parse::<f64>().ok()? * scale * 1000.0).round() as i128)
}
