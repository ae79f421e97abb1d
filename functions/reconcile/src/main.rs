#![recursion_limit = "256"]

use drover_loops::{lambda, reconcile::Reconcile};

#[tokio::main]
async fn main() -> Result<(), lambda_runtime::Error> {
    lambda::serve_loop::<Reconcile>().await
}
