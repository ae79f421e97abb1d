#![recursion_limit = "256"]

use drover_loops::{lambda, rotate::Rotate};

#[tokio::main]
async fn main() -> Result<(), lambda_runtime::Error> {
    lambda::serve_loop::<Rotate>().await
}
