//! Runs any image model, from its tree of layers and its preprocessing.

use anyhow::Result;
use nibble::model::vision::{ImageModelConfig, Preprocessing};
use tch::{Device, Kind, Tensor};

use super::{InitialWeights, LayerModel, LoadPlan};
use crate::ffi::upload;
use crate::layers::Pass;
use crate::runtime::context::Context;
use crate::runtime::weight_files::OnProgress;

pub struct ImageModel {
    pub classifier: ImageModelConfig,
    pub preprocessing: Preprocessing,
    pub body: LayerModel,
}

/// Converts 8-bit RGB, `[batch, height, width, 3]`, to normalised `[batch, 3, height, width]`.
/// `sides` is the width and the height.
pub(super) fn normalised(
    pixels: &[u8],
    sides: [u32; 2],
    preprocessing: &Preprocessing,
    device: Device,
) -> Tensor {
    let [width, height] = sides.map(i64::from);
    let [scale, shift] =
        preprocessing.scale_and_shift().map(|values| upload(&Tensor::from_slice(&values), device));
    let pixels = upload(&Tensor::from_slice(pixels), device);
    let images = pixels.view([-1, height, width, 3]).to_kind(Kind::Float) * scale + shift;
    // The channels stay last in memory, where convolutions are fastest.
    images.permute([0, 3, 1, 2])
}

impl ImageModel {
    pub fn load(
        classifier: ImageModelConfig,
        start: InitialWeights,
        plan: LoadPlan,
        context: Context,
        on_progress: OnProgress,
    ) -> Result<ImageModel> {
        let body = LayerModel::load(classifier.network()?, start, plan, context, on_progress)?;
        Ok(ImageModel {
            preprocessing: classifier.preprocessing()?.for_job(plan.params),
            classifier,
            body,
        })
    }

    pub fn images_per_micro_batch(&self, wanted: usize) -> usize {
        nibble::plan::memory::images_per_micro_batch(
            &self.body.network,
            self.body.context.budget,
            wanted,
        )
    }

    pub fn outputs(&self, pixels: &[u8], sides: [u32; 2], pass: Pass) -> Tensor {
        self.body
            .forward(normalised(pixels, sides, &self.preprocessing, self.body.context.device), pass)
    }
}
