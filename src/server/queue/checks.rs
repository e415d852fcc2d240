//! Runs checks and previews. They read a user's data, which can take long, so they run on threads
//! of their own and only a few at a time.

use std::sync::Arc;

use nibble::io::allowed_paths::AllowedPaths;
use nibble::msg;
use nibble::params::{Backend, JobMetadata, Request, Values, plain};
use nibble::plan::preflight::{self, CancelCheck, Checked, ServerResources};
use nibble::protocol::Summary;
use nibble::util::error::{AtField, Diagnostics};
use tokio::sync::Semaphore;
use tokio::task::{block_in_place, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::Queue;
use crate::allowances::admit_webhook;
use crate::backends;
use crate::error::ServiceError;
use crate::store::{Allowed, JobId};

/// The number of readers is limited because each holds a tokenizer in memory.
const MAX_CONCURRENT: usize = 2;

/// Two jobs train at the same rate if they agree in these, in their backend and in their device.
#[rustfmt::skip]
const THROUGHPUT_PARAMETERS: &[&str] = &[
    "quant_bits", "quant_method", "bnb_4bit_compute_dtype", "tuner", "use_dora",
    "gradient_checkpointing", "mixed_precision", "image_size", "slb_recipe", "enable_act_quant",
    "num_processes",
];

/// Each purpose has its own semaphore, so that nobody's previews hold up a job.
#[derive(Clone, Copy)]
pub enum Purpose {
    Submit,
    Preview,
}

pub struct Readers([Arc<Semaphore>; 2]);

impl Default for Readers {
    fn default() -> Readers {
        Readers([(); 2].map(|()| Arc::new(Semaphore::new(MAX_CONCURRENT))))
    }
}

/// How long a job's steps should take, going by an earlier job's throughput.
pub struct TimeEstimate {
    pub seconds: f64,
    pub like_job: JobId,
}

impl Queue {
    /// Runs `work` on a thread of its own, and cancels it once nobody waits for it.
    pub async fn read<T: Send + 'static>(
        &self,
        purpose: Purpose,
        work: impl FnOnce(CancelCheck) -> T + Send + 'static,
    ) -> Result<T, ServiceError> {
        let turn = Arc::clone(&self.readers.0[purpose as usize]).acquire_owned().await?;
        self.restrict_paths().await?;
        let abandoned = CancellationToken::new();
        let _waiting = abandoned.clone().drop_guard();
        let check_cancelled =
            move || if abandoned.is_cancelled() { Err(msg!("run-stopped")) } else { Ok(()) };
        // A tokenizer leaves its cache of words on each thread that used it, so the work gets one
        // that ends with it.
        let thread = std::thread::Builder::new().spawn(move || work(&check_cancelled))?;
        Ok(spawn_blocking(move || {
            let _turn = turn;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
        .await?)
    }

    /// Builds a request, in which `init_from` and `teacher_model` may name an earlier job by its id.
    pub fn request(&self, mut values: Values) -> Request {
        for name in ["init_from", "teacher_model"] {
            if let Some(earlier) = values.get_mut(name)
                && let Ok(id) = plain(earlier).trim().trim_start_matches('#').parse()
            {
                *earlier = self.folder(id).path().to_string_lossy().into();
            }
        }
        Request::new(values)
    }

    /// Confines file access to the allowed paths, once there are accounts. It must be called before
    /// anything reads a path that a user gave.
    pub(super) async fn restrict_paths(&self) -> Result<(), ServiceError> {
        if self.store.has_users().await? {
            let allowed = self.store.allowed(Allowed::Folder).await?.into_iter().map(Into::into);
            block_in_place(|| AllowedPaths::new(&self.data_dir, allowed).raise());
        }
        Ok(())
    }

    pub async fn check(
        &self,
        mut values: Values,
        purpose: Purpose,
    ) -> Result<(Checked, JobMetadata), ServiceError> {
        let mut own = Diagnostics::default();
        let mut metadata = JobMetadata::take(&mut values, &mut own);
        if let Some(url) = metadata.webhook_url.take() {
            let allowed = self.store.allowed(Allowed::Webhook).await?;
            metadata.webhook_url = own.keep(admit_webhook(&url, &allowed).at("webhook_url"));
        }
        let request = self.request(values);
        let hardware = self.current_hardware().await?;
        let site =
            ServerResources { hardware, cpu_slots: self.cpu_slots, cluster: self.cluster.clone() };
        match self
            .read(purpose, move |check_cancelled| {
                preflight::check(request, Some(&site), check_cancelled)
            })
            .await?
        {
            Ok(checked) if own.errors.is_empty() => Ok((checked, metadata)),
            Ok(_) => Err(ServiceError::Invalid(own)),
            Err(diagnostics) => Err(ServiceError::Invalid(Diagnostics {
                errors: [diagnostics.errors, own.errors].concat(),
                ..diagnostics
            })),
        }
    }

    pub async fn expected_time(
        &self,
        Checked { params, estimate, .. }: &Checked,
    ) -> Result<Option<TimeEstimate>, ServiceError> {
        let hardware = self.hardware().await?;
        let device = hardware.choose(&params.device).map(|gpu| hardware.describe(gpu)).ok();
        let earlier =
            self.store.succeeded_with(&params.job.model, &params.job.task.to_string()).await?;
        let affects_throughput = |name: &str| {
            THROUGHPUT_PARAMETERS.contains(&name) || Backend::PARAMETERS.contains(&name)
        };
        Ok(earlier.into_iter().find_map(|job| {
            let is_alike =
                params.differences(&job.params, |field| affects_throughput(&field.name)).is_empty();
            let is_there = |summary: &Summary| match backends::of(params.job.backend).remote() {
                None => device.as_ref() == Some(&summary.device),
                Some(_) => params.device.device == job.params.device.device,
            };
            let speed = job.summary.filter(|summary| is_alike && is_there(summary))?.speed;
            let rate = speed.tokens_per_second.or(speed.samples_per_second)?;
            Some(TimeEstimate { seconds: estimate.as_ref()?.work / rate, like_job: job.id })
        }))
    }
}
