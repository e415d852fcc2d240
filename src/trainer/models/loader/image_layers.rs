//! Loads the layers of an image model, which may start from random weights and may train with SLB.

use std::rc::Rc;

use anyhow::Result;
use nibble::model::vision;
use nibble::params::Recipe;
use nibble::util::random;
use tch::{Kind, Tensor};

use super::{Loader, Loading};
use crate::layers::{BatchNorm, Conv, Linear, Weight};
use crate::quant::{ActivationQuantizer, Dense, Levels, SlbParameters, SlbWeight};
use crate::runtime::tensor_io;
use crate::runtime::tensor_io::bytes_of;

/// How a tensor is initialised in a model that has no pretrained weights.
#[derive(Clone, Copy)]
enum Init {
    Constant(f64),
    Normal { deviation: f64 },
}

/// Returns He (Kaiming) initialisation for a weight `[outputs, …]`, with deviation `√(2 / fan_in)`.
fn he_init(shape: &[i64]) -> Init {
    Init::Normal { deviation: (2.0 / shape[1..].iter().product::<i64>() as f64).sqrt() }
}

impl Loader<'_> {
    pub fn conv(&self, layer: &vision::Conv, is_first: bool) -> Result<Conv> {
        let &vision::Conv { inputs, outputs, window, has_bias, .. } = layer;
        // The first layer is small, and everything else sees the image through it.
        let takes_slb = !is_first || self.params().slb.slb_recipe == Recipe::Classic;
        let weight = self.image_weight(&[outputs, inputs, window.size, window.size], takes_slb)?;
        Ok(Conv {
            weight,
            bias: self.bias(has_bias, outputs)?,
            window,
            compute: self.precision().dense,
        })
    }

    /// Loads the weight and the bias of a 3-D convolution that takes `frames` frames at once.
    pub fn patch_embedding(
        &self,
        layer: &vision::Conv,
        frames: i64,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let &vision::Conv { inputs, outputs, window, has_bias, .. } = layer;
        let weight =
            self.at("weight").float(&[outputs, inputs, frames, window.size, window.size])?;
        Ok((weight, self.bias(has_bias, outputs)?))
    }

    pub fn image_linear(&self, layer: &vision::Linear) -> Result<Linear> {
        let &vision::Linear { inputs, outputs, has_bias, .. } = layer;
        if self.loading.plan.freezes_base {
            return self.linear(inputs, outputs, has_bias);
        }
        // Levels with no scale need a BatchNorm after them.
        let weight =
            self.image_weight(&[outputs, inputs], self.params().slb.slb_recipe == Recipe::Tuned)?;
        Ok(Linear { weight, bias: self.bias(has_bias, outputs)?, lora: None })
    }

    /// Loads the classification head. With `is_kept`, it is read from the adapter or else from the
    /// model.
    pub fn classifier(&self, layer: &vision::Linear, is_kept: bool) -> Result<Linear> {
        let part = |name: &str, shape: &[i64], init: Init| {
            let loader = self.at(name);
            match (is_kept, &self.loading.adapter) {
                (true, Some(_)) => loader.adapter_part(loader.initialize(shape, init)),
                (true, None) => {
                    Ok(loader.trainable(&self.loading.weights.read(&loader.path, shape)?))
                }
                (false, _) => Ok(loader.trainable(&loader.initialize(shape, init))),
            }
        };
        let deviation = (3.0 * layer.inputs as f64).powf(-0.5);
        let tensor = part("weight", &[layer.outputs, layer.inputs], Init::Normal { deviation })?;
        let weight =
            Weight::Trainable { tensor, inputs_first: false, compute: self.precision().dense };
        Ok(Linear {
            weight,
            bias: Some(part("bias", &[layer.outputs], Init::Constant(0.0))?),
            lora: None,
        })
    }

    pub fn batch_norm(&self, features: i64, gain: f64) -> Result<BatchNorm> {
        let buffer = |name: &str, init: f64| {
            let loader = self.at(name);
            loader.initial(&[features], Init::Constant(init)).map(|tensor| loader.buffer(tensor))
        };
        Ok(BatchNorm {
            weight: self.at("weight").parameter(&[features], Init::Constant(gain))?,
            bias: self.at("bias").parameter(&[features], Init::Constant(0.0))?,
            mean: buffer("running_mean", 0.0)?,
            variance: buffer("running_var", 1.0)?,
        })
    }

    /// Loads a tensor that is added to the tokens or put among them, such as position embeddings or
    /// a class token.
    pub fn tokens(&self, count: i64, features: i64) -> Result<Tensor> {
        Ok(self.float(&[1, count, features])?.to_kind(Kind::Float))
    }

    /// Returns the quantizers of an SLB layer's input and output, if the job or the packed file has
    /// them.
    pub fn activation_quantizers(&self) -> Result<Option<[ActivationQuantizer; 2]>> {
        let Loading { weights, annealing, .. } = self.loading;
        let params = self.params();
        let quantizer = |name: &str| -> Result<_> {
            let loader = self.at(name);
            let state = match annealing {
                Some(_) => params
                    .slb
                    .enable_act_quant
                    .then(|| loader.initialize(&[3], Init::Constant(0.0))),
                None => weights.optional(&loader.path)?,
            };
            let delay = annealing.map_or(0, |annealing| annealing.activation_delay);
            Ok(state.map(|state| ActivationQuantizer { state: loader.buffer(state), delay }))
        };
        Ok(quantizer("input_range")?.zip(quantizer("output_range")?).map(Into::into))
    }

    fn image_weight(&self, shape: &[i64], takes_slb: bool) -> Result<Weight> {
        let Loading { weights, annealing, .. } = self.loading;
        let params = self.params();
        let bits = params.quantization.quant_bits;
        let compute = self.precision().dense;
        if let Some(levels) = Levels::restore(weights, &self.path, shape, bits)? {
            return Ok(Weight::SlbPacked(levels));
        }
        if let Some(annealing) =
            annealing.filter(|_| takes_slb && !params.quantization.skips(&self.path))
        {
            return Ok(Weight::Slb(SlbWeight {
                parameters: self.at("weight").slb_parameters(shape)?,
                bits,
                annealing,
                compute,
            }));
        }
        let tensor = self.at("weight").parameter(shape, he_init(shape))?;
        Ok(match tensor.requires_grad() {
            true => Weight::Trainable { tensor, inputs_first: false, compute },
            false => Weight::Frozen(Rc::new(Dense { weight: tensor, compute })),
        })
    }

    fn slb_parameters(&self, shape: &[i64]) -> Result<SlbParameters> {
        let Loading { weights, .. } = self.loading;
        let params = self.params();
        let bits = params.quantization.quant_bits;
        let start = self.initial(shape, he_init(shape))?;
        Ok(match (params.slb.slb_recipe, weights.is_empty()) {
            (Recipe::Tuned, true) => SlbParameters::Tied {
                weight: self.trainable(&start),
                clip_range: self
                    .initialize(&[], Init::Constant(SlbParameters::normal_clip_range(bits))),
            },
            (Recipe::Tuned, false) => SlbParameters::Tied {
                weight: self.trainable(&start),
                clip_range: SlbParameters::best_clip_range(&start, bits),
            },
            (Recipe::Classic, true) => {
                // This is He initialisation by fan-out, with the levels counted among the outputs.
                let shape = [&[1 << bits], shape].concat();
                let deviation =
                    (2.0 * shape[2] as f64 / shape.iter().product::<i64>() as f64).sqrt();
                SlbParameters::Free {
                    logits: self.trainable(&self.initialize(&shape, Init::Normal { deviation })),
                }
            }
            (Recipe::Classic, false) => SlbParameters::Free {
                logits: self.trainable(&SlbParameters::logits_near(&start, bits)),
            },
        })
    }

    fn bias(&self, has_bias: bool, outputs: i64) -> Result<Option<Tensor>> {
        has_bias.then(|| self.at("bias").parameter(&[outputs], Init::Constant(0.0))).transpose()
    }

    /// Loads a parameter in f32. It trains, unless the job trains an adapter.
    fn parameter(&self, shape: &[i64], init: Init) -> Result<Tensor> {
        match self.loading.weights.is_empty() {
            true => Ok(self.trainable(&self.initialize(shape, init))),
            false => Ok(self.float(shape)?.to_kind(Kind::Float)),
        }
    }

    fn buffer(&self, tensor: Tensor) -> Tensor {
        self.count_resident_bytes(bytes_of(&tensor));
        self.loading.statistics.borrow_mut().push((self.path.clone(), tensor.shallow_clone()));
        tensor
    }

    fn initial(&self, shape: &[i64], init: Init) -> Result<Tensor> {
        let weights = &self.loading.weights;
        if weights.is_empty() {
            Ok(self.initialize(shape, init))
        } else {
            Ok(weights.read(&self.path, shape)?.to_kind(Kind::Float))
        }
    }

    fn initialize(&self, shape: &[i64], init: Init) -> Tensor {
        let stream = random::stream(self.params().job.seed.into(), &self.path, 0);
        match init {
            Init::Constant(value) => {
                Tensor::full(shape, value, (Kind::Float, self.context().device))
            }
            Init::Normal { deviation } => {
                tensor_io::normal(shape, deviation, stream).to(self.context().device)
            }
        }
    }
}
