//! The Route 53 record that names the API. Records have no tags, so it is ours if it points at our balancer.

use aws_sdk_route53::types::{Change, ChangeAction, ChangeBatch, ResourceRecord, ResourceRecordSet, RrType};
use drover_cloud::{Result, ResultExt};
use drover_spec::Pairs;

use super::elb;
use crate::{Kind, Live, Owner, Scope, field::Field};

#[derive(Clone, Debug)]
pub struct ApiName {
    pub zone: String,
    pub target: String,
    pub ttl: i64,
}

impl ApiName {
    async fn change(&self, scope: &Scope<'_>, action: ChangeAction, name: &str) -> Result<()> {
        let record = (ResourceRecordSet::builder().name(name).r#type(RrType::Cname).ttl(self.ttl))
            .resource_records(ResourceRecord::builder().value(&self.target).build()?);
        let change = Change::builder().action(action).resource_record_set(record.build()?).build()?;
        let request = scope.aws.route53().change_resource_record_sets().hosted_zone_id(&self.zone);
        request.change_batch(ChangeBatch::builder().changes(change).build()?).send().await?;
        Ok(())
    }
}

impl Kind for ApiName {
    const NAME: &'static str = "dns";
    const TAGGED: bool = false;
    type Extra = ();

    async fn observe(scope: &Scope<'_>) -> Result<Vec<Live<Self>>> {
        let Some(dns) = &scope.spec.control_plane.dns else { return Ok(Vec::new()) };
        // A CNAME shares its name with no other record, so the first one tells.
        let request = scope.aws.route53().list_resource_record_sets().hosted_zone_id(&dns.hosted_zone_id);
        let reply = request.start_record_name(&dns.name).max_items(1).send().await;
        let records = reply.unless(|error| error.is("NoSuchHostedZone"))?.map(|reply| reply.resource_record_sets);
        let named = records.into_iter().flatten().filter(|record| record.name().trim_end_matches('.') == dns.name);
        let each = named.map(|record| {
            let target = record.resource_records().first().map(|value| value.value.clone()).unwrap_or_default();
            let ours = record.r#type == RrType::Cname && target.starts_with(&format!("{}-", elb::name(scope.owner)));
            let state = Self { zone: dns.hosted_zone_id.clone(), target, ttl: record.ttl.unwrap_or_default() };
            Live { ours, ..scope.untagged(&dns.name, state, ()) }
        });
        Ok(each.collect())
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("target", &self.target), Field::new("ttl", &self.ttl)]
    }

    fn uses(&self, _: Owner) -> Vec<String> {
        vec![self.target.clone()]
    }

    // Unlike an upsert, this fails on a record that someone has made since we looked.
    async fn create(&self, scope: &Scope<'_>, name: &str, _: &Pairs) -> Result<()> {
        self.change(scope, ChangeAction::Create, name).await
    }

    async fn update(&self, scope: &Scope<'_>, live: &Live<Self>) -> Result<Option<String>> {
        self.change(scope, ChangeAction::Upsert, &live.name).await.map(|()| None)
    }

    async fn delete(scope: &Scope<'_>, live: &Live<Self>) -> Result<()> {
        live.state.change(scope, ChangeAction::Delete, &live.name).await
    }
}
