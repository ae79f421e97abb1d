#![recursion_limit = "256"]

use drover_loops::{lambda, render::Render};

#[tokio::main]
async fn main() -> Result<(), lambda_runtime::Error> {
    lambda::serve_loop::<Render>().await
}
