//! What a trainer reports about the machine, and the choice of a device from that.

use serde::{Deserialize, Serialize};

use crate::fault::{AtField, Fault};
use crate::msg;
use crate::params::{Device, DeviceChoice};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hardware {
    pub libtorch: String,
    pub libtorch_has_cuda: bool,
    /// The newest CUDA version that the NVIDIA driver supports.
    pub driver_cuda: Option<String>,
    pub cpu_threads: u32,
    pub memory_mib: u64,
    /// The resident set of a trainer that has only loaded libtorch.
    pub idle_mib: u64,
    /// The GPUs that libtorch can use.
    pub gpus: Vec<Gpu>,
    /// There is an NVIDIA card, not hidden on purpose, and libtorch cannot use it.
    pub unusable_card: bool,
    /// What joins several processes on CPUs, and on GPUs.
    pub has_gloo: bool,
    pub has_nccl: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    pub memory_mib: u64,
    pub compute_major: u32,
    pub compute_minor: u32,
}

/// One line of `nibble-trainer doctor`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DoctorCheck {
    pub name: String,
    pub device: String,
    pub loss_before: f64,
    pub loss_after: f64,
    /// The largest relative difference from the CPU's losses; `None` for the CPU itself.
    pub difference: Option<f64>,
    pub failure: Option<crate::i18n::Message>,
}

impl Hardware {
    /// The GPU's index, or `None` for the CPU. Never falls back to the CPU in silence.
    pub fn choose(&self, settings: &Device) -> Result<Option<usize>, Fault> {
        match settings.choice() {
            None | Some(DeviceChoice::Cpu) => Ok(None),
            Some(_) if self.unusable_card && !self.libtorch_has_cuda => Err(msg!("device-cpu-libtorch")),
            Some(_) if self.unusable_card => {
                Err(msg!("device-driver", driver = self.driver_cuda.as_deref().unwrap_or("–")))
            }
            Some(DeviceChoice::Auto) => Ok((!self.gpus.is_empty()).then_some(0)),
            Some(DeviceChoice::Cuda(index)) if index < self.gpus.len() => Ok(Some(index)),
            Some(DeviceChoice::Cuda(_)) if self.gpus.is_empty() => {
                Err(msg!("device-no-gpu", device = &settings.device))
            }
            Some(DeviceChoice::Cuda(_)) => {
                Err(msg!("device-no-such-gpu", device = &settings.device, last = self.gpus.len() - 1))
            }
        }
        .at("device")
    }

    /// For the first of this many processes on the machine. The others take the GPUs that follow.
    pub fn choose_for(&self, settings: &Device, processes: usize) -> Result<Option<usize>, Fault> {
        match self.choose(settings)? {
            gpu if settings.num_processes == 1 => Ok(gpu),
            None if !self.has_gloo => Err(msg!("processes-need-gloo")),
            Some(_) if !self.has_nccl => Err(msg!("processes-need-nccl")),
            Some(first) if first + processes > self.gpus.len() => {
                Err(msg!("processes-too-few-gpus", count = processes, gpus = self.gpus.len() - first))
            }
            gpu => Ok(gpu),
        }
        .at("num_processes")
    }

    pub fn describe(&self, gpu: Option<usize>) -> String {
        gpu.map_or("cpu".to_owned(), |index| format!("cuda:{index} ({})", self.gpus[index].name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(hardware: &Hardware, device: &str) -> Result<Option<usize>, String> {
        hardware.choose(&Device { device: device.to_owned(), ..Device::default() }).map_err(|fault| fault.message.key)
    }

    #[test]
    fn a_gpu_is_taken_when_there_is_one() {
        let hardware = Hardware { gpus: vec![Gpu::default(); 2], ..Hardware::default() };
        assert_eq!(choose(&hardware, "auto"), Ok(Some(0)));
        assert_eq!(choose(&hardware, "cuda:1"), Ok(Some(1)));
        assert_eq!(choose(&hardware, "cuda:2"), Err("device-no-such-gpu".to_owned()));
        assert_eq!(choose(&Hardware::default(), "auto"), Ok(None));
    }

    #[test]
    fn several_processes_need_their_library_and_a_gpu_each() {
        let hardware = Hardware { gpus: vec![Gpu::default(); 3], has_nccl: true, ..Hardware::default() };
        let choose = |device: &str| {
            let settings = Device { device: device.to_owned(), num_processes: 2, ..Device::default() };
            hardware.choose_for(&settings, 2).map_err(|fault| fault.message.key)
        };
        assert_eq!(choose("cuda:1"), Ok(Some(1)));
        assert_eq!(choose("cuda:2"), Err("processes-too-few-gpus".to_owned()));
        assert_eq!(choose("cpu"), Err("processes-need-gloo".to_owned()));
    }

    #[test]
    fn a_card_that_libtorch_cannot_use_is_no_quiet_cpu_run() {
        let hardware = Hardware { unusable_card: true, libtorch_has_cuda: true, ..Hardware::default() };
        assert_eq!(choose(&hardware, "auto"), Err("device-driver".to_owned()));
        assert_eq!(choose(&hardware, "cpu"), Ok(None));
    }
}
