//! The text families: which tasks each suits, and where its linear layers are.

use super::TextConfig;
use crate::model::vision::Layer;
use crate::params::Task;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
    Gpt2,
    Bert,
    DistilBert,
    Roberta,
    T5,
}

pub const FAMILIES: &[(&str, Family)] = &[
    ("llama", Family::Llama),
    ("mistral", Family::Mistral),
    ("qwen2", Family::Qwen2),
    ("qwen3", Family::Qwen3),
    ("gpt2", Family::Gpt2),
    ("bert", Family::Bert),
    ("distilbert", Family::DistilBert),
    ("roberta", Family::Roberta),
    ("xlm-roberta", Family::Roberta),
    ("t5", Family::T5),
];

impl Family {
    pub fn is_encoder(self) -> bool {
        matches!(self, Family::Bert | Family::DistilBert | Family::Roberta)
    }

    pub fn is_decoder(self) -> bool {
        !self.is_encoder() && self != Family::T5
    }

    pub fn suits(self, task: Task) -> bool {
        match task {
            Task::Seq2seq => self == Family::T5,
            Task::TextClassification | Task::TextRegression => self != Family::T5,
            _ if task.is_causal() || task.is_chat() => self.is_decoder(),
            _ => self.is_encoder(),
        }
    }

    pub(super) fn root(self) -> &'static str {
        match self {
            Family::Gpt2 => "transformer.",
            Family::Bert => "bert.",
            Family::DistilBert => "distilbert.",
            Family::Roberta => "roberta.",
            Family::T5 => "",
            _ => "model.",
        }
    }

    /// Where its blocks are, below its root.
    pub fn blocks(self) -> &'static str {
        match self {
            Family::Gpt2 => "h",
            Family::Bert | Family::Roberta => "encoder.layer",
            Family::DistilBert => "transformer.layer",
            Family::T5 => "encoder.block",
            _ => "layers",
        }
    }
}

/// A layer's path, with its inputs and outputs.
pub type Linears = Vec<(String, [i64; 2])>;

impl TextConfig {
    /// The linear layers of the first block, named from there.
    pub fn block_linears(&self) -> Linears {
        self.linears_of_block(false)
    }

    fn linears_of_block(&self, is_t5_decoder: bool) -> Linears {
        let &TextConfig { hidden, intermediate, .. } = self;
        let [queries, keys] = [self.heads, self.kv_heads].map(|heads| heads * self.head_dim);
        let (up, down) = ([hidden, intermediate], [intermediate, hidden]);
        let named = |place: &str, names: &str, shapes: &[[i64; 2]]| {
            Vec::from_iter(
                names.split(' ').map(|name| format!("{place}{name}")).zip(shapes.iter().copied()),
            )
        };
        let attention = |place: &str, names| {
            named(
                place,
                names,
                &[[hidden, queries], [hidden, keys], [hidden, keys], [queries, hidden]],
            )
        };
        let parts = match self.family {
            Family::Gpt2 => vec![
                named("attn.", "c_attn c_proj", &[[hidden, 3 * hidden], [hidden, hidden]]),
                named("mlp.", "c_fc c_proj", &[up, down]),
            ],
            Family::Bert | Family::Roberta => {
                vec![
                    attention("attention.", "self.query self.key self.value output.dense"),
                    named("", "intermediate.dense output.dense", &[up, down]),
                ]
            }
            Family::DistilBert => {
                vec![
                    attention("attention.", "q_lin k_lin v_lin out_lin"),
                    named("ffn.", "lin1 lin2", &[up, down]),
                ]
            }
            Family::T5 => {
                let across = if is_t5_decoder {
                    attention("layer.1.EncDecAttention.", "q k v o")
                } else {
                    Vec::new()
                };
                let mlp = format!("layer.{}.DenseReluDense.", 1 + u8::from(is_t5_decoder));
                let is_gated = self.t5.is_some_and(|t5| t5.is_gated);
                let mlp = if is_gated {
                    named(&mlp, "wi_0 wi_1 wo", &[up, up, down])
                } else {
                    named(&mlp, "wi wo", &[up, down])
                };
                vec![attention("layer.0.SelfAttention.", "q k v o"), across, mlp]
            }
            _ => vec![
                attention("self_attn.", "q_proj k_proj v_proj o_proj"),
                named("mlp.", "gate_proj up_proj down_proj", &[up, up, down]),
            ],
        };
        parts.concat()
    }

    /// Every linear layer but the heads.
    pub fn linears(&self) -> Linears {
        let stack = |blocks: String, count: usize, linears: Linears| {
            (0..count).flat_map(move |block| {
                Vec::from_iter(
                    linears
                        .iter()
                        .map(|(name, shape)| (format!("{blocks}.{block}.{name}"), *shape)),
                )
            })
        };
        let first = stack(
            format!("{}{}", self.root, self.family.blocks()),
            self.windows.len(),
            self.block_linears(),
        );
        let decoder_layers = self.t5.map_or(0, |t5| t5.decoder_layers as usize);
        let tower = self
            .vision_encoder
            .iter()
            .flat_map(|vision_encoder| &vision_encoder.layers)
            .flat_map(Layer::flattened)
            .filter_map(|layer| match layer {
                Layer::Linear(linear) => {
                    Some((linear.path.clone(), [linear.inputs, linear.outputs]))
                }
                _ => None,
            });
        first
            .chain(stack("decoder.block".into(), decoder_layers, self.linears_of_block(true)))
            .chain(tower)
            .collect()
    }

    pub fn linear_paths(&self) -> Vec<String> {
        self.linears().into_iter().map(|(path, _)| path).collect()
    }
}
