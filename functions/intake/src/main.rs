#![recursion_limit = "256"]

use drover_loops::{intake, lambda};

#[tokio::main]
async fn main() -> Result<(), lambda_runtime::Error> {
    lambda::serve(async |context, event, _| intake::handle(context, event).await).await
}
