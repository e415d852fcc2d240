//! Chooses the dtypes that a job's matrix products run in, for both the trainer and the memory
//! estimate.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::{Backbone, ComputeDtype, MixedPrecision, Modality, Params};

/// Flash attention trains with these head sizes on every card that has it.
pub const FLASH_HEAD_DIMS: [i64; 6] = [32, 64, 96, 128, 192, 256];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    F32,
    Bf16,
    Fp16,
}

impl Dtype {
    pub const ALL: [Dtype; 3] = [Dtype::F32, Dtype::Bf16, Dtype::Fp16];

    pub fn bytes(self) -> usize {
        match self {
            Dtype::F32 => 4,
            Dtype::Bf16 | Dtype::Fp16 => 2,
        }
    }
}

impl std::fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl From<ComputeDtype> for Dtype {
    fn from(dtype: ComputeDtype) -> Dtype {
        match dtype {
            ComputeDtype::Float32 => Dtype::F32,
            ComputeDtype::Bfloat16 => Dtype::Bf16,
            ComputeDtype::Float16 => Dtype::Fp16,
        }
    }
}

/// Holds the dtypes that one device multiplies in, and what `mixed_precision=auto` means there.
#[derive(Clone, Copy, Debug)]
pub struct DeviceDtypes {
    native: &'static [Dtype],
    fastest: Dtype,
    /// Whether this is a CPU that multiplies in bf16. It keeps operands and results in float32, and
    /// rounds them inside its products.
    pub is_cpu_with_bf16: bool,
    /// `auto` resolved to this when the run began, which may have been on another device.
    pub recorded: Option<Dtype>,
}

impl DeviceDtypes {
    pub fn of_cpu(is_cpu_with_bf16: bool) -> DeviceDtypes {
        DeviceDtypes {
            native: &[Dtype::F32],
            fastest: Dtype::F32,
            is_cpu_with_bf16,
            recorded: None,
        }
    }

    /// Tensor cores came with compute capability 7.0 for fp16, and with 8.0 for bf16.
    pub fn of_gpu(compute_major: u32) -> DeviceDtypes {
        let (native, fastest): (&[Dtype], Dtype) = match compute_major {
            8.. => (&Dtype::ALL, Dtype::Bf16),
            7 => (&[Dtype::F32, Dtype::Fp16], Dtype::Fp16),
            _ => (&[Dtype::F32, Dtype::Fp16], Dtype::F32),
        };
        DeviceDtypes { native, fastest, is_cpu_with_bf16: false, recorded: None }
    }

    pub fn native(self) -> &'static [Dtype] {
        self.native
    }

    /// Flash attention needs compute capability 8.0, as bf16 does.
    pub fn has_flash_attention(self) -> bool {
        self.native.contains(&Dtype::Bf16)
    }

    /// Returns the dtype of a product's operands and results in memory. A device that lacks `dtype`
    /// rounds the values to it and multiplies them in float32.
    pub fn storage(self, dtype: Dtype) -> Dtype {
        if self.native.contains(&dtype) { dtype } else { Dtype::F32 }
    }

    /// Returns the dtype of attention and of every product whose weight is not quantized. This is
    /// the run's precision.
    pub fn dense(self, params: &Params) -> Dtype {
        match params.device.mixed_precision {
            _ if params.job.grows_trees() => Dtype::F32,
            MixedPrecision::Auto => self.recorded.unwrap_or_else(|| self.automatic(params)),
            MixedPrecision::No => Dtype::F32,
            MixedPrecision::Fp16 => Dtype::Fp16,
            MixedPrecision::Bf16 => Dtype::Bf16,
        }
    }

    /// Returns the dtype of the products with quantized weights.
    pub fn quantized(self, params: &Params) -> Dtype {
        let is_alone_in_half = params.quantization.quant_bits > 0
            && params.device.mixed_precision == MixedPrecision::No;
        bnb_compute_dtype(params).unwrap_or(if is_alone_in_half {
            self.fastest
        } else {
            self.dense(params)
        })
    }

    fn automatic(self, params: &Params) -> Dtype {
        // T5's feed-forward outputs exceed fp16's largest value, 65504, and loss scaling cannot
        // help a forward pass.
        let overflows = self.fastest == Dtype::Fp16
            && params.job.task.spec().backbones.contains(&Backbone::EncoderDecoder);
        if overflows || bnb_compute_dtype(params) == Some(Dtype::F32) {
            Dtype::F32
        } else if self.is_cpu_with_bf16 && params.job.task.spec().modality == Modality::Text {
            // The CPU's convolutions have no bf16 form, and a table's network is too small to gain.
            Dtype::Bf16
        } else {
            self.fastest
        }
    }
}

fn bnb_compute_dtype(params: &Params) -> Option<Dtype> {
    params
        .quantization
        .bnb_4bit_compute_dtype
        .filter(|_| params.quantization.is_bnb(4))
        .map(Dtype::from)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Dtype::{Bf16, F32, Fp16};
    use super::*;
    use crate::params::{Request, Values};

    fn nf4_job(changes: Value) -> Params {
        let job = json!({"model": "a/b", "data_path": "d.json", "quant_bits": 4});
        let [job, changes] =
            [job, changes].map(|values| serde_json::from_value::<Values>(values).unwrap());
        Request::new(job).with(changes).resolve().0
    }

    #[test]
    fn a_cpu_with_bf16_takes_it_for_text_unless_the_job_says_otherwise() {
        let cpu = DeviceDtypes::of_cpu(true);
        for (changes, expected) in [
            (json!({}), Bf16),
            (json!({"task": "seq2seq"}), Bf16),
            (json!({"mixed_precision": "no"}), F32),
            (json!({"bnb_4bit_compute_dtype": "float32"}), F32),
            (json!({"task": "image-classification"}), F32),
        ] {
            let params = nf4_job(changes.clone());
            assert_eq!([cpu.dense(&params), cpu.quantized(&params)], [expected; 2], "{changes}");
        }
    }

    #[test]
    fn each_setting_resolves_by_the_device() {
        let devices = [
            DeviceDtypes::of_cpu(false),
            DeviceDtypes::of_gpu(6),
            DeviceDtypes::of_gpu(7),
            DeviceDtypes::of_gpu(12),
        ];
        for (changes, dense, quantized) in [
            (json!({}), [F32, F32, Fp16, Bf16], [F32, F32, Fp16, Bf16]),
            (json!({"mixed_precision": "no"}), [F32; 4], [F32, F32, Fp16, Bf16]),
            (json!({"mixed_precision": "bf16"}), [Bf16; 4], [Bf16; 4]),
            (json!({"bnb_4bit_compute_dtype": "float32"}), [F32; 4], [F32; 4]),
            (json!({"bnb_4bit_compute_dtype": "float16"}), [F32, F32, Fp16, Bf16], [Fp16; 4]),
            (json!({"task": "seq2seq"}), [F32, F32, F32, Bf16], [F32, F32, F32, Bf16]),
        ] {
            let params = nf4_job(changes.clone());
            assert_eq!(devices.map(|device| device.dense(&params)), dense, "{changes}");
            assert_eq!(devices.map(|device| device.quantized(&params)), quantized, "{changes}");
        }
    }
}
