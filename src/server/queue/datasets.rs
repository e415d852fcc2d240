//! Which jobs need an upload.

use nibble::i18n::list;
use nibble::msg;
use tokio::task::block_in_place;

use super::{Queue, Refusal};
use crate::store::JobId;
use crate::uploads::{Upload, Uploads};

impl Queue {
    /// For each upload. A stopped or failed job needs its data too, to resume.
    pub async fn jobs_needing(&self, uploads: &[Upload]) -> Result<Vec<Vec<JobId>>, Refusal> {
        let paths = self.store.paths_needed().await?;
        let needing = |upload: &Upload| {
            let mut ids = Vec::from_iter(paths.iter().filter(|(_, path)| upload.is_under(path)).map(|(id, _)| *id));
            ids.dedup();
            ids
        };
        Ok(block_in_place(|| uploads.iter().map(needing).collect()))
    }

    pub async fn delete_upload(&self, uploads: &Uploads, id: &str) -> Result<(), Refusal> {
        let _no_submission = self.submitting.write().await;
        let upload = block_in_place(|| uploads.find(id)).ok_or(Refusal::NoSuchDataset)?;
        match &self.jobs_needing(std::slice::from_ref(&upload)).await?.concat()[..] {
            [] => Ok(block_in_place(|| upload.delete())?),
            jobs => {
                let jobs = list(jobs.iter().map(|id| format!("#{id}")));
                Err(Refusal::Conflict(msg!("dataset-in-use", name = upload.name, jobs = jobs)))
            }
        }
    }
}
