//! Describes the hardware that a trainer finds, and chooses a job's device from it.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::msg;
use crate::params::{Device, DeviceChoice};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::Message;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hardware {
    pub libtorch: String,
    pub libtorch_has_cuda: bool,
    /// This is the newest CUDA version that the NVIDIA driver supports.
    pub driver_cuda: Option<String>,
    pub cpu_threads: u32,
    /// The processor has instructions for bf16, and `NIBBLE_KERNELS` does not rule them out.
    #[serde(default)]
    pub cpu_has_bf16: bool,
    pub memory_mib: u64,
    /// This is the resident set of a trainer that has only loaded libtorch.
    pub idle_mib: u64,
    /// These are the GPUs that libtorch can use.
    pub gpus: Vec<Gpu>,
    /// There is an NVIDIA card, not hidden on purpose, and libtorch cannot use it.
    pub unusable_card: bool,
    /// Distributed training needs Gloo on CPUs, and NCCL on GPUs.
    pub has_gloo: bool,
    pub has_nccl: bool,
}

/// A card on which other programs hold less than this is idle. One CUDA context takes about as
/// much.
const IDLE_MIB: u64 = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub name: String,
    /// These 32 hexadecimal digits identify the card to `nvidia-smi`, which may number the cards
    /// differently.
    pub uuid: String,
    pub memory_mib: u64,
    /// Other programs hold this much memory. It is 0 until [`Gpu::note_use`] has been called.
    pub used_mib: u64,
    pub compute_major: u32,
    pub compute_minor: u32,
    /// This build of libtorch has no kernels for the card's compute capability.
    pub lacks_kernels: bool,
}

impl Gpu {
    /// These arguments make `nvidia-smi` print what [`Gpu::note_use`] reads.
    pub const USE_QUERY: [&str; 2] =
        ["--query-gpu=uuid,memory.used", "--format=csv,noheader,nounits"];

    /// Takes the card's used memory from lines such as `GPU-1b2c3d4e-…, 512`.
    pub fn note_use(&mut self, report: &str) {
        let of_this_card = |line: &str| {
            let (uuid, used_mib) = line.strip_prefix("GPU-")?.split_once(", ")?;
            used_mib.parse().ok().filter(|_| uuid.replace('-', "") == self.uuid)
        };
        self.used_mib = report.lines().find_map(of_this_card).unwrap_or(0);
    }

    pub fn free_mib(&self) -> u64 {
        self.memory_mib.saturating_sub(self.used_mib)
    }

    /// Chooses `count` consecutive cards that start at one of `firsts`, and returns that index. It
    /// takes the first idle ones, or else those with the most free memory. Cards that lack kernels
    /// come last.
    pub fn first_free(
        gpus: &[Gpu],
        firsts: impl Iterator<Item = usize>,
        count: usize,
    ) -> Option<usize> {
        firsts.min_by_key(|&first| {
            let cards = &gpus[first..first + count];
            let is_busy = cards.iter().any(|card| card.used_mib >= IDLE_MIB);
            let least_free = cards.iter().map(Gpu::free_mib).min();
            (cards.iter().any(|card| card.lacks_kernels), is_busy.then_some(Reverse(least_free)))
        })
    }
}

/// `nibble-trainer doctor` prints one of these on each line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DoctorCheck {
    pub name: String,
    pub device: String,
    pub loss_before: f64,
    pub loss_after: f64,
    /// This is the largest relative difference from the CPU's losses, or `None` for the CPU itself.
    pub difference: Option<f64>,
    pub failure: Option<Message>,
}

impl Hardware {
    /// Returns the GPU's index, or `None` for the CPU. It never falls back to the CPU in silence.
    pub fn choose(&self, settings: &Device) -> Result<Option<usize>, FieldError> {
        self.choose_consecutive(settings, 1)
    }

    /// Chooses for the first of this many processes on the machine. The others take the GPUs that
    /// follow.
    pub fn choose_for(
        &self,
        settings: &Device,
        processes: usize,
    ) -> Result<Option<usize>, FieldError> {
        match self.choose_consecutive(settings, processes)? {
            gpu if settings.num_processes == 1 => Ok(gpu),
            None if !self.has_gloo => Err(msg!("processes-need-gloo")),
            Some(_) if !self.has_nccl => Err(msg!("processes-need-nccl")),
            Some(first) if first + processes > self.gpus.len() => Err(msg!(
                "processes-too-few-gpus",
                count = processes,
                gpus = self.gpus.len() - first
            )),
            gpu => Ok(gpu),
        }
        .at("num_processes")
    }

    fn choose_consecutive(
        &self,
        settings: &Device,
        count: usize,
    ) -> Result<Option<usize>, FieldError> {
        let first = match settings.choice() {
            None | Some(DeviceChoice::Cpu) => return Ok(None),
            Some(_) if self.unusable_card && !self.libtorch_has_cuda => {
                Err(msg!("device-cpu-libtorch"))
            }
            Some(_) if self.unusable_card => {
                Err(msg!("device-driver", driver = self.driver_cuda.as_deref().unwrap_or("–")))
            }
            Some(DeviceChoice::Auto) if self.gpus.is_empty() => return Ok(None),
            Some(DeviceChoice::Auto) => {
                let firsts = 0..(self.gpus.len() + 1).saturating_sub(count);
                Ok(Gpu::first_free(&self.gpus, firsts, count).unwrap_or(0))
            }
            Some(DeviceChoice::Cuda(index)) if index < self.gpus.len() => Ok(index),
            Some(DeviceChoice::Cuda(_)) if self.gpus.is_empty() => {
                Err(msg!("device-no-gpu", device = &settings.device))
            }
            Some(DeviceChoice::Cuda(_)) => Err(msg!(
                "device-no-such-gpu",
                device = &settings.device,
                last = self.gpus.len() - 1
            )),
        }
        .at("device")?;
        (first..self.gpus.len())
            .take(count)
            .try_for_each(|index| self.check_kernels(index))
            .at("device")?;
        Ok(Some(first))
    }

    pub fn check_kernels(&self, index: usize) -> Result<(), Message> {
        let card = &self.gpus[index];
        if !card.lacks_kernels {
            return Ok(());
        }
        let capability = format!("{}.{}", card.compute_major, card.compute_minor);
        Err(msg!("device-no-kernels", device = self.describe(Some(index)), capability = capability))
    }

    pub fn describe(&self, gpu: Option<usize>) -> String {
        gpu.map_or("cpu".to_owned(), |index| format!("cuda:{index} ({})", self.gpus[index].name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(hardware: &Hardware, device: &str) -> Result<Option<usize>, String> {
        hardware
            .choose(&Device { device: device.to_owned(), ..Device::default() })
            .map_err(|error| error.message.key)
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
    fn auto_takes_the_first_idle_cards_or_else_the_emptiest() {
        let first_of = |used: [u64; 4], count| {
            let gpus =
                used.map(|used_mib| Gpu { memory_mib: 8000, used_mib, ..Gpu::default() }).into();
            Hardware { gpus, ..Hardware::default() }.choose_for(&Device::default(), count).unwrap()
        };
        assert_eq!(first_of([900, 4, 0, 0], 1), Some(1));
        assert_eq!(first_of([0, 900, 4, 0], 2), Some(2));
        assert_eq!(first_of([7000, 900, 3000, 1000], 1), Some(1));
        assert_eq!(first_of([0, 7000, 3000, 1000], 2), Some(2));
    }

    #[test]
    fn a_card_without_kernels_is_passed_over_or_refused() {
        let gpus = vec![
            Gpu { lacks_kernels: true, ..Gpu::default() },
            Gpu { used_mib: 900, ..Gpu::default() },
        ];
        let hardware = Hardware { gpus, ..Hardware::default() };
        assert_eq!(choose(&hardware, "auto"), Ok(Some(1)));
        assert_eq!(choose(&hardware, "cuda:0"), Err("device-no-kernels".to_owned()));
    }

    #[test]
    fn several_processes_need_their_library_and_a_gpu_each() {
        let hardware =
            Hardware { gpus: vec![Gpu::default(); 3], has_nccl: true, ..Hardware::default() };
        let choose = |device: &str| {
            let settings =
                Device { device: device.to_owned(), num_processes: 2, ..Device::default() };
            hardware.choose_for(&settings, 2).map_err(|error| error.message.key)
        };
        assert_eq!(choose("cuda:1"), Ok(Some(1)));
        assert_eq!(choose("cuda:2"), Err("processes-too-few-gpus".to_owned()));
        assert_eq!(choose("cpu"), Err("processes-need-gloo".to_owned()));
    }

    #[test]
    fn a_card_that_libtorch_cannot_use_is_no_quiet_cpu_run() {
        let hardware =
            Hardware { unusable_card: true, libtorch_has_cuda: true, ..Hardware::default() };
        assert_eq!(choose(&hardware, "auto"), Err("device-driver".to_owned()));
        assert_eq!(choose(&hardware, "cpu"), Ok(None));
    }
}
