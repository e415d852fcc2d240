//! Runs the vision encoder of Qwen2.5-VL, Qwen3-VL and Qwen3.5 on one image of any size.

use nibble::model::vision::{Merger, QwenVit, Window};
use tch::{Kind, Tensor};

use super::layer_modules::LayerModules;
use crate::ffi::upload;
use crate::kernels::{HeadLayout, Rotation};
use crate::layers::Pass;
use crate::runtime::context::Compute;

/// The order in which an image's patches go through the blocks: window by window, and within a
/// window token by token.
struct PatchOrder {
    /// Each patch's row and column.
    patches: Vec<[i64; 2]>,
    /// The windows come in runs of equal size. Each run has its windows and the patches of each.
    runs: Vec<[i64; 2]>,
    /// Each token's place in this order, for the tokens row by row.
    places: Vec<i64>,
}

impl PatchOrder {
    /// Orders a grid of `rows` by `columns` tokens.
    fn new(rows: i64, columns: i64, vit: &QwenVit) -> PatchOrder {
        let (side, merge) = (vit.window.unwrap_or(rows.max(columns)), vit.merge);
        let window_of = |token: &i64| [token / columns / side, token % columns / side];
        let size_of = |token: &i64| {
            let [down, across] = window_of(token);
            side.min(rows - down * side) * side.min(columns - across * side)
        };
        let mut tokens = Vec::from_iter(0..rows * columns);
        tokens.sort_by_key(|token| (size_of(token), window_of(token)));
        let mut places = Vec::from_iter(0..rows * columns);
        places.sort_by_key(|&place| tokens[place as usize]);
        let patches = tokens.iter().flat_map(|token| {
            let [top, left] = [token / columns * merge, token % columns * merge];
            (0..merge * merge).map(move |at| [top + at / merge, left + at % merge])
        });
        let runs = tokens.chunk_by(|left, right| size_of(left) == size_of(right));
        let runs =
            runs.map(|run| [run.len() as i64 / size_of(&run[0]), size_of(&run[0]) * merge * merge]);
        PatchOrder { patches: patches.collect(), runs: runs.collect(), places }
    }
}

/// Returns the `[1, features, rows, columns]` embeddings of the patches, with their positions'.
fn embed_patches(modules: &LayerModules, vit: &QwenVit, image: &Tensor) -> Tensor {
    let compute = modules.compute;
    let (weight, bias) = &modules.patch_embeddings[&vit.patch_embedding.path];
    let Window { stride, .. } = vit.patch_embedding.window;
    // Each frame is the same image, so the frames' weights add up.
    let weight = compute.round(&weight.sum_dim_intlist(2, false, Kind::Float));
    let bias = bias.as_ref().map(|bias| compute.round(bias));
    let patches =
        compute.result(&compute.round(image).conv2d(&weight, bias, [stride; 2], [0; 2], [1; 2], 1));
    let Some((path, side)) = &vit.position_table else { return patches };
    let table = modules.tables[path].to_kind(Kind::Float).tr().reshape([1, -1, *side, *side]);
    table.upsample_bilinear2d(&patches.size()[2..], true, None, None) + patches
}

/// Computes attention with no mask within each window of `runs`, from `[patches, 3 × features]` to
/// `[patches, features]`.
fn attend(qkv: &Tensor, runs: &[[i64; 2]], heads: i64, compute: Compute) -> Tensor {
    let lengths = Vec::from_iter(runs.iter().map(|[windows, patches]| windows * patches));
    let attend_run = |(qkv, &[windows, patches]): (Tensor, &[i64; 2])| {
        let qkv = qkv.view([windows, patches, 3, heads, -1]).permute([2, 0, 3, 1, 4]).unbind(0);
        let attended = Tensor::scaled_dot_product_attention(
            &qkv[0],
            &qkv[1],
            &qkv[2],
            None::<Tensor>,
            0.0,
            false,
            None,
            false,
        );
        compute.result(&attended).transpose(1, 2).reshape([windows * patches, -1])
    };
    let by_run = compute.round(qkv).split_with_sizes(&lengths, 0).into_iter().zip(runs);
    Tensor::cat(&Vec::from_iter(by_run.map(attend_run)), 0)
}

/// Turns a `[1, 3, height, width]` image into `[1, tokens, features]`, with the tokens row by row.
/// Each token has the output of the last merger, and then those of DeepStack's.
pub fn forward(modules: &LayerModules, vit: &QwenVit, image: &Tensor, pass: Pass) -> Tensor {
    let on_device = |values: Tensor| upload(&values, image.device());
    let embedded = embed_patches(modules, vit, image);
    let (_, features, rows, columns) = embedded.size4().expect("it is a feature map");
    let order = PatchOrder::new(rows / vit.merge, columns / vit.merge, vit);
    let indices = Vec::from_iter(order.patches.iter().map(|[row, column]| row * columns + column));
    let mut hidden = embedded
        .view([features, -1])
        .tr()
        .index_select(0, &on_device(Tensor::from_slice(&indices)));

    let coordinates = Tensor::from_slice(order.patches.as_flattened()).to_kind(Kind::Float);
    let frequencies = Tensor::from_slice(&vit.frequencies).to_kind(Kind::Float);
    let angles = coordinates.outer(&frequencies).view([rows * columns, -1]);
    let rotation = Rotation::by(&on_device(angles), 1.0, false);
    let heads = HeadLayout {
        queries: vit.heads,
        keys: vit.heads,
        size: features / vit.heads,
        window: None,
    };

    let merge = |merger: &Merger, hidden: &Tensor| {
        let patches = modules.forward_layers(&merger.of_patches, hidden.shallow_clone(), pass);
        let tokens = patches.reshape([order.places.len() as i64, -1]);
        modules.forward_layers(&merger.of_tokens, tokens, pass)
    };
    let whole_image = [[1, rows * columns]];
    let mut outputs = Vec::new();
    for block in &vit.blocks {
        let qkv = modules.forward_layers(&block.qkv, hidden.shallow_clone(), pass);
        let qkv = rotation.apply(&qkv, heads, modules.compute.kernels);
        let runs = if block.is_windowed { &order.runs[..] } else { &whole_image };
        hidden = modules.apply(&block.output, attend(&qkv, runs, vit.heads, modules.compute), pass)
            + hidden;
        hidden = modules.forward_layers(&block.mlp, hidden.shallow_clone(), pass) + hidden;
        outputs.extend(block.deepstack.as_ref().map(|merger| merge(merger, &hidden)));
    }
    outputs.insert(0, merge(&vit.merger, &hidden));
    let places = on_device(Tensor::from_slice(&order.places));
    Tensor::cat(&outputs, 1).index_select(0, &places).unsqueeze(0)
}
