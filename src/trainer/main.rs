//! `nibble-trainer`: the only program that loads libtorch. `nibble` starts it; people rarely need
//! to.

mod artifact;
mod commands;
mod compress;
mod export;
mod ffi;
mod inference;
mod kernels;
mod layers;
mod models;
mod parity;
mod quant;
mod runtime;
mod tasks;
#[cfg(test)]
mod testing;
mod train;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use nibble::protocol::RunFolder;
use rustix::process::{Signal, getppid, set_parent_process_death_signal};

use commands::{doctor, query, rates, run};
use runtime::stdout::print_json;
use runtime::{failure, hardware};

/// The part of Nibble that uses libtorch. `nibble` starts it.
#[derive(Parser)]
#[command(name = "nibble-trainer", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// End when this parent process ends
    #[arg(long, global = true)]
    parent: Option<i32>,
}

#[derive(Subcommand)]
enum Command {
    /// Trains the job in a run folder, from its newest checkpoint if it has one
    Run { folder: PathBuf },
    /// Scores, answers with or exports a finished run, as the JSON on standard input asks
    Query,
    /// Prints libtorch's version and the devices, as JSON
    Hardware,
    /// Trains a tiny model in every way on every device, and prints one JSON line for each
    Doctor,
    /// Checks each CUDA kernel against its reference implementation, and prints one JSON line for
    /// each failure
    Kernels,
    /// Measures the CPU's peak, and the fused 4-bit product against libtorch's, as JSON lines
    Rates,
}

fn main() -> ExitCode {
    ffi::use_plain_allocator();
    ffi::configure_cudnn();
    let Arguments { command, parent } = Arguments::parse();
    if parent.is_some_and(|parent| !bind_to(parent)) {
        return ExitCode::FAILURE;
    }
    let (outcome, folder) = match command {
        Command::Run { folder } => (run::run(RunFolder::new(&folder)), folder),
        Command::Query => (query::run(), PathBuf::new()),
        Command::Hardware => (print_json(&hardware::probe()).map(|()| 0), PathBuf::new()),
        Command::Rates => (rates::run().map(|()| 0), PathBuf::new()),
        Command::Kernels => {
            (doctor::check_kernels().map(|passed| u8::from(!passed)), PathBuf::new())
        }
        Command::Doctor => (doctor::run().map(|()| 0), std::env::temp_dir()),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        let message = failure::explain(&error, &folder);
        // Unlike `eprintln!`, this does not panic when the log's disk is full.
        std::io::Write::write_all(&mut std::io::stderr(), format!("{message}\n").as_bytes()).ok();
        failure::exit_code(&message)
    }))
}

/// Makes this process die with its parent. Returns false if the parent has ended already, as it may
/// have while libtorch was loading.
fn bind_to(parent: i32) -> bool {
    set_parent_process_death_signal(Some(Signal::KILL)).is_ok()
        && getppid().is_some_and(|pid| pid.as_raw_pid() == parent)
}
