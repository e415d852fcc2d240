//! Trainers on the server's own machine.

use nibble::io::files::unwritable;
use nibble::msg;
use nibble::protocol::{Launch, RunFolder, RunState};
use nibble::util::i18n::{ErrorKind, Message};
use tokio::task::block_in_place;

use super::{Attempt, Backend, BackendError};
use crate::queue::Queue;
use crate::store::Job;
use crate::trainer::{self, Poll};

pub struct Local<'a>(pub &'a Queue);

impl Local<'_> {
    fn start(
        &self,
        folder: &RunFolder,
        Job { mut params, gpu, .. }: Job,
    ) -> Result<trainer::Attempt, Message> {
        if let Some(index) = gpu {
            params.device.device = format!("cuda:{index}");
        }
        folder.write_job(&params)?;
        folder.clear_stop().map_err(|error| unwritable(folder.path(), error))?;
        let at_once =
            self.0.known_slots().map_or(0, |slots| slots.gpus.len()).max(self.0.cpu_slots);
        trainer::Attempt::start(folder, |command| {
            // The server may itself have been started by srun.
            for name in Launch::SIZE_VARIABLES.into_iter().chain(["SLURM_CPUS_PER_TASK"]) {
                command.env_remove(name);
            }
            // Threads that outnumber the cores spin against each other.
            if at_once > 1 && std::env::var_os("OMP_NUM_THREADS").is_none() {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                command.env("OMP_NUM_THREADS", (cores / at_once).max(1).to_string());
            }
        })
    }
}

impl Backend for Local<'_> {
    type Attempt = trainer::Attempt;

    const OUTLIVES_SERVER: bool = false;

    async fn attach(
        &self,
        folder: &RunFolder,
        _: &Job,
    ) -> Result<Option<trainer::Attempt>, BackendError> {
        Ok(folder.is_live().then(|| block_in_place(|| trainer::Attempt::attach(folder))))
    }

    async fn submit(&self, folder: &RunFolder, job: Job) -> Result<trainer::Attempt, BackendError> {
        let gpus = job.gpu.map_or(0..0, |first| {
            first as usize..(first + job.params.device.num_processes) as usize
        });
        self.0.playground.make_way(gpus).await;
        block_in_place(|| self.start(folder, job)).map_err(BackendError::Refused)
    }

    fn gave_up(&self) -> Message {
        msg!("trainer-killed").with_kind(ErrorKind::Unavailable)
    }
}

impl Attempt for trainer::Attempt {
    fn state(&self) -> &RunState {
        &self.state
    }

    async fn poll(&mut self) -> Poll {
        trainer::Attempt::poll(self)
    }

    async fn stop(&mut self, at_once: bool) {
        if at_once { self.kill() } else { self.request_stop() }
    }
}
