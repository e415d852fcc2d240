//! Checks and previews. They read a user's data, which can take long, so they run aside and take turns.

use std::sync::Arc;

use nibble::msg;
use nibble::params::{Request, Values, plain};
use nibble::preflight::{self, Checked, GoOn};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::{Queue, Refusal};
use crate::store::JobId;

/// Each holds a tokenizer in memory.
const AT_ONCE: usize = 2;

/// Two jobs train at the same rate if these agree, and the device does.
#[rustfmt::skip]
const PACE_SETTERS: &[&str] = &[
    "quant_bits", "quant_method", "bnb_4bit_compute_dtype", "tuner", "use_dora", "gradient_checkpointing",
    "mixed_precision", "image_size", "slb_recipe", "enable_act_quant",
];

/// Each has its own turns, so that nobody's previews hold up a job.
#[derive(Clone, Copy)]
pub enum Purpose {
    Submit,
    Look,
}

pub struct Turns([Arc<Semaphore>; 2]);

impl Default for Turns {
    fn default() -> Turns {
        Turns([(); 2].map(|()| Arc::new(Semaphore::new(AT_ONCE))))
    }
}

/// How long a job's steps should take, going by an earlier job's rate.
pub struct Expected {
    pub seconds: f64,
    pub like_job: JobId,
}

impl Queue {
    /// `work` is told to end once nobody waits for it.
    pub async fn read<T: Send + 'static>(
        &self,
        purpose: Purpose,
        work: impl FnOnce(GoOn) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = Arc::clone(&self.turns.0[purpose as usize]).acquire_owned().await?;
        let abandoned = CancellationToken::new();
        let _waiting = abandoned.clone().drop_guard();
        let go_on = move || if abandoned.is_cancelled() { Err(msg!("run-stopped")) } else { Ok(()) };
        // A tokenizer leaves its cache of words on each thread that used it, so the work gets one that ends with it.
        let thread = std::thread::Builder::new().spawn(move || work(&go_on))?;
        Ok(spawn_blocking(move || {
            let _turn = turn;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
        .await?)
    }

    /// Here an earlier run is best known by its job's number.
    pub fn request(&self, mut values: Values) -> Request {
        if let Some(earlier) = values.get_mut("init_from")
            && let Ok(id) = plain(earlier).trim().trim_start_matches('#').parse()
        {
            *earlier = self.folder(id).path().to_string_lossy().into();
        }
        Request::new(values)
    }

    pub async fn check(&self, values: Values, purpose: Purpose) -> Result<Checked, Refusal> {
        let (request, hardware) = (self.request(values), self.hardware().await?.clone());
        self.read(purpose, move |go_on| preflight::check(request, Some(&hardware), go_on))
            .await?
            .map_err(Refusal::Invalid)
    }

    pub async fn expected_time(&self, Checked { params, estimate, .. }: &Checked) -> Result<Option<Expected>, Refusal> {
        let hardware = self.hardware().await?;
        let device = hardware.choose(&params.device).map(|gpu| hardware.describe(gpu)).ok();
        let earlier = self.store.succeeded_with(&params.job.model, &params.job.task.to_string()).await?;
        Ok(earlier.into_iter().find_map(|job| {
            let is_alike = params.differences(&job.params, |field| PACE_SETTERS.contains(&&*field.name)).is_empty();
            let speed = job.summary.filter(|summary| is_alike && device.as_ref() == Some(&summary.device))?.speed;
            let rate = speed.tokens_per_second.or(speed.samples_per_second)?;
            Some(Expected { seconds: estimate.as_ref()?.work / rate, like_job: job.id })
        }))
    }
}
