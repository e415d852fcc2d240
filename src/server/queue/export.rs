//! A finished job's result as one file, made when it is first asked for.

use std::path::PathBuf;

use nibble::msg;
use nibble::run::{Action, ExportFormat, Query, exit};
use tokio::task::spawn_blocking;

use super::Queue;
use crate::refusal::Refusal;
use crate::store::{Job, Status};
use crate::trainer;

impl Queue {
    /// The file's path inside the run's folder.
    pub async fn export(&self, job: &Job, format: ExportFormat) -> Result<PathBuf, Refusal> {
        if job.status != Status::Succeeded {
            return Err(Refusal::Conflict(msg!("job-no-model")));
        }
        let (folder, inside) = (self.folder(job.id), PathBuf::from("exports").join(format.file_name()));
        let output = folder.path().join(&inside);
        let _turn = self.exporting.lock().await;
        if !output.exists() {
            // On the CPU, so that it takes no memory from a running job's GPU.
            let query = Query {
                result: folder.path().to_owned(),
                device: "cpu".into(),
                action: Action::Export { format, output },
            };
            let refusal = |message| {
                if exit::is_users_mistake(&message) {
                    Refusal::Conflict(message)
                } else {
                    Refusal::Unavailable(message)
                }
            };
            self.raise_fence().await?;
            spawn_blocking(move || trainer::ask(&query, |_| true, drop)).await?.map_err(refusal)?;
            self.measure(job.id, true).await;
        }
        Ok(inside)
    }
}
