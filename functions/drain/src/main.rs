//! The `drain` Lambda function.

fn main() {}
