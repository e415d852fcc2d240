//! AdamW, its 8-bit form, and SGD. tch's optimizers cannot save their state, and an exact resume needs it.

use std::rc::Rc;

use nibble::params::{OptimizerKind, Training};
use tch::Tensor;

use crate::ffi::{AdamW, drop_gradient, joint_norm};
use crate::quant::DynamicMap;
use crate::runtime::tensor_io::Named;

const BETAS: (f64, f64) = (0.9, 0.999);
const EPSILON: f64 = 1e-8;
/// As in bitsandbytes, a smaller tensor keeps its moments in f32.
const SMALLEST_QUANTIZED: usize = 4096;

/// A running average with the shape of its parameter.
enum Moment {
    Exact(Tensor),
    Quantized { indices: Tensor, scales: Tensor, map: Rc<DynamicMap> },
}

impl Moment {
    fn zeros(parameter: &Tensor, map: Option<&Rc<DynamicMap>>) -> Moment {
        let zeros = parameter.zeros_like();
        let Some(map) = map.filter(|_| zeros.numel() >= SMALLEST_QUANTIZED) else {
            return Moment::Exact(zeros);
        };
        let (indices, scales) = map.quantize(&zeros.view([-1]));
        Moment::Quantized { indices, scales, map: Rc::clone(map) }
    }

    /// Moves it `weight` of the way to `target`, and gives the new value before any rounding.
    fn approach(&mut self, target: &Tensor, weight: f64) -> Tensor {
        match self {
            Moment::Exact(value) => value.lerp_(target, weight),
            Moment::Quantized { indices, scales, map } => {
                let value = map.dequantize(indices, scales).lerp(&target.reshape([-1]), weight);
                (*indices, *scales) = map.quantize(&value);
                value.view_as(target)
            }
        }
    }

    fn tensors(&self) -> Vec<(&'static str, &Tensor)> {
        match self {
            Moment::Exact(value) => vec![("", value)],
            Moment::Quantized { indices, scales, .. } => {
                vec![("_indices", indices), ("_scales", scales)]
            }
        }
    }
}

struct Slot {
    name: String,
    parameter: Tensor,
    mean: Moment,
    /// SGD has none.
    variance: Option<Moment>,
}

impl Slot {
    /// Gains and biases do not.
    fn decays(&self) -> bool {
        self.parameter.dim() > 1
    }

    /// What libtorch's fused AdamW takes, if it can take this slot. It walks all four in the order of their memory.
    fn exact(&self) -> Option<[Tensor; 4]> {
        let (Moment::Exact(mean), Some(Moment::Exact(variance))) = (&self.mean, &self.variance)
        else {
            return None;
        };
        let gradient = Some(self.parameter.grad())
            .filter(|gradient| gradient.defined() && gradient.stride() == mean.stride())?;
        let is_alike = self.parameter.stride() == mean.stride();
        is_alike.then(|| {
            [
                self.parameter.shallow_clone(),
                gradient,
                mean.shallow_clone(),
                variance.shallow_clone(),
            ]
        })
    }
}

/// The values that one update of the weights uses.
pub struct Update {
    pub learning_rate: f64,
    /// This scalar on the device undoes the loss scaling and clips the gradients.
    pub gradient_divisor: Tensor,
    /// Updates count from 1.
    pub number: u64,
}

pub struct Optimizer {
    slots: Vec<Slot>,
    weight_decay: f64,
    momentum: f64,
}

impl Optimizer {
    pub fn new(parameters: &[(String, Tensor)], settings: &Training) -> Optimizer {
        let device = parameters.first().map_or(tch::Device::Cpu, |(_, tensor)| tensor.device());
        let maps = (settings.optimizer == OptimizerKind::AdamW8Bit)
            .then(|| [DynamicMap::signed(device), DynamicMap::positive(device)].map(Rc::new));
        let slots = parameters.iter().map(|(name, parameter)| {
            let moment =
                |index: usize| Moment::zeros(parameter, maps.as_ref().map(|maps| &maps[index]));
            let variance = (settings.optimizer != OptimizerKind::Sgd).then(|| moment(1));
            Slot {
                name: name.clone(),
                parameter: parameter.shallow_clone(),
                mean: moment(0),
                variance,
            }
        });
        Optimizer {
            slots: slots.collect(),
            weight_decay: settings.weight_decay,
            momentum: settings.momentum,
        }
    }

    /// A weight that the next loss does not reach, such as a hard SLB weight, then neither drifts nor decays.
    pub fn clear_gradients(&mut self) {
        self.slots.iter_mut().for_each(|slot| drop_gradient(&mut slot.parameter));
    }

    pub fn gradient_norm(&self) -> Tensor {
        let gradients = self.slots.iter().map(|slot| slot.parameter.grad()).filter(Tensor::defined);
        joint_norm(&Vec::from_iter(gradients))
    }

    /// Queues libtorch's fused AdamW for the parameters that it can take. Nothing changes unless `is_finite`, which the
    /// device reads by itself, so the host need not know it yet.
    pub fn step_fused(&mut self, update: &Update, is_finite: &Tensor) {
        let _no_grad = tch::no_grad_guard();
        for (decays, weight_decay) in [(true, self.weight_decay), (false, 0.0)] {
            let slots = Vec::from_iter(
                self.slots.iter().filter(|slot| slot.decays() == decays).flat_map(Slot::exact),
            );
            let settings = AdamW {
                learning_rate: update.learning_rate,
                betas: BETAS.into(),
                epsilon: EPSILON,
                weight_decay,
            };
            settings.update(&slots, update.number, &update.gradient_divisor, is_finite);
        }
    }

    /// Updates the parameters that [`Self::step_fused`] leaves out. The caller must know that the gradients are finite.
    pub fn step_unfused(&mut self, update: &Update) {
        let _no_grad = tch::no_grad_guard();
        let Update { learning_rate, gradient_divisor: ref divisor, number } = *update;
        let [mean_bias, variance_bias] =
            [BETAS.0, BETAS.1].map(|beta| 1.0 - beta.powf(number as f64));
        for slot in self
            .slots
            .iter_mut()
            .filter(|slot| slot.parameter.grad().defined() && slot.exact().is_none())
        {
            let decays = self.weight_decay > 0.0 && slot.decays();
            let Slot { parameter, mean, variance, .. } = slot;
            let mut gradient = parameter.grad();
            gradient /= divisor;
            let decay = decays.then(|| &*parameter * self.weight_decay);
            let with_decay = |direction: Tensor| {
                decay.iter().fold(direction, |direction, decay| direction + decay)
            };
            let direction = match variance {
                Some(variance) => {
                    let spread = (variance.approach(&gradient.square(), 1.0 - BETAS.1)
                        / variance_bias)
                        .sqrt()
                        + EPSILON;
                    with_decay(mean.approach(&gradient, 1.0 - BETAS.0) / mean_bias / spread)
                }
                // PyTorch's velocity is this average over one minus the momentum.
                None => {
                    mean.approach(&with_decay(gradient), 1.0 - self.momentum)
                        / (1.0 - self.momentum)
                }
            };
            *parameter -= direction * learning_rate;
        }
    }

    /// The live tensors, so that a checkpoint can be read into them as well as written from them.
    pub fn state(&self) -> Named {
        let mut state = Named::new();
        for Slot { name, mean, variance, .. } in &self.slots {
            for (label, moment) in [("mean", mean)]
                .into_iter()
                .chain(variance.iter().map(|moment| ("variance", moment)))
            {
                let named = |(part, tensor): (&str, &Tensor)| {
                    (format!("optimizer.{label}{part}.{name}"), tensor.shallow_clone())
                };
                state.extend(moment.tensors().into_iter().map(named));
            }
        }
        state
    }
}

#[cfg(test)]
mod tests {
    use tch::nn::{self, OptimizerConfig};

    use super::*;
    use crate::testing::{assert_close, random};

    /// Compares the distance that each has moved the weights after ten steps.
    fn assert_follows(
        optimizer: OptimizerKind,
        reference: impl OptimizerConfig,
        tolerance: f64,
    ) -> Optimizer {
        let start = random(&[70, 70], 0);
        let store = nn::VarStore::new(tch::Device::Cpu);
        let theirs = store.root().var_copy("w", &start);
        let mut reference = reference.build(&store, 0.01).unwrap();
        let ours = start.copy().set_requires_grad(true);
        let settings =
            Training { optimizer, weight_decay: 0.1, momentum: 0.8, ..Training::default() };
        let mut optimizer = Optimizer::new(&[("w".to_owned(), ours.shallow_clone())], &settings);
        for update in 1..=10 {
            let loss = |weight: &Tensor| (weight - random(&[70, 70], update)).square().sum(None);
            reference.backward_step(&loss(&theirs));
            optimizer.clear_gradients();
            (loss(&ours) * 4.0).backward();
            let update = Update {
                learning_rate: 0.01,
                gradient_divisor: Tensor::from(4.0_f32),
                number: update,
            };
            for is_finite in [false, true] {
                optimizer.step_fused(&update, &Tensor::from(is_finite));
            }
            optimizer.step_unfused(&update);
        }
        assert_close(&(ours - &start), &(theirs - &start), tolerance, "movement");
        optimizer
    }

    #[test]
    fn adamw_and_sgd_take_libtorchs_steps() {
        assert_follows(OptimizerKind::AdamW, nn::AdamW::default().wd(0.1), 1e-5);
        assert_follows(
            OptimizerKind::Sgd,
            nn::Sgd { momentum: 0.8, wd: 0.1, ..nn::Sgd::default() },
            1e-5,
        );
    }

    #[test]
    fn eight_bit_adamw_stays_near_them_in_a_quarter_of_the_memory() {
        let state =
            assert_follows(OptimizerKind::AdamW8Bit, nn::AdamW::default().wd(0.1), 0.02).state();
        assert_eq!(
            state
                .iter()
                .map(|(_, tensor)| crate::runtime::tensor_io::bytes_of(tensor))
                .sum::<usize>(),
            2 * (4900 + 20 * 4)
        );
    }
}
