//! The commands that are clients of a running server, and use nothing but its API.

mod download;
mod jobs;
mod models;
mod server;
mod submit;
mod upload;

use anyhow::Result;
use nibble::util::i18n::Lang;
use serde_json::json;

use crate::store::JobId;
use server::{Address, Server};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Queues a job on a server, uploads its local data, and prints its number
    Submit(Remote<submit::Arguments>),
    /// Lists a server's jobs, or prints one job as JSON
    Jobs(Remote<jobs::Listing>),
    /// Prints a job's log
    Logs(Remote<jobs::Log>),
    /// Stops a job at a checkpoint, from which it can resume
    Stop(Remote<Stop>),
    /// Queues a stopped or failed job again, or trains a finished one for longer
    Resume(Remote<Resume>),
    /// Evaluates a job's model on the server, and prints the metrics as JSON
    Score(Remote<models::Score>),
    /// Sends a text to a job's model, and prints its answer
    Ask(Remote<models::Ask>),
    /// Downloads a job's result or an export of it, and prints the file's path
    Download(Remote<download::Arguments>),
}

#[derive(clap::Args)]
pub struct Remote<Arguments: clap::Args> {
    #[command(flatten)]
    address: Address,
    #[command(flatten)]
    arguments: Arguments,
}

impl<Arguments: clap::Args> Remote<Arguments> {
    fn run(self, command: fn(Arguments, &mut Server) -> Result<()>, lang: Lang) -> Result<()> {
        command(self.arguments, &mut Server::at(&self.address, lang)?)
    }
}

#[derive(clap::Args)]
pub struct Stop {
    job: JobId,
    /// Ends the job as a success instead, with the steps that it has taken
    #[arg(long)]
    finish: bool,
    /// Returns only once the job has ended
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
pub struct Resume {
    job: JobId,
    /// Trains a finished job up to this many epochs in all
    #[arg(long)]
    epochs: Option<f64>,
    /// Trains a finished job up to this many steps in all
    #[arg(long, alias = "max_steps")]
    max_steps: Option<u32>,
    /// Returns only once the job has ended, with an error unless it has succeeded
    #[arg(long)]
    wait: bool,
}

fn stop(Stop { job, finish, wait }: Stop, server: &mut Server) -> Result<()> {
    let mut body = server
        .post(&format!("/jobs/{job}/{}", if finish { "finish" } else { "stop" }), &json!({}))?;
    if wait {
        body = jobs::wait_for_end(job, server)?;
    }
    super::print_text(body["status"].as_str().unwrap_or_default())
}

fn resume(Resume { job, epochs, max_steps, wait }: Resume, server: &mut Server) -> Result<()> {
    match (epochs, max_steps) {
        (None, None) => server.post(&format!("/jobs/{job}/resume"), &json!({}))?,
        _ => server.post(
            &format!("/jobs/{job}/extend"),
            &json!({"epochs": epochs, "max_steps": max_steps}),
        )?,
    };
    if wait { jobs::require_success(&jobs::wait_for_end(job, server)?) } else { Ok(()) }
}

pub fn run(command: Command, lang: Lang) -> Result<()> {
    match command {
        Command::Submit(remote) => remote.run(submit::run, lang),
        Command::Jobs(remote) => remote.run(jobs::list, lang),
        Command::Logs(remote) => remote.run(jobs::log, lang),
        Command::Stop(remote) => remote.run(stop, lang),
        Command::Resume(remote) => remote.run(resume, lang),
        Command::Score(remote) => remote.run(models::score, lang),
        Command::Ask(remote) => remote.run(models::ask, lang),
        Command::Download(remote) => remote.run(download::run, lang),
    }
}
