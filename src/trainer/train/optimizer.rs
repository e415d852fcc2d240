//! AdamW. tch's optimizers cannot save their state, and an exact resume needs it.

use nibble::params::Training;
use tch::Tensor;

use crate::tensor_io::Named;

const BETAS: (f64, f64) = (0.9, 0.999);
const EPSILON: f64 = 1e-8;

struct Slot {
    name: String,
    parameter: Tensor,
    mean: Tensor,
    variance: Tensor,
}

pub struct Optimizer {
    slots: Vec<Slot>,
    weight_decay: f64,
}

impl Optimizer {
    pub fn new(parameters: &[(String, Tensor)], settings: &Training) -> Optimizer {
        let slots = parameters.iter().map(|(name, parameter)| Slot {
            name: name.clone(),
            parameter: parameter.shallow_clone(),
            mean: parameter.zeros_like(),
            variance: parameter.zeros_like(),
        });
        Optimizer { slots: slots.collect(), weight_decay: settings.weight_decay }
    }

    pub fn clear_gradients(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.parameter.zero_grad());
    }

    pub fn gradient_norm(&self) -> Tensor {
        let gradients = self.slots.iter().map(|slot| slot.parameter.grad()).filter(Tensor::defined);
        Tensor::stack(&gradients.map(|gradient| gradient.norm()).collect::<Vec<_>>(), 0).norm()
    }

    /// Gradients are multiplied by `gradient_scale` first. `update` counts from 1.
    pub fn update(&mut self, learning_rate: f64, gradient_scale: f64, update: u64) {
        let _no_grad = tch::no_grad_guard();
        let [mean_bias, variance_bias] = [BETAS.0, BETAS.1].map(|beta| 1.0 - beta.powf(update as f64));
        for Slot { parameter, mean, variance, .. } in &mut self.slots {
            let mut gradient = parameter.grad();
            if !gradient.defined() {
                continue;
            }
            gradient *= gradient_scale;
            // Gains and biases do not decay.
            if self.weight_decay > 0.0 && parameter.dim() > 1 {
                *parameter *= 1.0 - learning_rate * self.weight_decay;
            }
            let _ = mean.lerp_(&gradient, 1.0 - BETAS.0);
            let _ = variance.lerp_(&gradient.square(), 1.0 - BETAS.1);
            *parameter -= &*mean / ((&*variance / variance_bias).sqrt() + EPSILON) * (learning_rate / mean_bias);
        }
    }

    /// The live tensors, so that a checkpoint can be read into them as well as written from them.
    pub fn state(&self) -> Named {
        let of_slot = |slot: &Slot| {
            [("mean", &slot.mean), ("variance", &slot.variance)]
                .map(|(part, tensor)| (format!("optimizer.{part}.{}", slot.name), tensor.shallow_clone()))
        };
        self.slots.iter().flat_map(of_slot).collect()
    }
}

#[cfg(test)]
mod tests {
    use tch::nn::{self, OptimizerConfig};

    use super::*;
    use crate::testing::{assert_close, random};

    #[test]
    fn adamw_takes_libtorchs_steps() {
        let store = nn::VarStore::new(tch::Device::Cpu);
        let theirs = store.root().var_copy("w", &random(&[4, 5], 0));
        let mut reference = nn::AdamW::default().wd(0.1).build(&store, 0.01).unwrap();
        let ours = random(&[4, 5], 0).set_requires_grad(true);
        let settings = Training { weight_decay: 0.1, ..Training::default() };
        let mut optimizer = Optimizer::new(&[("w".to_owned(), ours.shallow_clone())], &settings);
        for update in 1..=5 {
            let loss = |weight: &Tensor| (weight - random(&[4, 5], update)).square().sum(None);
            reference.backward_step(&loss(&theirs));
            optimizer.clear_gradients();
            (loss(&ours) * 4.0).backward();
            optimizer.update(0.01, 0.25, update);
        }
        assert_close(&ours, &theirs, 1e-6, "weights");
    }
}
