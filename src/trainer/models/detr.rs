//! Runs DETR's transformer, as transformers' `DetrModel` does but without its dropout.
//!
//! A batch's images are of one size, so nothing is padded or masked.

use std::f64::consts::TAU;

use nibble::model::vision::Detector;
use nibble::model::vision::detr::Block;
use tch::{Kind, Tensor};

use super::layer_modules::LayerModules;
use crate::layers::Pass;

/// Returns the sine position embeddings, `[height × width, features]`, of a feature map.
///
/// The first half of the features encodes the row and the second half the column. Position `p` of
/// `n`, counted from 1, gives the sine and cosine of `2π (p / n) / 10000^(4i / features)` for each
/// `i` below `features / 4`.
fn sine_position_embeddings(map: &Tensor) -> Tensor {
    let (_, features, height, width) = map.size4().expect("it is a map");
    let options = (Kind::Float, map.device());
    let frequencies =
        (Tensor::arange(features / 4, options) * (-4.0 * 10_000_f64.ln() / features as f64)).exp();
    let sinusoids = |count: i64| {
        let angles = ((Tensor::arange(count, options) + 1) * (TAU / (count as f64 + 1e-6)))
            .outer(&frequencies);
        Tensor::stack(&[angles.sin(), angles.cos()], 2).flatten(1, 2)
    };
    let both = [sinusoids(height).unsqueeze(1), sinusoids(width).unsqueeze(0)]
        .map(|sinusoids| sinusoids.expand([height, width, -1], false));
    Tensor::cat(&both, 2).flatten(0, 1)
}

/// Maps `[batch, features, height, width]` to the decoder's output, `[batch, queries, features]`.
pub fn forward(modules: &LayerModules, detector: &Detector, map: &Tensor, pass: Pass) -> Tensor {
    // Positions are added to the queries and keys of every attention, and never to its values.
    let run =
        |block: &Block, mut states: Tensor, embeddings: &Tensor, memory: Option<[&Tensor; 2]>| {
            for (at, layers @ [.., output, norm]) in block.attentions.iter().enumerate() {
                let with_positions = &states + embeddings;
                let [keys, values] =
                    memory.filter(|_| at > 0).unwrap_or([&with_positions, &states]);
                let attended = modules.apply(
                    output,
                    modules.attend(layers, [&with_positions, keys, values], block.heads, pass),
                    pass,
                );
                states = modules.apply(norm, attended + &states, pass);
            }
            let [mlp @ .., norm] = &block.mlp;
            modules.apply(
                norm,
                modules.forward_layers(mlp, states.shallow_clone(), pass) + states,
                pass,
            )
        };
    let embeddings = sine_position_embeddings(map);
    let tokens = map.flatten(2, 3).transpose(1, 2);
    let memory =
        detector.encoder.iter().fold(tokens, |states, block| run(block, states, &embeddings, None));
    let keys = &memory + embeddings;
    let queries = modules.tables[Detector::QUERIES].to_kind(Kind::Float);
    let blank = Tensor::zeros(
        [map.size()[0], detector.queries, detector.features],
        (Kind::Float, map.device()),
    );
    let decoded = detector
        .decoder
        .iter()
        .fold(blank, |states, block| run(block, states, &queries, Some([&keys, &memory])));
    modules.apply(&detector.norm, decoded, pass)
}
