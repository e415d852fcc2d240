//! Lists a server's jobs, follows their logs, and waits for them to end.

use std::io::{BufRead, BufReader, Write};

use anyhow::Result;
use nibble::msg;
use nibble::params::{DataPaths, last_component, plain};
use nibble::util::i18n::ErrorKind;
use serde_json::Value;

use super::server::{Server, printable, said};
use crate::cli::{print_json, print_text};
use crate::store::JobId;

#[derive(clap::Args)]
pub struct Listing {
    /// Prints this job as JSON, with its checkpoints
    #[arg(conflicts_with_all = ["status", "tag", "limit"])]
    job: Option<JobId>,
    /// Lists only the jobs that are queued, running, stopping, stopped, failed or succeeded
    #[arg(long)]
    status: Option<String>,
    /// Lists only the jobs with this tag
    #[arg(long)]
    tag: Option<String>,
    /// Lists this many of the newest jobs [default: 50]
    #[arg(long)]
    limit: Option<String>,
    /// Prints JSON in place of a table
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Log {
    job: JobId,
    /// Goes on printing until the job has ended
    #[arg(long, short)]
    follow: bool,
}

fn has_ended(job: &Value) -> bool {
    matches!(job["status"].as_str(), Some("stopped" | "failed" | "succeeded"))
}

/// Shows a job's progress until it has ended, and returns it as it is then.
pub fn wait_for_end(id: JobId, server: &mut Server) -> Result<Value> {
    server.poll(|server| {
        let job = server.get(&format!("/jobs/{id}"))?;
        if job["queue_reason"].is_string() {
            server.display.say(&msg!(
                "job-waiting",
                place = plain(&job["queue_position"]),
                reason = said(&job["queue_reason"])
            ));
        }
        server.show(&job);
        Ok(Some(job).filter(has_ended))
    })
}

pub fn require_success(job: &Value) -> Result<()> {
    let id = plain(&job["id"]);
    let failure = match job["status"].as_str() {
        Some("succeeded") => return Ok(()),
        Some("stopped") => msg!("client-job-stopped", job = id),
        _ => msg!("client-job-failed", job = id, reason = said(&job["error"])),
    };
    Err(failure.with_kind(ErrorKind::Failed).into())
}

/// The columns are named as in the API, whatever the language, so that scripts can read them.
const HEADINGS: [&str; 6] = ["ID", "STATUS", "STEP", "TASK", "MODEL", "NAME"];

fn cells(job: &Value) -> [String; HEADINGS.len()] {
    let (params, progress) = (&job["params"], &job["progress"]);
    let data: DataPaths = serde_json::from_value(params["data_path"].clone()).unwrap_or_default();
    [
        plain(&job["id"]),
        plain(&job["status"]),
        format!("{}/{}", progress["step"], progress["total_steps"]),
        plain(&params["task"]),
        last_component(&plain(&params["model"])).to_owned(),
        params["name"].as_str().map_or_else(|| data.names(), str::to_owned),
    ]
}

pub fn list(Listing { job, status, tag, limit, json }: Listing, server: &mut Server) -> Result<()> {
    if let Some(id) = job {
        let mut job = server.get(&format!("/jobs/{id}"))?;
        job["checkpoints"] = server.get(&format!("/jobs/{id}/checkpoints"))?["checkpoints"].take();
        return print_json(&job);
    }
    let filters = [("status", status), ("tag", tag), ("limit", limit)];
    let query = filters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let page = server.json(server.getting("/jobs").query_pairs(query).call())?;
    if json {
        return print_json(&page);
    }
    let jobs = page["jobs"].as_array().into_iter().flatten();
    let rows = Vec::from_iter([HEADINGS.map(str::to_owned)].into_iter().chain(jobs.map(cells)));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..HEADINGS.len()).map(width));
    for row in &rows {
        let line = String::from_iter(
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")),
        );
        print_text(&printable(line.trim_end()))?;
    }
    if page["next"].is_string() {
        server.display.say(&msg!("client-more-jobs"));
    }
    Ok(())
}

pub fn log(Log { job, follow }: Log, server: &mut Server) -> Result<()> {
    // This fails at once for a wrong address, which polling would take for an outage.
    server.get(&format!("/jobs/{job}"))?;
    let mut printed = 0;
    server.poll(|server| {
        // The status is read before the log, so that the last lines are not missed.
        let is_last = !follow || has_ended(&server.get(&format!("/jobs/{job}"))?);
        let response = server
            .getting(&format!("/jobs/{job}/log"))
            .header("range", format!("bytes={printed}-"))
            .call();
        if !response.as_ref().is_ok_and(|own| own.status() == 416) {
            let mut body = BufReader::new(server.checked(response)?.into_body().into_reader());
            let mut line = Vec::new();
            while body.read_until(b'\n', &mut line).map_err(|error| server.unreachable(error))? > 0
                && (is_last || line.ends_with(b"\n"))
            {
                // A reader that has seen enough, as `head` does, ends the command.
                if write!(std::io::stdout(), "{}", printable(&String::from_utf8_lossy(&line)))
                    .is_err()
                {
                    return Ok(Some(()));
                }
                printed += std::mem::take(&mut line).len();
            }
        }
        Ok(is_last.then_some(()))
    })
}
