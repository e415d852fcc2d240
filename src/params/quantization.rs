//! The parameters that choose a weight format and configure it.

use super::qat::{CALIBRATING, SHIPPING, when};
use super::{GgufType, Params, WeightFormat, covers_module, entries};
use crate::msg;
use crate::util::error::Diagnostics;
use crate::util::i18n::list;

choice!(QuantMethod {
    Bnb = "bnb",
    Hqq = "hqq",
    Slb = "slb",
    Qat = "qat",
    Gptq = "gptq",
    Eetq = "eetq",
    Quanto = "quanto",
    Fp8 = "fp8",
    Stored = "stored",
});
choice!(QuantFormat { Gguf = "gguf", CompressedTensors = "compressed-tensors" });
choice!(QuantType { Nf4 = "nf4", Fp4 = "fp4" });
choice!(ComputeDtype { Float32 = "float32", Bfloat16 = "bfloat16", Float16 = "float16" });

group! {
    Quantization {
        #[schemars(extend("enum" = [0, 1, 2, 3, 4, 8], "x-aliases" = ["quantization_bit"]))]
        quant_bits: u8 = 0,
        #[schemars(extend("x-when" = {"quant_bits": [1, 2, 3, 4, 8]}, "x-refused" = {
            "bitsandbytes": "quant-use-bnb", "awq": "quant-use-stored", "mxfp4": "quant-use-stored",
            "compressed-tensors": "quant-use-stored",
        }))]
        quant_method: Option<QuantMethod> = None,
        #[schemars(extend("x-when" = when(SHIPPING, None)))]
        quant_format: QuantFormat = QuantFormat::Gguf,
        #[schemars(extend(
            "enum" = [
                "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_k_s", "iq4_nl", "q4_0", "q3_k_m", "q2_k",
                "q1_0", null,
            ],
            "x-when" = when(SHIPPING, Some(QuantFormat::Gguf))
        ))]
        quant_gguf_type: Option<GgufType> = None,
        #[schemars(extend(
            "enum" = [32, 64, 128, null],
            "x-when" = when(CALIBRATING, Some(QuantFormat::CompressedTensors))
        ))]
        quant_group_size: Option<u32> = None,
        #[schemars(extend("x-when" = {"quant_bits": [4], "quant_method": ["bnb"]}))]
        bnb_4bit_compute_dtype: Option<ComputeDtype> = None,
        #[schemars(extend("x-when" = {"quant_bits": [4], "quant_method": ["bnb"]}))]
        bnb_4bit_quant_type: QuantType = QuantType::Nf4,
        #[schemars(extend("x-when" = {"quant_bits": [4], "quant_method": ["bnb"]}))]
        bnb_4bit_use_double_quant: bool = true,
        #[schemars(range(min = 0), extend("x-when" = {"quant_bits": [8], "quant_method": ["bnb"]}))]
        llm_int8_threshold: f64 = 6.0,
        #[schemars(
            range(min = 8, max = 65_536),
            extend("x-when" = {"quant_bits": [1, 2, 3, 4, 8], "quant_method": ["hqq"]})
        )]
        hqq_group_size: u32 = 64,
        #[schemars(
            length(max = 4096),
            extend("x-list" = true, "x-when" = {"quant_bits": [1, 2, 3, 4, 8]})
        )]
        quant_skip_modules: String = "lm_head".to_owned(),
    }
}

impl Quantization {
    /// Returns `None` for a job in float, and for a method that does not take the width.
    pub fn format(&self) -> Option<WeightFormat> {
        WeightFormat::of(self.quant_method?, self.quant_bits)
    }

    /// Returns how many float32 copies of one matrix exist while it is loaded and quantized.
    pub fn copies_to_quantize(&self) -> f64 {
        const WITHOUT_FROZEN_FORMAT: f64 = 3.0;
        let memory = self.format().and_then(WeightFormat::frozen_memory);
        memory.map_or(WITHOUT_FROZEN_FORMAT, |memory| memory.copies_to_quantize)
    }

    pub fn is_bnb(&self, bits: u8) -> bool {
        self.quant_method == Some(QuantMethod::Bnb) && self.quant_bits == bits
    }

    pub fn is_slb(&self) -> bool {
        self.quant_method == Some(QuantMethod::Slb)
    }

    /// Whether an option that only bitsandbytes or HQQ reads differs from its default.
    pub fn has_frozen_format_options(&self) -> bool {
        let options = |own: &Quantization| {
            let of_4_bits = (
                own.bnb_4bit_compute_dtype,
                own.bnb_4bit_quant_type,
                own.bnb_4bit_use_double_quant,
            );
            (of_4_bits, own.llm_int8_threshold, own.hqq_group_size)
        };
        options(self) != options(&Quantization::default())
    }

    /// Returns whether the layer at `path` is left in float.
    pub fn skips(&self, path: &str) -> bool {
        entries(&self.quant_skip_modules).any(|entry| covers_module(entry, path))
    }

    /// Bits without a method mean `bnb`. A method without bits is an error, never a float run.
    pub(super) fn settle(&mut self, diagnostics: &mut Diagnostics) {
        let unquantized = self.quant_bits == 0 && self.quant_method.is_none();
        if unquantized || diagnostics.has_error("quant_method") {
            return;
        }
        let method = *self.quant_method.get_or_insert(QuantMethod::Bnb);
        if self.format().is_none() {
            let method = method.to_string();
            let bits = u32::from(self.quant_bits);
            diagnostics.error(
                "quant_bits",
                msg!("quant-pair", method = method, bits = bits, valid = valid_widths()),
            );
        }
        if method == QuantMethod::Gptq {
            self.quant_format = QuantFormat::CompressedTensors;
        }
    }
}

/// Refuses `stored` for the models that never come quantized, where a text model is checked once it
/// is open. It also warns of a width at which rounding without calibration ruins a text model.
pub(super) fn check(params: &Params, diagnostics: &mut Diagnostics) {
    let is_stored = params.quantization.quant_method == Some(QuantMethod::Stored);
    if is_stored && !params.job.task.reads_tokens() {
        diagnostics.error("quant_method", msg!("quant-not-stored"));
    }
    let Quantization { quant_bits, quant_method, .. } = params.quantization;
    let only_rounds = matches!(quant_method, Some(QuantMethod::Hqq | QuantMethod::Quanto));
    if only_rounds && (1..=2).contains(&quant_bits) && params.job.task.reads_tokens() {
        diagnostics.warn("quant_bits", msg!("quant-too-few-bits", bits = u32::from(quant_bits)));
    }
}

/// Lists each method with its widths, as in `bnb: 4, 8; hqq: …`.
fn valid_widths() -> String {
    let describe = |method: &QuantMethod| format!("{method}: {}", list(method.bit_widths()));
    Vec::from_iter(QuantMethod::ALL.iter().map(describe)).join("; ")
}
