//! `nibble score` and `nibble ask` use a job's model on its server.

use std::path::PathBuf;

use anyhow::Result;
use nibble::protocol::EvalRequest;
use serde_json::json;

use super::server::{Server, printable};
use super::upload::Uploading;
use crate::cli::query::print_evaluation;
use crate::cli::{print_json, print_text};
use crate::store::JobId;

#[derive(clap::Args)]
pub struct JobModel {
    pub job: JobId,
    /// Uses the checkpoint of this step, or best, or last [default: the result, or a stopped job's last]
    #[arg(long, value_name = "STEP")]
    pub checkpoint: Option<String>,
}

#[derive(clap::Args)]
pub struct Score {
    #[command(flatten)]
    model: JobModel,
    #[command(flatten)]
    request: EvalRequest,
    /// Writes each prompt with its reference and replies to this JSON Lines file, the worst first
    #[arg(long, value_name = "FILE")]
    replies: Option<PathBuf>,
    #[command(flatten)]
    uploading: Uploading,
}

#[derive(clap::Args)]
pub struct Ask {
    #[command(flatten)]
    model: JobModel,
    text: String,
    /// Asks the model as it was before training
    #[arg(long)]
    base: bool,
    /// Limits the length of a language model's answer
    #[arg(long, alias = "max_tokens", default_value_t = 256)]
    max_tokens: u32,
}

pub fn score(
    Score { model, mut request, replies, uploading }: Score,
    server: &mut Server,
) -> Result<()> {
    for typed in &mut request.data_path {
        *typed = uploading.send(typed, server)?;
    }
    let mut body = json!(request);
    body["checkpoint"] = json!(model.checkpoint);
    body["background"] = true.into();
    let path = format!("/jobs/{}/evaluations", model.job);
    let number = server.post(&path, &body)?["id"].take();
    let evaluation = server.poll(|server| {
        let evaluation = server.get(&format!("{path}/{number}"))?;
        Ok(server.is_done(&evaluation)?.then_some(evaluation))
    })?;
    print_evaluation(serde_json::from_value(evaluation)?, replies.as_deref(), server.lang)
}

pub fn ask(Ask { model, text, base, max_tokens }: Ask, server: &mut Server) -> Result<()> {
    let body = json!({"text": text, "base": base, "max_tokens": max_tokens, "checkpoint": model.checkpoint});
    let answer = server.post(&format!("/jobs/{}/predict", model.job), &body)?;
    match answer["output"].as_str() {
        Some(output) => print_text(&printable(output)),
        None => print_json(&answer),
    }
}
