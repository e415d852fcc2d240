//! Lists a text model's linear layers, which are what quantization and LoRA apply to.

use std::collections::BTreeSet;

use super::architecture::{Architecture, Module};
use super::config::TextConfig;
use super::layer_spec::ExpertMatrix;
use super::vision::Layer;
use crate::params::Tuning;

/// The weight of one linear layer, under the layer's whole path.
pub struct LinearWeight {
    pub path: String,
    pub inputs: i64,
    pub outputs: i64,
    /// Whether the checkpoint stores it as `[inputs, outputs]`.
    pub inputs_first: bool,
    pub has_bias: bool,
    pub expert: Option<ExpertMatrix>,
}

/// What PEFT must adapt in a model with routed experts.
pub struct PeftTargets {
    pub modules: BTreeSet<String>,
    pub parameters: BTreeSet<String>,
}

impl LinearWeight {
    pub fn is_adapted(&self, tuning: &Tuning) -> bool {
        match self.expert {
            Some(own) => own.stacks.is_adapted(own.stack(), own.layer(&self.path), tuning),
            None => tuning.adapts(&self.path),
        }
    }

    /// Returns the path of the module or the stack that holds the weight in transformers' model.
    pub fn peft_target(&self) -> String {
        match self.expert {
            Some(own) => {
                format!("{}.{}.{}", own.layer(&self.path), own.stacks.peft_path, own.stack().name())
            }
            None => self.path.clone(),
        }
    }
}

impl TextConfig {
    /// Lists every linear layer except the heads, with the vision encoder's last.
    pub fn linears(&self) -> Vec<LinearWeight> {
        let mut linears = Vec::new();
        for stack in self.architecture.stacks() {
            for (index, layer) in stack.layers.iter().enumerate() {
                linears.extend(layer.linears().into_iter().map(|linear| LinearWeight {
                    path: format!("{}{}.{index}.{}", self.root, stack.path, linear.name.path),
                    inputs: linear.inputs,
                    outputs: linear.outputs,
                    inputs_first: linear.inputs_first,
                    has_bias: linear.has_bias,
                    expert: linear.expert,
                }));
            }
        }
        let vision_layers = self.vision_encoder.iter().flat_map(|encoder| &encoder.layers);
        for layer in vision_layers.flat_map(Layer::flattened) {
            if let Layer::Linear(linear) = layer {
                linears.push(LinearWeight {
                    path: linear.path.clone(),
                    inputs: linear.inputs,
                    outputs: linear.outputs,
                    inputs_first: false,
                    has_bias: linear.has_bias,
                    expert: None,
                });
            }
        }
        linears
    }

    pub fn linear_paths(&self) -> Vec<String> {
        self.linears().into_iter().map(|linear| linear.path).collect()
    }

    /// Returns whether other tools read the model's routed experts only from float stacks.
    pub fn has_stacked_experts(&self) -> bool {
        let mut mixtures =
            self.architecture.input_stack().layers.iter().filter_map(|layer| layer.mixture());
        mixtures.any(|mixture| mixture.experts.stacks.is_stacked)
    }

    /// Lists the modules that multiply by a matrix and still always stay in float, as routers do.
    pub fn float_linears(&self) -> Vec<String> {
        let tensors = self.architecture.tensors().into_iter().filter(|own| own.shape.len() == 2);
        tensors
            .filter_map(|own| Some(format!("{}{}", self.root, own.name.strip_suffix(".weight")?)))
            .collect()
    }

    /// Returns the targets that make PEFT adapt exactly what `tuning` does, if the model has routed
    /// experts. A target keeps its parent's name, since PEFT takes a bare `gate_proj` to mean the
    /// experts at twice the rank. It keeps its whole path where the layers differ.
    pub fn peft_targets(&self, tuning: &Tuning) -> Option<PeftTargets> {
        let linears = self.linears();
        linears.iter().find_map(|linear| linear.expert)?;
        let ending = |path: &str| {
            path.rmatch_indices('.').nth(1).map_or(path, |(at, _)| &path[at + 1..]).to_owned()
        };
        let (adapted, others): (Vec<_>, Vec<_>) =
            linears.iter().partition(|own| own.is_adapted(tuning));
        let ambiguous = BTreeSet::from_iter(others.iter().map(|own| ending(&own.peft_target())));
        let targets = |of_experts: bool| {
            let wanted = adapted.iter().filter(|own| own.expert.is_some() == of_experts);
            let shortest = |path: String| {
                Some(ending(&path)).filter(|own| !ambiguous.contains(own)).unwrap_or(path)
            };
            wanted.map(|own| shortest(own.peft_target())).collect()
        };
        Some(PeftTargets { modules: targets(false), parameters: targets(true) })
    }

    /// Returns the features that per-layer embeddings give each token, in all layers together.
    pub fn layer_input_features(&self) -> i64 {
        match &self.architecture {
            Architecture::Decoder(decoder) => {
                decoder.layer_inputs.as_ref().map_or(0, |own| own.embedding.features)
            }
            Architecture::Encoder(_) | Architecture::EncoderDecoder(_) => 0,
        }
    }

    /// Counts the language model's parameters as transformers does, without buffers, and with a tied
    /// head once.
    pub fn parameter_count(&self) -> u64 {
        let size = |shape: &[i64]| shape.iter().product::<i64>() as u64;
        let of_module = |module: &Module| size(&module.shape) + module.bias as u64;
        let tensors = self.architecture.tensors().into_iter().filter(|own| !own.is_buffer);
        let head = if self.tied_head { 0 } else { size(&[self.vocab, self.hidden]) };
        let modules = self.architecture.modules();
        modules.iter().map(of_module).chain(tensors.map(|own| size(&own.shape))).sum::<u64>() + head
    }
}
