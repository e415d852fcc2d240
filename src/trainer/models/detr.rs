//! DETR's transformer. A batch's images are of one size, so nothing is padded. Its own dropout is not applied.

use std::f64::consts::TAU;

use nibble::model::vision::Detector;
use nibble::model::vision::detr::Block;
use tch::{Kind, Tensor};

use super::layer_modules::LayerModules;
use crate::layers::Pass;

/// `[height × width, features]`: waves over the rows, then over the columns.
fn positions(map: &Tensor) -> Tensor {
    let (_, features, height, width) = map.size4().expect("it is a map");
    let options = (Kind::Float, map.device());
    let rates =
        (Tensor::arange(features / 4, options) * (-4.0 * 10_000_f64.ln() / features as f64)).exp();
    let waves = |count: i64| {
        let angles =
            ((Tensor::arange(count, options) + 1) * (TAU / (count as f64 + 1e-6))).outer(&rates);
        Tensor::stack(&[angles.sin(), angles.cos()], 2).flatten(1, 2)
    };
    let both = [waves(height).unsqueeze(1), waves(width).unsqueeze(0)]
        .map(|waves| waves.expand([height, width, -1], false));
    Tensor::cat(&both, 2).flatten(0, 1)
}

pub fn forward(parts: &LayerModules, detector: &Detector, map: &Tensor, pass: Pass) -> Tensor {
    // Positions are added to the queries and keys of every attention, and never to its values.
    let run = |block: &Block, mut states: Tensor, places: &Tensor, memory: Option<[&Tensor; 2]>| {
        for (at, layers @ [.., output, norm]) in block.attentions.iter().enumerate() {
            let placed = &states + places;
            let [keys, values] = memory.filter(|_| at > 0).unwrap_or([&placed, &states]);
            let attended = parts.apply(
                output,
                parts.attend(layers, [&placed, keys, values], block.heads, pass),
                pass,
            );
            states = parts.apply(norm, attended + &states, pass);
        }
        let [mlp @ .., norm] = &block.mlp;
        parts.apply(norm, parts.through(mlp, states.shallow_clone(), pass) + states, pass)
    };
    let (places, tokens) = (positions(map), map.flatten(2, 3).transpose(1, 2));
    let memory =
        detector.encoder.iter().fold(tokens, |states, block| run(block, states, &places, None));
    let (keys, queries) = (&memory + places, parts.tables[Detector::QUERIES].to_kind(Kind::Float));
    let blank = Tensor::zeros(
        [map.size()[0], detector.queries, detector.features],
        (Kind::Float, map.device()),
    );
    let answers = detector
        .decoder
        .iter()
        .fold(blank, |states, block| run(block, states, &queries, Some([&keys, &memory])));
    parts.apply(&detector.norm, answers, pass)
}
