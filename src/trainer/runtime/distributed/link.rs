//! The process groups that connect the ranks, and waiting on them in a way that survives a lost rank.
//!
//! An NCCL collective runs on the card. If a rank dies during one, the other ranks' kernels spin for ever, and so does
//! any host that blocks on its card. So the host polls its card instead, and aborts the collective once a rank is lost.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tch::{Device, Kind, Tensor};

use crate::ffi::{self, Collectives, Rendezvous};

const POLL_INTERVAL: Duration = Duration::from_micros(50);
/// While the cards are busy, the ranks check this often that all of them are alive.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A leader that started the other ranks itself sets this when one of them ends badly.
pub static FOLLOWER_DIED: AtomicBool = AtomicBool::new(false);

pub struct Link {
    pub device: Device,
    /// This group carries the tensors, over NCCL on GPUs and over Gloo on CPUs.
    pub tensors: Collectives,
    /// GPU ranks on one machine send their messages over this Gloo group, which needs no host synchronization and
    /// notices a dead rank at once. Between machines Gloo often picks an unreachable address, so NCCL carries them.
    messages: Option<Collectives>,
    timeout: Duration,
}

impl Link {
    pub fn join(
        rendezvous: &Rendezvous,
        gpu: Option<usize>,
        on_loopback: bool,
        timeout: Duration,
    ) -> Result<Link, String> {
        let has_message_group = gpu.is_some() && on_loopback && ffi::has_gloo();
        let link = Link {
            device: gpu.map_or(Device::Cpu, Device::Cuda),
            tensors: rendezvous.join(gpu, on_loopback)?,
            messages: has_message_group.then(|| rendezvous.join(None, on_loopback)).transpose()?,
            timeout,
        };
        // NCCL connects at its first use, with no timeout, and needs memory that the model might not leave.
        link.tensors.broadcast(&Tensor::zeros([1], (Kind::Float, link.device)))?;
        Ok(link)
    }

    /// Takes a host vector, and returns a host matrix with a row for each of the `ranks`.
    pub fn all_gather(&self, own: &Tensor, ranks: usize) -> Result<Tensor, String> {
        let (process_group, device) =
            self.messages.as_ref().map_or((&self.tensors, self.device), |gloo| (gloo, Device::Cpu));
        let all = Tensor::empty([ranks as i64, own.size()[0]], (own.kind(), device));
        process_group.all_gather(&ffi::upload(own, device), &all)?;
        if device == Device::Cpu {
            return Ok(all);
        }
        let on_host = ffi::start_download(&all);
        let started = Instant::now();
        while !self.poll_card(started)? {}
        Ok(on_host)
    }

    /// Whether the ranks can exchange messages while their cards are busy.
    pub fn has_message_group(&self) -> bool {
        self.messages.is_some()
    }

    /// Polls the card for one heartbeat interval at most, and says whether its queue is done. Fails once a rank is known
    /// to be lost, or the timeout has passed since `waiting_since`.
    pub fn poll_card(&self, waiting_since: Instant) -> Result<bool, String> {
        let started = Instant::now();
        while !self.tensors.is_idle()? {
            if FOLLOWER_DIED.load(Ordering::Relaxed) {
                return Err("a rank died during a collective".into());
            }
            if waiting_since.elapsed() > self.timeout {
                return Err(format!("a collective did not finish in {} s", self.timeout.as_secs()));
            }
            if started.elapsed() > HEARTBEAT_INTERVAL {
                return Ok(false);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(true)
    }

    /// Frees the card of any collective that can no longer finish.
    pub fn abort(self) {
        if self.device.is_cuda() {
            self.tensors.abort().ok();
        }
    }

    /// Every rank must leave together.
    pub fn leave(self) {
        for process_group in [self.tensors].into_iter().chain(self.messages) {
            process_group.leave().ok();
        }
    }
}
