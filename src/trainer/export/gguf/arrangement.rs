//! Says how llama.cpp's tensors differ from transformers', and converts both ways.

use nibble::model::architecture::DecoderSpec;
use nibble::model::layer_spec::{DeltaRuleSpec, TokenMixer};
use tch::{Kind, Tensor};

use super::metadata::heads;
use crate::runtime::tensor_io::to_bytes;

/// A change to every value of a tensor.
#[derive(Clone, Copy, Default)]
pub enum Values {
    #[default]
    Same,
    /// The file has a norm's whole gain, where the checkpoint stores that less one.
    PlusOne,
    /// The file has minus the rate, where the checkpoint stores its logarithm.
    NegatedExp,
}

#[derive(Default)]
pub struct Arrangement {
    /// This gives the model's row at each place of the file.
    rows: Option<Vec<usize>>,
    /// Each row is cut into as many equal runs, and this gives the model's run at each place.
    runs: Option<Vec<usize>>,
    pub values: Values,
    /// Whether the tensor's alternating values become two tensors in the file.
    is_split: bool,
}

/// The name that the interleaved biases of a stack of experts have in a family's description, and those
/// of their two parts in the file.
const GATE_UP_BIAS: (&str, [&str; 2]) =
    ("ffn_gate_up_exps.bias", ["ffn_gate_exps.bias", "ffn_up_exps.bias"]);

/// Orders the rows of each head so that features `i` and `i + head_dim / 2`, which transformers
/// rotates together, become neighbours.
fn interleaved_halves(rows: usize, head_dim: usize) -> Vec<usize> {
    let source = |at: usize| at - at % head_dim + at % head_dim / 2 + at % 2 * head_dim / 2;
    (0..rows).map(source).collect()
}

/// Orders the `rows` of a tensor that ends with `width` rows for each value head. transformers keeps
/// the value heads of one key head together, and llama.cpp takes the key heads in turn.
fn tiled_heads(spec: &DeltaRuleSpec, rows: usize, width: usize) -> Vec<usize> {
    let (keys, values) = (spec.key_heads as usize, spec.value_heads as usize);
    let first = rows - values * width;
    let heads = (0..values).map(|at| at % keys * (values / keys) + at / keys);
    (0..first)
        .chain(heads.flat_map(|head| first + head * width..first + (head + 1) * width))
        .collect()
}

fn inverse(order: &[usize]) -> Vec<usize> {
    let mut places = Vec::from_iter(0..order.len());
    places.sort_by_key(|&place| order[place]);
    places
}

fn take(tensor: &Tensor, axis: i64, order: &[usize]) -> Tensor {
    let indices = Tensor::from_slice(&Vec::from_iter(order.iter().map(|&at| at as i64)));
    tensor.index_select(axis, &indices.to(tensor.device()))
}

impl Arrangement {
    /// Returns the arrangement of the tensor that has this name in GGUF, and this many rows.
    pub fn of(decoder: &DecoderSpec, name: &str, rows: usize) -> Arrangement {
        let in_block = name.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
        let in_block = in_block.and_then(|(index, own)| Some((index.parse::<usize>().ok()?, own)));
        let Some((layer, own)) = in_block.map(|(index, own)| (&decoder.stack.layers[index], own))
        else {
            return Arrangement::default();
        };
        let module = own.split('.').next().unwrap_or(own);
        let mut arrangement =
            Arrangement { is_split: own == GATE_UP_BIAS.0, ..Arrangement::default() };
        if let Some([_, _, head_dim, _]) = heads(layer).filter(|_| decoder.gguf.interleaves_rope)
            && ["attn_q", "attn_k"].contains(&module)
        {
            arrangement.rows = Some(interleaved_halves(rows, head_dim as usize));
        }
        if let TokenMixer::DeltaRule(spec) = &layer.mixer {
            let tiled = |rows, width| {
                (spec.value_heads > spec.key_heads).then(|| tiled_heads(spec, rows, width))
            };
            match module {
                "attn_qkv" | "attn_gate" | "ssm_conv1d" => {
                    arrangement.rows = tiled(rows, spec.value_dim as usize)
                }
                "ssm_alpha" | "ssm_beta" | "ssm_a" | "ssm_dt" => arrangement.rows = tiled(rows, 1),
                "ssm_out" => arrangement.runs = tiled(spec.value_heads as usize, 1),
                _ => {}
            }
            if module == "ssm_a" {
                arrangement.values = Values::NegatedExp;
            }
        }
        arrangement
    }

    /// Returns the names of the file's tensors, which share the arranged values equally.
    pub fn names(&self, name: &str) -> Vec<String> {
        match self.is_split {
            true => GATE_UP_BIAS.1.map(|part| name.replace(GATE_UP_BIAS.0, part)).into(),
            false => vec![name.to_owned()],
        }
    }

    fn reorder(&self, mut tensor: Tensor, order: fn(&[usize]) -> Vec<usize>) -> Tensor {
        if let Some(rows) = &self.rows {
            tensor = take(&tensor, 0, &order(rows));
        }
        if let Some(runs) = &self.runs {
            tensor =
                take(&tensor.unflatten(1, [runs.len() as i64, -1]), 1, &order(runs)).flatten(1, 2);
        }
        tensor
    }

    /// Returns the values of the model's float tensor as the file has them.
    pub fn apply(&self, tensor: Tensor) -> Tensor {
        let tensor = self.reorder(tensor, <[usize]>::to_vec);
        let tensor = if self.is_split { tensor.reshape([-1, 2]).tr() } else { tensor };
        match self.values {
            Values::Same => tensor,
            Values::PlusOne => tensor.to_kind(Kind::Float) + 1.0,
            Values::NegatedExp => -tensor.to_kind(Kind::Float).exp(),
        }
    }

    /// Undoes [`Self::apply`], on values that are given in the shape of the model's tensor.
    pub fn undo(&self, tensor: Tensor) -> Tensor {
        let tensor = match self.values {
            Values::Same => tensor,
            Values::PlusOne => tensor - 1.0,
            Values::NegatedExp => (-tensor).log(),
        };
        let tensor =
            if self.is_split { tensor.view([2, -1]).tr().reshape_as(&tensor) } else { tensor };
        self.reorder(tensor, inverse)
    }

    /// Reorders the bytes of a matrix of blocks for the file, or back from it. No block spans two runs.
    pub fn reorder_blocks(&self, bytes: Vec<u8>, rows: i64, is_back: bool) -> Vec<u8> {
        if self.rows.is_none() && self.runs.is_none() {
            return bytes;
        }
        let order = if is_back { inverse } else { <[usize]>::to_vec };
        to_bytes(&self.reorder(Tensor::from_slice(&bytes).view([rows, -1]), order))
    }
}
