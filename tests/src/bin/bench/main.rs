//! Runs the benchmarks behind docs/performance.md. Exits 1 if one misses its target.

mod drain;
mod provisioning;
mod rotation;
mod storm;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Arguments {
    /// All of them by default
    benchmark: Option<Benchmark>,
    /// Only these scenes of it
    scenes: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Drain,
    Storm,
    Rotation,
    Provisioning,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let Arguments { benchmark, scenes } = Arguments::parse();
    let mut met = true;
    for benchmark in benchmark.map_or(Benchmark::value_variants().to_vec(), |one| vec![one]) {
        met &= match benchmark {
            Benchmark::Drain => drain::run(&scenes).await?,
            Benchmark::Provisioning => provisioning::run(&scenes).await?,
            Benchmark::Storm => storm::run(&scenes).await?,
            Benchmark::Rotation => rotation::run(&scenes).await?,
        };
    }
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
