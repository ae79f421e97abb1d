//! The `rotate` Lambda function.

fn main() {}
