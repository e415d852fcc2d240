//! `nibble`: the command line, the pages and the API. It never loads libtorch.

mod cli;
mod queue;
mod serve;
mod store;
mod trainer;
mod uploads;
mod web;
mod wording;

fn main() -> std::process::ExitCode {
    cli::main()
}
