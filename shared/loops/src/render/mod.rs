//! `render`: turns a cluster's charts into objects for `reconcile` to apply. It has no access to the cluster.

mod helm;

use std::time::Duration;

use drover_cloud::Result;
use drover_resources::{
    Owner,
    workloads::{Order, Outcome, Outcomes, Outputs, Rendered},
};
use drover_store::{Inventory, Record};
use jiff::Timestamp;

use self::helm::Helm;
use crate::{Context, Loop, Next, Pass};

pub struct Render;

impl Pass for Render {
    const LOOP: Loop = Loop::Render;

    /// Renders one chart, so that a pass fits the function's time however many there are.
    async fn run(context: &Context, cluster: &str, _: Timestamp) -> Result<Next> {
        let store = &context.store;
        let (record, inventory, outcomes) = futures::try_join!(
            Record::load(store, cluster),
            Inventory::load(store, cluster),
            Outcomes::load(store, cluster)
        )?;
        let (Some(spec), Some(accepted), Some(version)) = (record.tended_spec(), &record.accepted, inventory.version)
        else {
            return Ok(Next::Done);
        };
        let (outputs, uploaded_at) =
            (Outputs::new(Owner { stack: &context.stack, cluster }, &inventory.outputs), accepted.upload.uploaded_at);
        let mut orders = spec.kubernetes.charts.iter().map(|chart| Order::new(spec, chart, version, &outputs));
        let Some(order) = orders.find(|order| order.missing.is_none() && outcomes.of(order, uploaded_at).is_none())
        else {
            return Ok(Next::Done);
        };

        let (release, key) = (&order.release.name, Rendered::key(cluster, &order.release.name));
        let (earlier, tag) = store.read::<Rendered>(&key).await?.map(|stored| (stored.value, stored.tag)).unzip();
        let mut failure = None;
        // Rendering the same order again would make new certificates.
        if earlier.as_ref().is_none_or(|earlier| earlier.order != order.digest()) {
            match render(&order, earlier.as_ref()).await {
                Ok(rendered) if store.swap(&key, &rendered, tag.as_ref()).await?.is_some() => {}
                Ok(_) => return Ok(Next::Wait(Duration::ZERO)),
                Err(reason) => failure = Some(reason),
            }
        }
        tracing::info!(release, failure, "rendered a chart");
        let outcome = Outcome { order: order.digest(), at: Timestamp::now().max(uploaded_at), failure };
        let note = |outcomes: &mut Outcomes| drop(outcomes.0.insert(release.clone(), outcome.clone()));
        store.update(&Outcomes::key(cluster), note).await?;
        Ok(Next::Wait(Duration::ZERO))
    }
}

async fn render(order: &Order, earlier: Option<&Rendered>) -> Result<Rendered, String> {
    let helm = Helm::pull(order).await?;
    let mut rendered = Rendered { order: order.digest(), objects: helm.template().await? };
    if let Some(earlier) = earlier {
        rendered.keep_generated(&helm.template().await?, earlier);
    }
    Ok(rendered)
}
