use super::{covers_module, entries};
use crate::msg;
use crate::params::catalog::{QUANTIZERS, valid_quantizers};
use crate::util::error::Diagnostics;

choice!(QuantMethod { Bnb = "bnb", Hqq = "hqq", Slb = "slb" });
choice!(QuantType { Nf4 = "nf4", Fp4 = "fp4" });
choice!(ComputeDtype { Float32 = "float32", Bfloat16 = "bfloat16", Float16 = "float16" });

group! {
    Quantization {
        #[schemars(extend("enum" = [0, 1, 2, 3, 4, 8], "x-aliases" = ["quantization_bit"]))]
        quant_bits: u8 = 0,
        #[schemars(extend("x-when" = {"quant_bits": [1, 2, 3, 4, 8]}, "x-refused" = {
            "eetq": "quant-use-bnb", "fp8": "quant-use-bnb", "quanto": "quant-use-hqq", "bitsandbytes": "quant-use-bnb",
        }))]
        quant_method: Option<QuantMethod> = None,
        #[schemars(extend("x-when" = {"quant_bits": [4], "quant_method": ["bnb"]}))]
        bnb_4bit_compute_dtype: Option<ComputeDtype> = None,
        #[schemars(extend("x-when" = {"quant_bits": [4], "quant_method": ["bnb"]}))]
        bnb_4bit_quant_type: QuantType = QuantType::Nf4,
        #[schemars(extend("x-when" = {"quant_bits": [4], "quant_method": ["bnb"]}))]
        bnb_4bit_use_double_quant: bool = true,
        #[schemars(range(min = 0), extend("x-when" = {"quant_bits": [8], "quant_method": ["bnb"]}))]
        llm_int8_threshold: f64 = 6.0,
        #[schemars(range(min = 8, max = 65_536), extend("x-when" = {"quant_bits": [1, 2, 3, 4, 8], "quant_method": ["hqq"]}))]
        hqq_group_size: u32 = 64,
        #[schemars(length(max = 4096), extend("x-list" = true, "x-when" = {"quant_bits": [1, 2, 3, 4, 8]}))]
        quant_skip_modules: String = "lm_head".to_owned(),
    }
}

impl Quantization {
    pub fn is_bnb(&self, bits: u8) -> bool {
        self.quant_method == Some(QuantMethod::Bnb) && self.quant_bits == bits
    }

    pub fn is_slb(&self) -> bool {
        self.quant_method == Some(QuantMethod::Slb)
    }

    /// Whether the layer at `path` is left in float.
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
        if !QUANTIZERS
            .iter()
            .any(|(known, widths)| *known == method && widths.contains(&self.quant_bits))
        {
            let (method, bits) = (method.to_string(), u32::from(self.quant_bits));
            diagnostics.error(
                "quant_bits",
                msg!("quant-pair", method = method, bits = bits, valid = valid_quantizers()),
            );
        }
    }
}
