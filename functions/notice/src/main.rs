#![recursion_limit = "256"]

use drover_loops::{lambda, notice};

#[tokio::main]
async fn main() -> Result<(), lambda_runtime::Error> {
    lambda::serve(notice::handle).await
}
