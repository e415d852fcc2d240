//! Exports an image classifier or regressor to ONNX, with its preprocessing in the graph.
//!
//! The graph takes `uint8` images of any size, `[batch, height, width, 3]`, and gives the label or
//! the value. SLB weights stay packed in the file, and the runtime unpacks them once as it loads.

mod graph;
mod proto;

use nibble::model::vision::{Filter, Layer, Preprocessing, Window};
use nibble::params::Objective;
use nibble::protocol::FORMAT_VERSION;
use prost::Message;
use tch::Tensor;

use crate::layers::{BatchNorm, Pass, Weight};
use crate::models::ImageModel;
use crate::quant::{ActivationQuantizer, Levels};
use graph::Value;
use proto::{Attribute, Entry, Graph, float, int, ints, string, value_info};

/// Opset 20 is the first with `Gelu`, and IR version 9 was current when it came out.
const OPSET: i64 = 20;
const IR_VERSION: i64 = 9;

/// Returns the bytes of the `.onnx` file.
pub fn encode(model: &ImageModel) -> Vec<u8> {
    let labels = model.classifier.labels();
    let mut writer = Writer { model, graph: Graph::default() };
    let images = preprocess(&mut writer.graph, &model.preprocessing);
    let features = writer.layers(&model.body.network.layers, images);
    let logits = writer.linear(&model.body.network.head.path, &features);

    let mut graph = writer.graph;
    graph.name = model.classifier.architecture().to_owned();
    graph.input = vec![value_info("image", proto::UINT8, &["batch", "height", "width", "3"])];
    let by_class = |name| value_info(name, proto::FLOAT, &["batch", &labels.len().to_string()]);
    if model.classifier.task().spec().objective == Objective::Regression {
        graph.named_op("value", "Identity", &[&logits], []);
        graph.output = vec![by_class("value")];
    } else {
        graph.named_op("logits", "Identity", &[&logits], []);
        graph.named_op("probabilities", "Softmax", &[&logits], []);
        let best = graph.op("ArgMax", &[&logits], [int("axis", 1), int("keepdims", 0)]);
        let names = graph.strings(labels.clone());
        graph.named_op("label", "Gather", &[&names, &best], []);
        graph.output = vec![
            by_class("logits"),
            by_class("probabilities"),
            value_info("label", proto::STRING, &["batch"]),
        ];
    }
    let metadata = [
        ("labels", serde_json::Value::from(labels).to_string()),
        ("format_version", FORMAT_VERSION.to_string()),
    ];
    let file = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "nibble".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph,
        opset_import: proto::OperatorSet { version: OPSET },
        metadata_props: metadata.map(|(key, value)| Entry { key: key.into(), value }).into(),
    };
    file.encode_to_vec()
}

/// Adds the evaluation transform: resize, centre crop, rounding to bytes and normalization. Its
/// result is `[batch, 3, size, size]` in float32.
fn preprocess(graph: &mut Graph, preprocessing: &Preprocessing) -> Value {
    let Preprocessing { size, shorter_side, filter, .. } = *preprocessing;
    let floats = graph.op("Cast", &["image"], [int("to", proto::FLOAT.into())]);
    let channels_first = graph.transpose(&floats, &[0, 3, 1, 2]);
    let target_size = match shorter_side {
        // The longer side is rounded down as in training. ONNX's own rule for keeping the aspect
        // ratio would round to the nearest.
        Some(wanted) => {
            let given = graph.op("Shape", &[&channels_first], [int("start", 2)]);
            let shorter = graph.op("ReduceMin", &[&given], []);
            let enlarged =
                graph.op_with_constants("Mul", &given, &[&Tensor::from(i64::from(wanted))], []);
            graph.op("Div", &[&enlarged, &shorter], [])
        }
        None => graph.constant(&Tensor::from_slice(&[i64::from(size); 2])),
    };
    let attributes = [
        ints("axes", &[2, 3]),
        string("mode", if filter == Filter::Bilinear { "linear" } else { "cubic" }),
        // These three attributes make the filter match Pillow's.
        int("antialias", 1),
        int("exclude_outside", 1),
        float("cubic_coeff_a", -0.5),
    ];
    let resized = graph.op("Resize", &[&channels_first, "", "", &target_size], attributes);
    let cropped = graph.op_with_constants(
        "CenterCropPad",
        &resized,
        &[&Tensor::from_slice(&[i64::from(size); 2])],
        [ints("axes", &[2, 3])],
    );
    let rounded = graph.op("Round", &[&cropped], []);
    let bytes = graph.clip(&rounded, 0.0, 255.0);
    let [scale, shift] =
        preprocessing.scale_and_shift().map(|values| Tensor::from_slice(&values).view([3, 1, 1]));
    let scaled = graph.op_with_constants("Mul", &bytes, &[&scale], []);
    graph.op_with_constants("Add", &scaled, &[&shift], [])
}

fn window_attributes(Window { size, stride, padding }: Window) -> [Attribute; 3] {
    [ints("kernel_shape", &[size; 2]), ints("strides", &[stride; 2]), ints("pads", &[padding; 4])]
}

struct Writer<'a> {
    model: &'a ImageModel,
    graph: Graph,
}

impl Writer<'_> {
    fn layers(&mut self, layers: &[Layer], input: Value) -> Value {
        layers.iter().fold(input, |input, layer| self.layer(layer, &input))
    }

    fn layer(&mut self, layer: &Layer, input: &str) -> Value {
        let parts = &self.model.body.modules;
        let graph = &mut self.graph;
        match layer {
            Layer::Conv(conv) => self
                .with_fake_quant(&conv.path, input, |writer, input| writer.conv(&conv.path, input)),
            Layer::Linear(linear) => self.with_fake_quant(&linear.path, input, |writer, input| {
                writer.linear(&linear.path, input)
            }),
            Layer::BatchNorm { path, .. } => {
                let BatchNorm { weight, bias, mean, variance } = &parts.batch_norms[path];
                graph.op_with_constants(
                    "BatchNormalization",
                    input,
                    &[weight, bias, mean, variance],
                    [float("epsilon", BatchNorm::EPS)],
                )
            }
            Layer::LayerNorm { path, eps, .. } => {
                let norm = &parts.layer_norms[path];
                let constants: Vec<&Tensor> =
                    [&norm.weight].into_iter().chain(&norm.bias).collect();
                graph.op_with_constants(
                    "LayerNormalization",
                    input,
                    &constants,
                    [float("epsilon", *eps)],
                )
            }
            Layer::Relu => graph.op("Relu", &[input], []),
            Layer::Gelu => graph.op("Gelu", &[input], []),
            Layer::MaxPool(window) => graph.op("MaxPool", &[input], window_attributes(*window)),
            Layer::AveragePool => {
                let pooled = graph.op("GlobalAveragePool", &[input], []);
                graph.op("Flatten", &[&pooled], [])
            }
            Layer::Flatten => graph.op("Flatten", &[input], []),
            Layer::Residual { body, shortcut } => {
                let [body, shortcut] =
                    [body, shortcut].map(|layers| self.layers(layers, input.to_owned()));
                self.graph.op("Add", &[&body, &shortcut], [])
            }
            Layer::Tokens { path, count, .. } => {
                let [class_token, positions] = &parts.tokens[path];
                let flat = graph.reshape(input, &[0, 0, -1]);
                let tokens = graph.transpose(&flat, &[0, 2, 1]);
                // A token of zeros goes in front, and the sum below turns it into the class token.
                let padded = graph.op_with_constants(
                    "Pad",
                    &tokens,
                    &[&Tensor::from_slice(&[0_i64, 1, 0, 0, 0, 0])],
                    [],
                );
                graph.op_with_constants(
                    "Add",
                    &padded,
                    &[&(class_token.constant_pad_nd([0, 0, 0, count - 1]) + positions)],
                    [],
                )
            }
            Layer::Attention { projections, heads, head_size } => {
                self.attention(projections, [*heads, *head_size], input)
            }
            Layer::GeluTanh
            | Layer::Patches { .. }
            | Layer::PixelShuffle(_)
            | Layer::RmsNorm { .. }
            | Layer::Swiglu(_)
            | Layer::QwenVit(_)
            | Layer::Detector(_) => {
                unreachable!("their tasks have no such export")
            }
            Layer::FirstToken => {
                graph.op_with_constants("Gather", input, &[&Tensor::from(0_i64)], [int("axis", 1)])
            }
        }
    }

    /// Adds multi-head self-attention, `softmax(Q Kᵀ / √head_size) V`, without the output
    /// projection. The result is `[batch, tokens, heads * head_size]`.
    fn attention(
        &mut self,
        projections: &[Layer; 3],
        [heads, head_size]: [i64; 2],
        input: &str,
    ) -> Value {
        let [queries, keys, values] = [(0, [0, 2, 1, 3]), (1, [0, 2, 3, 1]), (2, [0, 2, 1, 3])]
            .map(|(index, order)| {
                let projected = self.layer(&projections[index], input);
                let by_head = self.graph.reshape(&projected, &[0, 0, heads, head_size]);
                self.graph.transpose(&by_head, &order)
            });
        let graph = &mut self.graph;
        let products = graph.op("MatMul", &[&queries, &keys], []);
        let scores = graph.op_with_scalar("Div", &products, (head_size as f32).sqrt());
        let probabilities = graph.op("Softmax", &[&scores], []);
        let attended = graph.op("MatMul", &[&probabilities, &values], []);
        let by_token = graph.transpose(&attended, &[0, 2, 1, 3]);
        graph.reshape(&by_token, &[0, 0, heads * head_size])
    }

    fn conv(&mut self, path: &str, input: &str) -> Value {
        let conv = &self.model.body.modules.convs[path];
        let mut inputs = vec![input.to_owned(), self.weight(&conv.weight)];
        inputs.extend(conv.bias.iter().map(|bias| self.graph.constant(bias)));
        self.graph.op(
            "Conv",
            &Vec::from_iter(inputs.iter().map(Value::as_str)),
            window_attributes(conv.window),
        )
    }

    fn linear(&mut self, path: &str, input: &str) -> Value {
        let linear = &self.model.body.modules.linears[path];
        let weight = match &linear.lora {
            Some(lora) => self.graph.constant(&lora.merged()),
            None => self.weight(&linear.weight),
        };
        let transposed = self.graph.transpose(&weight, &[1, 0]);
        let product = self.graph.op("MatMul", &[input, &transposed], []);
        linear.bias.iter().fold(product, |product, bias| {
            self.graph.op_with_constants("Add", &product, &[bias], [])
        })
    }

    fn weight(&mut self, weight: &Weight) -> Value {
        match weight.levels() {
            Some(levels) => self.dequantize(&levels),
            None => self.graph.constant(&weight.values(Pass::Eval)),
        }
    }

    /// Stores an SLB weight packed, and adds the nodes that compute `(code * spacing - 1) * scale`.
    ///
    /// With `n` packed bytes, code `i` is in byte `i % n`, shifted left by `bits * (i / n)`. So
    /// shifting all bytes by each amount gives `[8 / bits, n]`, which flattens to the codes in
    /// order.
    fn dequantize(&mut self, levels: &Levels) -> Value {
        let graph = &mut self.graph;
        let bytes = graph.constant(&levels.packed());
        let shifts =
            Tensor::from_slice(&Vec::from_iter((0..8_u8).step_by(levels.bits.into()))).unsqueeze(1);
        let shifted =
            graph.op_with_constants("BitShift", &bytes, &[&shifts], [string("direction", "RIGHT")]);
        let masked = graph.op_with_constants(
            "BitwiseAnd",
            &shifted,
            &[&Tensor::from((1_u8 << levels.bits) - 1)],
            [],
        );
        let flat = graph.reshape(&masked, &[-1]);
        let [start, end] =
            [0, levels.codes.numel() as i64].map(|bound| Tensor::from_slice(&[bound]));
        let codes = graph.op_with_constants("Slice", &flat, &[&start, &end], []);
        let shaped = graph.reshape(&codes, &levels.codes.size());
        let numbers = graph.op("Cast", &[&shaped], [int("to", proto::FLOAT.into())]);
        let spread = graph.op_with_scalar("Mul", &numbers, levels.spacing() as f32);
        let values = graph.op_with_scalar("Sub", &spread, 1.0);
        levels
            .scales
            .iter()
            .fold(values, |values, scales| graph.op_with_constants("Mul", &values, &[scales], []))
    }

    /// Adds a layer between its input and output activation quantizers, if they are active.
    fn with_fake_quant(
        &mut self,
        path: &str,
        input: &str,
        layer: impl FnOnce(&mut Self, &str) -> Value,
    ) -> Value {
        let quantizers =
            self.model.body.modules.quantizers.get(path).filter(|[before, _]| before.is_active());
        let Some([before, after]) = quantizers else { return layer(self, input) };
        let input = self.fake_quantize(before, input);
        let output = layer(self, &input);
        self.fake_quantize(after, &output)
    }

    /// Adds `floor((clip(x, low, high) - low) / step + 0.5) * step + low`.
    ///
    /// This avoids `QuantizeLinear`, around which a runtime may requantize the weights to a grid of
    /// its own.
    fn fake_quantize(&mut self, quantizer: &ActivationQuantizer, input: &str) -> Value {
        let [low, high, step] = quantizer.grid();
        let graph = &mut self.graph;
        let inside = graph.clip(input, low, high);
        let position = [("Sub", low), ("Div", step), ("Add", 0.5)]
            .into_iter()
            .fold(inside, |value, (kind, scalar)| graph.op_with_scalar(kind, &value, scalar));
        let whole = graph.op("Floor", &[&position], []);
        let scaled = graph.op_with_scalar("Mul", &whole, step);
        graph.op_with_scalar("Add", &scaled, low)
    }
}
