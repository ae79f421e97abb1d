//! The wiring between Lambda's runtime and a handler.

use drover_cloud::{Aws, Class, Error, Result, Stack};
use jiff::Timestamp;
use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use serde::{Serialize, de::DeserializeOwned};
use tracing_subscriber::EnvFilter;

use crate::{Context, Pass, Turn};

/// Serves invocations until Lambda stops the process. The handler also gets the time at which Lambda would kill it.
pub async fn serve<Event: DeserializeOwned, Reply: Serialize>(
    handler: impl AsyncFn(&Context, Event, Timestamp) -> Result<Reply>,
) -> Result<(), lambda_runtime::Error> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,drover=info".into());
    tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false).with_env_filter(filter).init();
    let context = Context::new(Aws::load(aws_config::from_env()).await, Stack::from_environment()?);
    let (context, handler) = (&context, &handler);
    lambda_runtime::run(service_fn(move |event: LambdaEvent<Event>| async move {
        let deadline = Timestamp::try_from(event.context.deadline()).unwrap_or(Timestamp::MAX);
        handler(context, event.payload, deadline).await.map_err(diagnose)
    }))
    .await
}

/// Serves the turns of a loop.
pub async fn serve_loop<P: Pass>() -> Result<(), lambda_runtime::Error> {
    serve(async |context, turn: Turn, deadline| turn.take::<P>(context, deadline).await).await
}

/// The state machine's retry rules match on these names.
fn diagnose(error: Error) -> Diagnostic {
    let name = match error.class {
        Class::Passing => "Drover.Passing",
        Class::Permanent => "Drover.Permanent",
    };
    Diagnostic { error_type: name.into(), error_message: error.message }
}
