//! The `reconcile` Lambda function.

fn main() {}
