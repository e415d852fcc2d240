//! Where jobs can run: one on each GPU, and a set number on the CPU.

use std::ops::Range;

use nibble::params::{Device, DeviceChoice};

use crate::store::{JobId, Running};

#[derive(Clone, Copy)]
pub struct Slots {
    pub cpu: usize,
    pub gpus: usize,
}

impl Slots {
    /// The GPUs that would do for a `device`. One that is gone gives none: its trainer then says so.
    fn gpus_for(self, device: &str) -> Range<usize> {
        match Device::parse(device) {
            _ if device == "cuda" => 0..self.gpus,
            Some(DeviceChoice::Auto) => 0..self.gpus,
            Some(DeviceChoice::Cuda(index)) if index < self.gpus => index..index + 1,
            _ => 0..0,
        }
    }

    /// A free GPU's index, or `None` for a free slot on the CPU; otherwise the jobs that are in the way.
    pub fn find(self, device: &str, running: &[Running]) -> Result<Option<usize>, Vec<JobId>> {
        let mut gpus = self.gpus_for(device);
        let is_rival = |job: &&Running| job.gpu.map_or(gpus.is_empty(), |gpu| gpus.contains(&gpu));
        let rivals = Vec::from_iter(running.iter().filter(is_rival).map(|job| job.id));
        if gpus.is_empty() {
            return if rivals.len() < self.cpu { Ok(None) } else { Err(rivals) };
        }
        gpus.find(|&gpu| running.iter().all(|job| job.gpu != Some(gpu))).map(Some).ok_or(rivals)
    }
}
