#![recursion_limit = "256"]

use drover_loops::{drain::Drain, lambda};

#[tokio::main]
async fn main() -> Result<(), lambda_runtime::Error> {
    lambda::serve_loop::<Drain>().await
}
