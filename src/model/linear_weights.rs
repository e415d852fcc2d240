//! Lists a text model's linear layers, which are what quantization and LoRA apply to.

use super::config::TextConfig;
use super::vision::Layer;

/// The weight of one linear layer, under the layer's whole path.
pub struct LinearWeight {
    pub path: String,
    pub inputs: i64,
    pub outputs: i64,
    /// Whether the checkpoint stores it as `[inputs, outputs]`.
    pub inputs_first: bool,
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
                });
            }
        }
        linears
    }

    pub fn linear_paths(&self) -> Vec<String> {
        self.linears().into_iter().map(|linear| linear.path).collect()
    }
}
