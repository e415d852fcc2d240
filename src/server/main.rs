//! The `nibble` program, which holds the command line, the pages and the API. It never loads
//! libtorch.

mod accounts;
mod allowances;
mod backends;
mod backup;
mod checker;
mod cli;
mod curves;
mod download_names;
mod error;
mod gauges;
mod job_file;
mod queue;
mod relocation;
mod rented;
mod serve;
mod store;
mod tradeoff;
mod trainer;
mod uploads;
mod web;
mod wording;

fn main() -> std::process::ExitCode {
    cli::main()
}
