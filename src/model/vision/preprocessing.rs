//! Reads from a model's own files how an image is resized and normalised for it.

use serde_json::Value;

use crate::model::setting::{require, size_or, unsupported};
use crate::params::{Params, ReaderVersion};
use crate::util::i18n::Message;

/// From this size on, transformers' ResNets stretch the image and no longer crop it.
const STRETCHED_FROM: u32 = 384;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Preprocessing {
    /// The side of the square input, or the shorter side if `keeps_shape` keeps the aspect ratio.
    pub size: u32,
    pub keeps_shape: bool,
    /// The shorter side is scaled to this before a centre crop. With `None`, the image is stretched
    /// to fit.
    pub shorter_side: Option<u32>,
    pub filter: Filter,
    /// Version 1 resizes in floating point, and the later ones exactly as Pillow does.
    pub version: ReaderVersion,
    /// Each channel is normalised as `(x - mean) / std`, where `x` runs from 0 to 1.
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
            keeps_shape: false,
            shorter_side: Some(before_crop(size, settings))
                .filter(|_| settings["crop_mode"] != "squash"),
            filter: if settings["interpolation"] == "bilinear" {
                Filter::Bilinear
            } else {
                Filter::Bicubic
            },
            version: ReaderVersion::default(),
            mean: by_channel(&settings["mean"]),
            std: by_channel(&settings["std"]),
        })
    }

    pub(super) fn of_transformers(
        settings: &Value,
        config: &Value,
    ) -> Result<Preprocessing, Message> {
        if config["model_type"] == "detr" {
            let mut settings = settings.clone();
            for (name, default) in
                [("image_mean", [0.485, 0.456, 0.406]), ("image_std", [0.229, 0.224, 0.225])]
            {
                settings[name] = settings.get(name).cloned().unwrap_or_else(|| default.into());
            }
            let given = [&settings["size"], &settings["size"]["shortest_edge"]]
                .into_iter()
                .find(|size| size.is_u64());
            let square = Preprocessing::stretching(
                given.unwrap_or(&800.into()),
                Filter::Bilinear,
                &settings,
            )?;
            return Ok(Preprocessing { keeps_shape: true, ..square });
        }
        let is_vit = config["model_type"] == "vit";
        let given = &settings["size"];
        let size = match [given, &given["shortest_edge"], &given["height"]]
            .into_iter()
            .find(|size| size.is_u64())
        {
            Some(size) if !is_vit => side("size", size)?,
            _ => side("image_size", &size_or(config, "image_size", 224)?.into())?,
        };
        // `resample` holds Pillow's number for a filter, and 2 is bilinear.
        let is_bilinear = settings["resample"].as_u64().map_or(is_vit, |filter| filter == 2);
        Ok(Preprocessing {
            size,
            keeps_shape: false,
            shorter_side: (!is_vit && size < STRETCHED_FROM).then(|| before_crop(size, settings)),
            filter: if is_bilinear { Filter::Bilinear } else { Filter::Bicubic },
            version: ReaderVersion::default(),
            mean: by_channel(&settings["image_mean"]),
            std: by_channel(&settings["image_std"]),
        })
    }

    pub(super) fn stretching(
        size: &Value,
        filter: Filter,
        settings: &Value,
    ) -> Result<Preprocessing, Message> {
        let [mean, std] = ["image_mean", "image_std"].map(|name| by_channel(&settings[name]));
        Ok(Preprocessing {
            size: side("size", size)?,
            keeps_shape: false,
            shorter_side: None,
            filter,
            version: ReaderVersion::default(),
            mean,
            std,
        })
    }

    /// Applies a processor's filter and normalisation, and refuses the settings that are not computed.
    pub(super) fn configured(self, settings: &Value) -> Result<Preprocessing, Message> {
        require(settings, "do_rescale", true)?;
        require(settings, "rescale_factor", 1.0 / 255.0)?;
        let filter = match settings["resample"].as_u64() {
            _ if settings["resample"].is_null() => self.filter,
            Some(1) => Filter::Lanczos,
            Some(2) => Filter::Bilinear,
            Some(3) => Filter::Bicubic,
            _ => return Err(unsupported("resample", &settings["resample"])),
        };
        let channels = |name: &str, usual: [f32; 3], neutral: f32| match &settings[name] {
            _ if settings["do_normalize"] == false => Ok([neutral; 3]),
            Value::Null => Ok(usual),
            given => serde_json::from_value(given.clone())
                .or_else(|_| serde_json::from_value(given.clone()).map(|all: f32| [all; 3]))
                .map_err(|_| unsupported(name, given)),
        };
        let (mean, std) =
            (channels("image_mean", self.mean, 0.0)?, channels("image_std", self.std, 1.0)?);
        Ok(Preprocessing { filter, mean, std, ..self })
    }

    /// Returns the same preprocessing by the rules that a job reads its data by.
    pub fn for_job(self, params: &Params) -> Preprocessing {
        Preprocessing { version: params.data.reader_version, ..self }
    }

    /// Returns the limit on the longer side, in the ratio of DETR's 1333 to its 800.
    pub(super) fn longest_side(size: u32) -> u32 {
        size * 1333 / 800
    }

    /// Returns the width and height to which an image is resized, rounded as transformers does.
    pub fn fitted(&self, sides: [u32; 2]) -> [u32; 2] {
        let [shorter, longer] = [sides[0].min(sides[1]), sides[0].max(sides[1])].map(f64::from);
        let wanted =
            f64::from(self.size).min(f64::from(Self::longest_side(self.size)) * shorter / longer);
        let scaled = |side: u32| match f64::from(side) {
            _ if shorter == wanted.round_ties_even() => side,
            side if side == shorter => wanted.round_ties_even() as u32,
            side => (wanted * side / shorter) as u32,
        };
        if self.keeps_shape { sides.map(|side| scaled(side).max(1)) } else { [self.size; 2] }
    }

    /// Returns the pixels in one resized image. A kept aspect ratio is assumed to be 4 to 3.
    pub fn pixels(&self) -> usize {
        self.fitted([4 * self.size, 3 * self.size]).iter().map(|&side| side as usize).product()
    }

    /// Returns the bytes of one resized image in 8-bit RGB.
    pub fn bytes(&self) -> usize {
        3 * self.pixels()
    }

    /// Returns each channel's scale and shift, such that the model's input is
    /// `byte × scale + shift`.
    pub fn scale_and_shift(&self) -> [[f32; 3]; 2] {
        [
            self.std.map(|std| 1.0 / (255.0 * std)),
            std::array::from_fn(|channel| -self.mean[channel] / self.std[channel]),
        ]
    }
}
