//! What a function is lent for its whole life.

use drover_cloud::{Aws, Stack};
use drover_store::Store;

pub struct Context {
    pub aws: Aws,
    pub stack: Stack,
    pub store: Store,
}

impl Context {
    pub fn new(aws: Aws, stack: Stack) -> Self {
        Self { store: Store::new(&aws, &stack), aws, stack }
    }
}
