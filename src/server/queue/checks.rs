//! Runs checks and previews in checkers, with a fair share of them for each user.

use std::sync::Arc;

use nibble::io::allowed_paths::AllowedPaths;
use nibble::io::allowed_urls::{self, admit_among};
use nibble::msg;
use nibble::params::{
    self, Backend, JobMetadata, Params, Request, Reward, RewardList, Values, plain,
};
use nibble::plan::preflight::{Checked, ServerResources};
use nibble::protocol::{Hardware, Summary};
use nibble::util::error::{AtField, Diagnostics, FieldError};
use nibble::util::i18n::Message;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::Queue;
use crate::accounts::{Principal, Shares};
use crate::checker::{Check, Checkers, Operation};
use crate::error::ServiceError;
use crate::store::{Allowed, JobId};
use crate::{backends, gauges};

/// At most this many operations run at once for each purpose, since each holds a tokenizer.
const MAX_CONCURRENT: usize = 6;
const MAX_CONCURRENT_PER_USER: usize = 2;

/// Two jobs train at the same rate if they agree in these, in their backend and in their device.
#[rustfmt::skip]
const THROUGHPUT_PARAMETERS: &[&str] = &[
    "quant_bits", "quant_method", "bnb_4bit_compute_dtype", "tuner", "use_dora",
    "gradient_checkpointing", "mixed_precision", "image_size", "slb_recipe", "enable_act_quant",
    "num_processes", "sharding",
];

/// Each purpose has its own semaphores, so that nobody's previews hold up a job.
#[derive(Clone, Copy)]
pub enum Purpose {
    Submit,
    Preview,
}

pub struct Readers {
    checkers: Arc<Checkers>,
    /// For each purpose, this holds the users' shares and the limit on all of them together.
    limits: [(Shares, Arc<Semaphore>); 2],
}

impl Default for Readers {
    fn default() -> Readers {
        let limits =
            |()| (Shares::new(MAX_CONCURRENT_PER_USER), Arc::new(Semaphore::new(MAX_CONCURRENT)));
        Readers { checkers: Arc::default(), limits: [(); 2].map(limits) }
    }
}

/// How long a job's steps should take, going by an earlier job's throughput.
pub struct TimeEstimate {
    pub seconds: f64,
    pub like_job: JobId,
}

/// Returns what is known of the hardware without a trainer.
fn cpu_only() -> Hardware {
    let memory_mib = gauges::memory().map_or(0, |memory| memory.total >> 20);
    Hardware { memory_mib, has_gloo: true, ..Hardware::default() }
}

/// Amends a check that assumed [`cpu_only`] hardware. A device that it refused may well exist.
fn note_unknown_hardware(outcome: &mut Result<Checked, Diagnostics>, reason: Message) {
    match outcome {
        Ok(checked) => {
            let warning = msg!("hardware-unknown", reason = reason);
            checked.warnings.push(FieldError::new("device", warning));
        }
        Err(diagnostics) => {
            let is_about_hardware =
                |error: &&mut FieldError| ["device", "num_processes"].contains(&&*error.field);
            for error in diagnostics.errors.iter_mut().filter(is_about_hardware) {
                error.message = reason.clone();
            }
        }
    }
}

impl Queue {
    /// Runs an operation in a checker, and ends it once nobody waits for it.
    pub async fn read<O: Operation>(
        &self,
        user: &Principal,
        purpose: Purpose,
        operation: O,
    ) -> Result<O::Output, ServiceError> {
        let (shares, all) = &self.readers.limits[purpose as usize];
        // Only what is within a user's share joins the common line, so users take turns there.
        let permits = (shares.acquire(user).await, Arc::clone(all).acquire_owned().await?);
        self.restrict_paths().await?;
        let abandoned = CancellationToken::new();
        let _waiting = abandoned.clone().drop_guard();
        let checkers = Arc::clone(&self.readers.checkers);
        // The task outlives a client that leaves, and holds the permits until the work has ended.
        tokio::spawn(async move {
            let _permits = permits;
            checkers.run(operation, abandoned.cancelled()).await
        })
        .await?
    }

    /// Returns what jobs can run on. While no trainer can start, that is a guess, and the reason
    /// comes with it.
    pub async fn site(&self) -> Result<(ServerResources, Option<Message>), ServiceError> {
        let (hardware, no_trainer) = match self.current_hardware().await {
            Err(ServiceError::Unavailable(reason)) => (cpu_only(), Some(reason)),
            probed => (probed?, None),
        };
        let clusters = self.clusters.clone();
        Ok((ServerResources { hardware, cpu_slots: self.cpu_slots, clusters }, no_trainer))
    }

    /// Builds a request, in which `init_from`, `teacher_model` and `reward` may name an earlier job by its id. In
    /// `init_from`, `@STEP` may follow.
    pub fn request(&self, mut values: Values) -> Request {
        for name in ["init_from", "teacher_model"] {
            let typed = values.get(name).map(plain).unwrap_or_default();
            let (job, checkpoint) =
                typed.trim().split_at(typed.trim().find('@').unwrap_or(typed.trim().len()));
            if let Some(id) = params::parse_number(job.trim_start_matches('#'))
                && (name == "init_from" || checkpoint.is_empty())
            {
                values.insert(
                    name.to_owned(),
                    format!("{}{checkpoint}", self.folder(id).path().display()).into(),
                );
            }
        }
        let typed = params::field("reward")
            .zip(values.get("reward"))
            .and_then(|(field, typed)| field.read(typed).ok());
        if let Some(mut rewards) =
            typed.and_then(|typed| serde_json::from_value::<RewardList>(typed).ok())
        {
            for typed in rewards.models_mut() {
                if let Some(id) = params::parse_number(typed.trim_start_matches('#')) {
                    *typed = self.folder(id).path().display().to_string();
                }
            }
            values.insert("reward".to_owned(), rewards.0.into());
        }
        Request::new(values)
    }

    /// Refuses a reward endpoint that the admin has not allowed.
    pub async fn admit_endpoints(
        &self,
        job: &Params,
        diagnostics: &mut Diagnostics,
    ) -> Result<(), ServiceError> {
        for reward in job.rewards() {
            if let Reward::Endpoint(url) = reward {
                diagnostics.keep(
                    admit_among(&url, &self.store.allowed(Allowed::Webhook).await?).at("reward"),
                );
            }
        }
        Ok(())
    }

    /// Confines trainers to the allowed addresses, and once there are accounts, file access to the allowed
    /// paths. It must be called before anything reads a path that a user gave.
    pub(super) async fn restrict_paths(&self) -> Result<(), ServiceError> {
        allowed_urls::restrict_to(self.store.allowed(Allowed::Webhook).await?);
        if self.store.has_users().await? {
            let allowed = self.store.allowed(Allowed::Folder).await?.into_iter().map(Into::into);
            block_in_place(|| AllowedPaths::new(&self.data_dir, allowed).raise());
        }
        Ok(())
    }

    pub async fn check(
        &self,
        mut values: Values,
        user: &Principal,
        purpose: Purpose,
    ) -> Result<(Checked, JobMetadata), ServiceError> {
        let mut own = Diagnostics::default();
        let mut metadata = JobMetadata::take(&mut values, &mut own);
        if let Some(url) = metadata.webhook_url.take() {
            let allowed = self.store.allowed(Allowed::Webhook).await?;
            metadata.webhook_url = own.keep(admit_among(&url, &allowed).at("webhook_url"));
        }
        let mut request = self.request(values);
        self.admit_endpoints(&block_in_place(|| request.clone().resolve()).0, &mut own).await?;
        if let Some(after) = metadata.after {
            request = self.with_after(request, after.into(), &mut own).await?;
        }
        // A job can be checked and queued while no trainer can start. It then waits for one.
        let (site, no_trainer) = self.site().await?;
        let mut outcome = self.read(user, purpose, Check { request, site: Some(site) }).await?;
        if let Some(reason) = no_trainer {
            note_unknown_hardware(&mut outcome, reason);
        }
        if let Ok(checked) = &mut outcome {
            super::push::withhold_server_token(checked, user);
        }
        match outcome {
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
        let Some(hardware) = self.hardware.get() else { return Ok(None) };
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
