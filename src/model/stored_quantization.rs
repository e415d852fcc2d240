//! Reads the `quantization_config` of a checkpoint that is quantized already. A setting that would
//! change the weights' values and is not implemented is refused by name.

use regex::{Regex, RegexSet};
use serde_json::{Value, json};

use crate::msg;
use crate::params::{QuantFormat, QuantMethod, QuantType, Quantization};
use crate::util::i18n::{Message, excerpt};

/// The `quant_method` in the configuration of a result whose weights are ggml's blocks. Only Nibble
/// loads such a folder.
pub const GGML_BLOCKS: &str = "nibble-ggml";

/// A group holds about this many bytes besides its codes: a float32 scale and its zero point.
const BYTES_PER_GROUP: f64 = 6.0;

/// How a checkpoint is quantized.
#[derive(Clone, Debug, Default)]
pub struct StoredQuantization {
    /// The name by which users know the format.
    pub name: &'static str,
    /// The settings that a job takes on when it trains on the checkpoint.
    pub settings: Quantization,
    /// A job may also name this method for the checkpoint, since it makes the same kind of weights.
    pub like_method: Option<QuantMethod>,
    /// Whether the format's own runtimes also quantize activations or the KV cache.
    pub quantizes_activations: bool,
    pub word_layout: Option<WordLayout>,
    /// The height and width of the block of weights that shares a scale, if it has a fixed size.
    pub block: Option<[i64; 2]>,
    /// If this is `None`, the job's settings tell the size of a quantized weight.
    bytes_per_weight: Option<f64>,
    /// If this is `Some`, only the layers that it matches are quantized.
    only: Option<RegexSet>,
    left_in_float: RegexSet,
}

/// How the tensors named `qweight` and `qzeros` hold their codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordLayout {
    /// GPTQ's first format stores each zero point less one.
    Gptq,
    GptqV2,
    Awq,
}

impl StoredQuantization {
    /// Reads the quantization of the checkpoint whose `config.json` this is.
    pub fn of_config(config: &Value) -> Result<Option<StoredQuantization>, Message> {
        let mut places = [config, &config["text_config"]].into_iter();
        let stored =
            places.find_map(|own| own.get("quantization_config").filter(|own| !own.is_null()));
        stored.map_or(Ok(None), stored_quantization)
    }

    /// Returns the bytes that each weight of the layer at `path` takes in memory, or `None` if that
    /// follows from the job's settings. A layer that was left in float takes `float_bytes`.
    pub fn bytes_per_weight(&self, path: &str, float_bytes: f64) -> Option<f64> {
        let is_quantized = self.only.as_ref().is_none_or(|only| only.is_match(path))
            && !self.left_in_float.is_match(path);
        self.bytes_per_weight.map(|bytes| if is_quantized { bytes } else { float_bytes })
    }

    /// Describes a format that only checkpoints come in, with every layer but the head quantized.
    fn as_stored(name: &'static str, bits: u8, block: Option<[i64; 2]>) -> StoredQuantization {
        let per_block =
            block.map_or(0.0, |[height, width]| BYTES_PER_GROUP / (height * width) as f64);
        StoredQuantization {
            name,
            settings: settings_of(QuantMethod::Stored, bits),
            block,
            bytes_per_weight: Some(f64::from(bits) / 8.0 + per_block),
            left_in_float: layers_named(["lm_head"]),
            ..StoredQuantization::default()
        }
    }
}

fn settings_of(method: QuantMethod, quant_bits: u8) -> Quantization {
    Quantization { quant_bits, quant_method: Some(method), ..Quantization::default() }
}

pub(super) fn stored_quantization(stored: &Value) -> Result<Option<StoredQuantization>, Message> {
    let method = stored["quant_method"].as_str().map(str::to_lowercase);
    let section = Section { method: method.as_deref().unwrap_or("?"), values: stored };
    let own = |name, settings| StoredQuantization { name, settings, ..Default::default() };
    Ok(Some(match method.as_deref() {
        _ if stored.is_null() => return Ok(None),
        None | Some("bitsandbytes") if stored["load_in_4bit"] == true => own("bnb", bnb(stored, 4)),
        None | Some("bitsandbytes") if stored["load_in_8bit"] == true => own("bnb", bnb(stored, 8)),
        Some(GGML_BLOCKS) if let Some(bits) = stored["bits"].as_u64() => {
            own("qat", settings_of(QuantMethod::Qat, bits as u8))
        }
        Some("gptq") => gptq(section)?,
        Some("awq") => awq(section)?,
        Some("fp8" | "fbgemm_fp8") => fp8(section)?,
        Some("compressed-tensors") => compressed_tensors(section)?,
        Some("mxfp4") => StoredQuantization {
            bytes_per_weight: Some(0.5 + 1.0 / 32.0),
            only: Some(layers_named(["experts"])),
            ..StoredQuantization::as_stored("MXFP4", 4, None)
        },
        _ => return Err(msg!("model-already-quantized", method = excerpt(section.method))),
    }))
}

/// A `quantization_config`, or an object in it.
#[derive(Clone, Copy)]
struct Section<'a> {
    method: &'a str,
    values: &'a Value,
}

impl<'a> Section<'a> {
    fn at(self, values: &'a Value) -> Section<'a> {
        Section { values, ..self }
    }

    fn refusal(self, name: &str) -> Message {
        let value = excerpt(&self.values[name].to_string());
        msg!("quant-stored-setting", method = self.method, name = name, value = value)
    }

    /// Refuses a setting unless it is absent or among `supported`. Case does not matter.
    fn require(self, name: &str, supported: Value) -> Result<(), Message> {
        let value = &self.values[name];
        let value = value.as_str().map_or_else(|| value.clone(), |text| text.to_lowercase().into());
        let is_supported =
            value.is_null() || supported.as_array().is_some_and(|all| all.contains(&value));
        if is_supported { Ok(()) } else { Err(self.refusal(name)) }
    }

    fn bits(self, name: &str, supported: &[u8]) -> Result<u8, Message> {
        supported
            .iter()
            .copied()
            .find(|&bits| self.values[name] == bits)
            .ok_or_else(|| self.refusal(name))
    }

    /// Reads `group_size` as a block of one row. It is absent or −1 where a whole row is one group.
    fn group(self) -> Result<Option<[i64; 2]>, Message> {
        match &self.values["group_size"] {
            size if size.is_null() || *size == -1 => Ok(None),
            size => Ok(Some([1, length(size).ok_or_else(|| self.refusal("group_size"))?])),
        }
    }

    fn block(self, name: &str) -> Result<Option<[i64; 2]>, Message> {
        let sizes = &self.values[name];
        match (length(&sizes[0]), length(&sizes[1]), sizes.get(2)) {
            _ if sizes.is_null() => Ok(None),
            (Some(height), Some(width), None) => Ok(Some([height, width])),
            _ => Err(self.refusal(name)),
        }
    }

    fn names(self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.values[name].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// Returns the layers that transformers' or vLLM's list leaves in float, and the head.
    fn not_converted(self) -> RegexSet {
        let listed = self.names("modules_to_not_convert").chain(self.names("ignored_layers"));
        layers_named(listed.chain(["lm_head"]))
    }
}

fn length(size: &Value) -> Option<i64> {
    size.as_i64().filter(|size| (1..1 << 31).contains(size))
}

/// Matches the paths of the layers that `names` cover. A name is a regular expression if it starts
/// with `re:` or has a `*`. Only the memory estimate reads the result, so an expression that does not
/// compile matches nothing.
fn layers_named(names: impl IntoIterator<Item = impl AsRef<str>>) -> RegexSet {
    let pattern = |name: &str| match name.strip_prefix("re:").or(name.contains('*').then_some(name))
    {
        Some(own) => Regex::new(own).is_ok().then(|| format!("^(?:{own})")),
        None => Some(format!(r"(?:^|\.){}(?:\.|$)", regex::escape(name))),
    };
    RegexSet::new(names.into_iter().filter_map(|name| pattern(name.as_ref()))).unwrap_or_default()
}

fn bnb(stored: &Value, bits: u8) -> Quantization {
    let is_nf4 = stored["bnb_4bit_quant_type"] == "nf4";
    Quantization {
        bnb_4bit_quant_type: if is_nf4 { QuantType::Nf4 } else { QuantType::Fp4 },
        bnb_4bit_use_double_quant: stored["bnb_4bit_use_double_quant"] == true,
        ..settings_of(QuantMethod::Bnb, bits)
    }
}

fn gptq(config: Section) -> Result<StoredQuantization, Message> {
    const WIDTHS: [u8; 4] = [2, 3, 4, 8];
    let bits = config.bits("bits", &WIDTHS)?;
    config.require("checkpoint_format", json!(["gptq", "gptq_v2"]))?;
    config.require("format", json!(["gptq", "gptq_v2"]))?;
    config.require("is_marlin_format", json!([false]))?;
    config.require("pack_dtype", json!(["int32"]))?;
    config.require("rotation", json!([]))?;
    config.require("adapter", json!([]))?;
    // Each rule of `dynamic` gives the layers that it matches other settings, or leaves them in float.
    let rules = Vec::from_iter(config.values["dynamic"].as_object().into_iter().flatten());
    rules.iter().try_for_each(|(_, own)| config.at(own).require("bits", json!(WIDTHS)))?;
    let skipped =
        rules.iter().filter_map(|(rule, _)| Some(format!("re:{}", rule.strip_prefix("-:")?)));
    let head = (config.values["lm_head"] != true).then(|| "lm_head".to_owned());
    let format = config.values["checkpoint_format"].as_str().or(config.values["format"].as_str());
    let is_v2 = format.is_some_and(|format| format.eq_ignore_ascii_case("gptq_v2"));
    let listed = config.values["modules_in_block_to_quantize"].as_array();
    let listed = listed.map(|steps| steps.iter().filter_map(Value::as_array).flatten());
    Ok(StoredQuantization {
        like_method: Some(QuantMethod::Gptq),
        word_layout: Some(if is_v2 { WordLayout::GptqV2 } else { WordLayout::Gptq }),
        only: listed.map(|names| layers_named(names.filter_map(Value::as_str))),
        left_in_float: layers_named(skipped.chain(head)),
        ..StoredQuantization::as_stored("GPTQ", bits, config.group()?)
    })
}

fn awq(config: Section) -> Result<StoredQuantization, Message> {
    config.require("bits", json!([4]))?;
    for name in ["version", "format", "checkpoint_format"] {
        config.require(name, json!(["gemm"]))?;
    }
    config.require("zero_point", json!([true]))?;
    if config.values["backend"] == "llm-awq" {
        return Err(config.refusal("backend"));
    }
    Ok(StoredQuantization {
        word_layout: Some(WordLayout::Awq),
        left_in_float: config.not_converted(),
        ..StoredQuantization::as_stored("AWQ", 4, config.group()?)
    })
}

fn fp8(config: Section) -> Result<StoredQuantization, Message> {
    config.require("fmt", json!(["e4m3"]))?;
    config.require("scale_fmt", json!(["float", "ue8m0"]))?;
    config.require("expert_dtype", json!(["fp8"]))?;
    // GPTQModel's FP8 has this setting, and may divide by its scales where all others multiply.
    config.require("weight_scale_semantics", json!([]))?;
    Ok(StoredQuantization {
        like_method: Some(QuantMethod::Fp8),
        quantizes_activations: true,
        left_in_float: config.not_converted(),
        ..StoredQuantization::as_stored("FP8", 8, config.block("weight_block_size")?)
    })
}

/// Describes a compressed-tensors checkpoint. One that mixes schemes counts as its widest.
fn compressed_tensors(config: Section) -> Result<StoredQuantization, Message> {
    config.require("transform_config", json!([{}]))?;
    config.at(&config.values["sparsity_config"]).require("format", json!(["dense"]))?;
    let all = config.values["config_groups"].as_object().into_iter().flatten();
    let all = Vec::from_iter(all.map(|(_, scheme)| config.at(scheme)));
    let of_weights = Vec::from_iter(all.iter().filter(|own| !own.values["weights"].is_null()));
    let described = of_weights.iter().map(|&&scheme| compressed_scheme(config, scheme));
    let described = described.collect::<Result<Vec<_>, _>>()?;
    let tallest_block = described.iter().filter_map(|own| own.block).max();
    let widest = described.into_iter().max_by_key(|own| own.settings.quant_bits);
    let widest = widest.ok_or_else(|| config.refusal("config_groups"))?;
    let targets = Vec::from_iter(of_weights.iter().flat_map(|scheme| scheme.names("targets")));
    let has_activations = |scheme: &Section| {
        ["input_activations", "output_activations"]
            .iter()
            .any(|name| !scheme.values[name].is_null())
    };
    let quantizes_activations =
        all.iter().any(has_activations) || !config.values["kv_cache_scheme"].is_null();
    let own_settings = match all[..] {
        [scheme] if !quantizes_activations => as_nibble_writes(config, scheme),
        _ => None,
    };
    Ok(StoredQuantization {
        settings: own_settings.unwrap_or(widest.settings.clone()),
        quantizes_activations,
        block: tallest_block,
        only: (!targets.contains(&"Linear")).then(|| layers_named(&targets)),
        left_in_float: layers_named(config.names("ignore")),
        ..widest
    })
}

fn compressed_scheme(config: Section, scheme: Section) -> Result<StoredQuantization, Message> {
    let with_format = if scheme.values["format"].is_null() { config } else { scheme };
    let weights = config.at(&scheme.values["weights"]);
    let is_float = weights.values["type"] == "float";
    let (bits, held_bits) = match with_format.values["format"].as_str() {
        Some("pack-quantized") if !is_float => {
            weights.bits("num_bits", &QuantMethod::Stored.bit_widths()).map(|bits| (bits, bits))?
        }
        Some("float-quantized" | "naive-quantized") if is_float => {
            (weights.bits("num_bits", &[8])?, 8)
        }
        // These formats spend a byte on each code, whatever its width.
        Some("int-quantized" | "naive-quantized") => (weights.bits("num_bits", &[4, 8])?, 8),
        _ => return Err(with_format.refusal("format")),
    };
    weights.require("type", json!(["int", "float"]))?;
    weights.require("strategy", json!(["tensor", "channel", "group", "block"]))?;
    weights.require("dynamic", json!([false]))?;
    if scheme.names("targets").any(|target| target == "Embedding") {
        return Err(scheme.refusal("targets"));
    }
    let block = weights.block("block_structure")?.or(weights.group()?);
    Ok(StoredQuantization {
        settings: settings_of(QuantMethod::Stored, bits),
        like_method: Some(if is_float { QuantMethod::Fp8 } else { QuantMethod::Gptq }),
        ..StoredQuantization::as_stored("compressed-tensors", held_bits, block)
    })
}

/// Returns the settings of the job that writes this scheme, if it is the one that Nibble writes:
/// packed integers in groups, with zero points.
fn as_nibble_writes(config: Section, scheme: Section) -> Option<Quantization> {
    let weights = &scheme.values["weights"];
    let is_known = config.values["format"] == "pack-quantized"
        && weights["symmetric"] == false
        && weights["actorder"].is_null();
    let quant_bits = weights["num_bits"].as_u64()?.try_into().ok()?;
    let has_width = |method: &QuantMethod| method.bit_widths().contains(&quant_bits);
    let method = [QuantMethod::Gptq, QuantMethod::Slb].into_iter().find(has_width)?;
    let group_size = [32, 64, 128].into_iter().find(|&size| weights["group_size"] == size)?;
    is_known.then(|| Quantization {
        quant_format: QuantFormat::CompressedTensors,
        quant_group_size: Some(group_size),
        ..settings_of(method, quant_bits)
    })
}
