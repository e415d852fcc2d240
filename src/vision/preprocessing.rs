//! How an image of any size becomes a model's input, read from the model's own files.

use serde_json::Value;

use crate::i18n::Message;
use crate::model::setting::{size_or, unsupported};

/// From this size on, transformers' ResNets stretch the image and no longer crop it.
const STRETCHED_FROM: u32 = 384;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    Bilinear,
    Bicubic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Preprocessing {
    /// The input is square.
    pub size: u32,
    /// The shorter side is scaled to this and the centre is cut out. With `None`, the image is stretched to fit.
    pub shorter_side: Option<u32>,
    pub filter: Filter,
    /// For each channel, of values from 0 to 1.
    pub mean: [f32; 3],
    pub std: [f32; 3],
}

fn side(name: &str, value: &Value) -> Result<u32, Message> {
    value
        .as_u64()
        .filter(|size| (8..=2048).contains(size))
        .map(|size| size as u32)
        .ok_or_else(|| unsupported(name, value))
}

fn before_crop(size: u32, settings: &Value) -> u32 {
    (f64::from(size) / settings["crop_pct"].as_f64().unwrap_or(0.875).clamp(0.1, 1.0)) as u32
}

fn by_channel(values: &Value) -> [f32; 3] {
    std::array::from_fn(|channel| values[channel].as_f64().unwrap_or(0.5) as f32)
}

impl Preprocessing {
    pub(super) fn of_timm(settings: &Value) -> Result<Preprocessing, Message> {
        let size = side("pretrained_cfg.input_size", &settings["input_size"][1])?;
        Ok(Preprocessing {
            size,
            shorter_side: Some(before_crop(size, settings)).filter(|_| settings["crop_mode"] != "squash"),
            filter: if settings["interpolation"] == "bilinear" { Filter::Bilinear } else { Filter::Bicubic },
            mean: by_channel(&settings["mean"]),
            std: by_channel(&settings["std"]),
        })
    }

    pub(super) fn of_transformers(settings: &Value, config: &Value) -> Result<Preprocessing, Message> {
        let is_vit = config["model_type"] == "vit";
        let given = &settings["size"];
        let size = match [given, &given["shortest_edge"], &given["height"]].into_iter().find(|size| size.is_u64()) {
            Some(size) if !is_vit => side("size", size)?,
            _ => side("image_size", &size_or(config, "image_size", 224)?.into())?,
        };
        // Pillow's numbers for its filters.
        let is_bilinear = settings["resample"].as_u64().map_or(is_vit, |filter| filter == 2);
        Ok(Preprocessing {
            size,
            shorter_side: (!is_vit && size < STRETCHED_FROM).then(|| before_crop(size, settings)),
            filter: if is_bilinear { Filter::Bilinear } else { Filter::Bicubic },
            mean: by_channel(&settings["image_mean"]),
            std: by_channel(&settings["image_std"]),
        })
    }

    /// Of one image in 8-bit RGB.
    pub fn bytes(&self) -> usize {
        3 * (self.size as usize).pow(2)
    }

    /// `byte × scale + shift` is the model's input, for each channel.
    pub fn scale_and_shift(&self) -> [[f32; 3]; 2] {
        [
            self.std.map(|std| 1.0 / (255.0 * std)),
            std::array::from_fn(|channel| -self.mean[channel] / self.std[channel]),
        ]
    }
}
