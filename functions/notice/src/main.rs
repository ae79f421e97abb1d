//! The `notice` Lambda function.

fn main() {}
