//! EETQ's rounding to int8, which must match its `symmetric_quantize` on a float16 model. A row's
//! scale is a 128th of its largest magnitude, and activations are not quantized.

use std::rc::Rc;

use tch::{Kind, Tensor};

use super::{FrozenFormat, SharedWeight, scaled_codes};
use crate::kernels::CodeType;
use crate::quant::{ScaledWeight, Scaling};
use crate::runtime::context::Compute;

pub(super) const FORMAT: FrozenFormat = FrozenFormat {
    quantize: |weight, _, compute| quantize(weight, compute),
    storage: scaled_codes::STORAGE,
};

fn quantize(weight: &Tensor, compute: Compute) -> SharedWeight {
    let weight = weight.to_kind(Kind::Half).to_kind(Kind::Float);
    let scales = weight.abs().amax([1], true) / 128.0;
    let quotients = (&weight / &scales).nan_to_num(0.0, None, None);
    // C's `round` takes a half away from zero, where libtorch's takes it to the even neighbour.
    let rounded = quotients.trunc() + (quotients.frac() * 2.0).trunc();
    let codes = (rounded.clamp(-128.0, 127.0) + 128.0).to_kind(Kind::Uint8);
    let scaling = Scaling::symmetric(
        CodeType::Integer { bits: 8, zero: 128 },
        [1, weight.size()[1]],
        scales.to_kind(Kind::Half).to_kind(Kind::Float),
    );
    Rc::new(ScaledWeight::new(&codes, scaling, compute))
}
