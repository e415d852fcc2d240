//! Decides which grid each tensor of a decoder gets in a low-bit file, and how large that file is.

use std::collections::HashMap;

use super::{GgmlType, Grid};
use crate::model::TextConfig;
use crate::model::architecture::{Architecture, OtherTensor};
use crate::model::layer_spec::TokenMixer;
use crate::msg;
use crate::params::{GgufType, Params, QuantFormat};
use crate::util::i18n::Message;

/// The group sizes that vLLM's kernels serve, largest first.
const GROUP_SIZES: [u32; 3] = [128, 64, 32];
/// A token of the vocabulary takes about this much of a GGUF file, with its type and its merge.
const GGUF_BYTES_PER_TOKEN: u64 = 36;
/// A token takes about this much of `tokenizer.json`.
const TOKENIZER_BYTES_PER_TOKEN: u64 = 43;

/// The kind of low-bit file that a model is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Gguf(GgufType),
    /// Without a group size, the largest that divides every row is taken.
    CompressedTensors {
        bits: u8,
        group_size: Option<u32>,
    },
}

/// One weight of the model.
struct PlannedTensor {
    /// The module's path in transformers, such as `model.layers.0.mlp.up_proj`.
    path: String,
    /// A matrix's shape is `[out, in]`.
    shape: Vec<i64>,
    /// A tensor without a grid stays in float.
    grid: Option<Grid>,
    /// The bytes that the file gives each of the tensor's floats, or each of its scales.
    float_bytes: usize,
    /// Whether it is a block's matrix whose rows do not suit the grid that the target names.
    is_fallback: bool,
}

/// The grid of every weight of one model.
pub struct Layout {
    target: Target,
    tensors: Vec<PlannedTensor>,
    /// This maps each tensor's path to its index.
    indices: HashMap<String, usize>,
    vocab: u64,
}

impl Target {
    /// Returns the bits of most of the file's codes.
    pub fn bits(self) -> u8 {
        match self {
            Target::Gguf(file_type) => file_type.bits_and_number().map_or(0, |(bits, _)| bits),
            Target::CompressedTensors { bits, .. } => bits,
        }
    }

    /// Returns the target of a job that calibrates, and `None` for any other job.
    pub fn of_job(params: &Params) -> Option<Target> {
        let settings = &params.quantization;
        Some(match params.calibrated_format()? {
            QuantFormat::Gguf => Target::Gguf(params.gguf_type()?),
            QuantFormat::CompressedTensors => Target::CompressedTensors {
                bits: settings.quant_bits,
                group_size: settings.quant_group_size,
            },
        })
    }
}

/// Returns the type that a GGUF file of `file_type` gives the tensor with this GGUF name, in the
/// block `layer` of `layers`. No block's matrix gets more bits than `llama-quantize` would give it.
fn ggml_type(file_type: GgufType, name: &str, layer: usize, layers: usize) -> Option<GgmlType> {
    use GgmlType::*;
    // An expert's matrix is typed as a dense MLP's is, and linear attention's output as attention's.
    let name = if name == "ssm_out" { "attn_output" } else { name };
    let name = name.trim_end_matches("_exps").trim_end_matches("_shexp");
    // The projections that write to the residual stream, and the values, lose the most.
    let is_sensitive = ["attn_v", "attn_output", "ffn_down"].contains(&name);
    let is_in_favoured_layer =
        layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
    let is_favoured = ["attn_v", "ffn_down"].contains(&name) && is_in_favoured_layer;
    Some(match (file_type, name) {
        (GgufType::F16 | GgufType::Trained, _) => return None,
        (GgufType::Q8_0, _) | (GgufType::Q4_0, "output" | "token_embd") => Q8_0,
        (_, "output") | (GgufType::Q6K, _) => Q6K,
        (GgufType::Q4_0, _) => Q4_0,
        (GgufType::Iq4Nl, _) => Iq4Nl,
        // An embedding is neither calibrated nor trained, so one bit would leave nothing of it.
        (GgufType::Q1_0, "token_embd") => Q2K,
        (GgufType::Q1_0, _) => Q1_0,
        (GgufType::Q2K, _) => {
            if is_sensitive {
                Q3K
            } else {
                Q2K
            }
        }
        (GgufType::Q3KM, _) => {
            if is_sensitive || name == "attn_qkv" {
                Q4K
            } else {
                Q3K
            }
        }
        (GgufType::Q4KS, _) => Q4K,
        (GgufType::Q4KM, "attn_qkv") => Q5K,
        (GgufType::Q4KM, _) => {
            if is_favoured {
                Q6K
            } else {
                Q4K
            }
        }
        (GgufType::Q5KM, _) => {
            if is_favoured || name == "attn_qkv" {
                Q6K
            } else {
                Q5K
            }
        }
    })
}

impl Layout {
    /// Plans the file of a job that calibrates, and returns `None` for any other job.
    pub fn of_job(params: &Params, config: &TextConfig) -> Option<Result<Layout, Message>> {
        // The result of `gptq` is its adapter, which is of use even where no other tool loads its base.
        let plan = if params.leaves_adapter() { Layout::plan } else { Layout::new };
        let layout =
            plan(Target::of_job(params)?, config, |path: &str| params.quantization.skips(path));
        Some(layout.and_then(|layout| {
            let quantizes = config.linear_paths().iter().any(|path| layout.grid(path).is_some());
            if quantizes { Ok(layout) } else { Err(msg!("nothing-to-calibrate")) }
        }))
    }

    /// Plans the file of a decoder. The linear layers for which `skips` is true stay in float.
    pub fn new(
        target: Target,
        config: &TextConfig,
        skips: impl Fn(&str) -> bool,
    ) -> Result<Layout, Message> {
        if matches!(target, Target::CompressedTensors { .. }) && config.has_stacked_experts() {
            return Err(msg!("compressed-tensors-needs-separate-experts"));
        }
        Layout::plan(target, config, skips)
    }

    fn plan(
        target: Target,
        config: &TextConfig,
        skips: impl Fn(&str) -> bool,
    ) -> Result<Layout, Message> {
        if let (Target::Gguf(_), Architecture::Decoder(decoder)) = (target, &config.architecture)
            && let Some(name) = decoder.unsupported_in_gguf()
        {
            return Err(msg!("gguf-setting-unsupported", name = name));
        }
        let linears = config.linears();
        let head = (!config.tied_head).then(|| {
            ("lm_head".to_owned(), Some("output".to_owned()), vec![config.vocab, config.hidden])
        });
        let modules = config.architecture.modules().into_iter();
        let modules = modules
            .map(|module| (format!("{}{}", config.root, module.path), module.gguf, module.shape));
        let quantized = Vec::from_iter(linears.iter().filter(|linear| !skips(&linear.path)));
        let integer_grid = match target {
            Target::Gguf(_) => None,
            Target::CompressedTensors { .. } if linears.iter().any(|own| own.inputs_first) => {
                return Err(msg!("compressed-tensors-needs-linear"));
            }
            Target::CompressedTensors { bits, group_size } => {
                let widths = Vec::from_iter(quantized.iter().map(|linear| linear.inputs));
                let group = group_for(&widths, group_size)? as usize;
                // transformers reads no zero points for routed experts. One bit cannot do without them.
                let is_symmetric = bits > 1 && linears.iter().any(|own| own.expert.is_some());
                Some(if is_symmetric {
                    Grid::SymmetricInteger { bits, group }
                } else {
                    Grid::Integer { bits, group }
                })
            }
        };
        let stack = config.architecture.input_stack();
        let layers = stack.num_layers();
        let by_path: HashMap<&str, _> = linears.iter().map(|own| (&*own.path, own)).collect();
        // llama.cpp wants linear attention's value heads in another order, if several share a key
        // head. The columns of its output then move a head at a time, so no block may span two heads.
        let moved_columns = stack.layers.iter().find_map(|layer| match &layer.mixer {
            TokenMixer::DeltaRule(own) => {
                (own.value_heads > own.key_heads).then_some(own.value_dim)
            }
            TokenMixer::Attention(_) | TokenMixer::LatentAttention(_) => None,
        });
        let plan = |(path, gguf, shape): (String, Option<String>, Vec<i64>)| {
            let linear = by_path.get(&*path);
            let shape = linear.map_or(shape, |linear| vec![linear.outputs, linear.inputs]);
            let is_quantized = linear.is_some() && !skips(&path);
            let (grid, is_fallback) = match target {
                Target::CompressedTensors { .. } => (integer_grid.filter(|_| is_quantized), false),
                Target::Gguf(file_type) => {
                    let wanted = match Vec::from_iter(gguf.as_deref().unwrap_or("").split('.'))[..]
                    {
                        ["blk", layer, name] if is_quantized => {
                            ggml_type(file_type, name, layer.parse().unwrap_or(0), layers)
                        }
                        ["token_embd"] if !config.tied_head => {
                            ggml_type(file_type, "token_embd", 0, layers)
                        }
                        ["per_layer_token_embd"] => ggml_type(file_type, "token_embd", 0, layers),
                        ["token_embd" | "output"] => ggml_type(file_type, "output", 0, layers),
                        _ => None,
                    };
                    let run = moved_columns
                        .filter(|_| gguf.as_ref().is_some_and(|own| own.ends_with(".ssm_out")));
                    let fitting = wanted.into_iter().flat_map(|own| [own, own.fallback()]);
                    let fitting = fitting
                        .into_iter()
                        .find(|own| run.unwrap_or(shape[1]) % own.spec().block as i64 == 0);
                    (fitting.map(Grid::Ggml), is_quantized && fitting != wanted && run.is_none())
                }
            };
            let is_f32_in_gguf = shape.len() == 1 || gguf.as_deref() == Some("position_embd");
            let float_bytes = match target {
                Target::Gguf(_) => {
                    if is_f32_in_gguf {
                        4
                    } else {
                        2
                    }
                }
                Target::CompressedTensors { .. } => config.stored_bytes as usize,
            };
            PlannedTensor { path, shape, grid, float_bytes, is_fallback }
        };
        let other = |OtherTensor { name, shape, .. }| PlannedTensor {
            path: name,
            shape,
            grid: None,
            float_bytes: if integer_grid.is_some() { config.stored_bytes as usize } else { 4 },
            is_fallback: false,
        };
        let others = config.architecture.tensors().into_iter().map(other);
        let tensors = Vec::from_iter(modules.chain(head).map(plan).chain(others));
        let indices = tensors.iter().map(|tensor| tensor.path.clone()).zip(0..).collect();
        Ok(Layout { target, tensors, indices, vocab: config.vocab as u64 })
    }

    /// Returns the grid of the module at `path`, or `None` if it stays in float.
    pub fn grid(&self, path: &str) -> Option<Grid> {
        self.tensors[*self.indices.get(path)?].grid
    }

    /// Returns the number of weights that lie on a grid in the layers at `paths`.
    pub fn weights_on_grids(&self, paths: &[String]) -> u64 {
        let named = paths.iter().filter_map(|path| Some(&self.tensors[*self.indices.get(path)?]));
        let counted = named.filter(|own| own.grid.is_some());
        counted.map(|tensor| tensor.shape.iter().product::<i64>() as u64).sum()
    }

    /// Returns the number of blocks, each of which has a scale.
    pub fn blocks(&self) -> u64 {
        let blocks = |tensor: &PlannedTensor| {
            Some(tensor.shape.iter().product::<i64>() as u64 / tensor.grid?.spec().block as u64)
        };
        self.tensors.iter().filter_map(blocks).sum()
    }

    /// Warns if some matrices cannot have the type that the target names.
    pub fn fallback_warning(&self) -> Option<Message> {
        let fallbacks = Vec::from_iter(self.tensors.iter().filter(|tensor| tensor.is_fallback));
        let width = fallbacks.first()?.shape[1] as u64;
        let size = crate::util::i18n::bytes(self.file_bytes());
        Some(msg!("gguf-type-fallback", count = fallbacks.len(), width = width, size = size))
    }

    /// Returns the size of the exported model. The weights are counted, and the tokenizer is
    /// estimated.
    pub fn file_bytes(&self) -> u64 {
        let bytes_per_token = match self.target {
            Target::Gguf(_) => GGUF_BYTES_PER_TOKEN,
            Target::CompressedTensors { .. } => TOKENIZER_BYTES_PER_TOKEN,
        };
        let bytes = |&PlannedTensor { ref shape, grid, float_bytes, .. }: &PlannedTensor| {
            let count = shape.iter().product::<i64>() as usize;
            // A grid's own count takes each scale to have two bytes.
            let on_grid =
                |grid: Grid| grid.bytes(count) + (float_bytes - 2) * (count / grid.spec().block);
            grid.map_or(float_bytes * count, on_grid) as u64
        };
        self.tensors.iter().map(bytes).sum::<u64>() + bytes_per_token * self.vocab
    }
}

/// Returns the group size for rows of these widths, which is `asked` if there is one.
fn group_for(widths: &[i64], asked: Option<u32>) -> Result<u32, Message> {
    let misfit = |size: u32| widths.iter().find(|&&width| width % i64::from(size) != 0);
    let largest = GROUP_SIZES.into_iter().find(|&size| misfit(size).is_none());
    let size = asked.or(largest).unwrap_or(GROUP_SIZES[2]);
    match (misfit(size), largest) {
        (None, _) => Ok(size),
        (Some(&width), Some(largest)) => {
            Err(msg!("group-size-misfit", size = size, width = width as u64, largest = largest))
        }
        (Some(&width), None) => Err(msg!("group-size-none-fits", width = width as u64)),
    }
}
