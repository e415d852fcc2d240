//! optimum-quanto's rounding, which must match its `qint8`, `qint4` and `qint2` on a float32 model.
//! At 8 bits each row is symmetric. Below that, a group's levels run from its least weight to its
//! greatest.

use std::rc::Rc;

use tch::{Kind, Tensor};

use super::{FrozenFormat, scaled_codes};
use crate::kernels::CodeType;
use crate::quant::{ScaledWeight, Scaling, shape_of};

pub(super) const FORMAT: FrozenFormat = FrozenFormat {
    quantize: |weight, settings, compute| {
        let weight = weight.to_kind(Kind::Float);
        let (codes, scaling) = match settings.quant_bits {
            8 => symmetric(&weight),
            bits => affine(&weight, bits),
        };
        Rc::new(ScaledWeight::new(&codes.to_kind(Kind::Uint8), scaling, compute))
    },
    storage: scaled_codes::STORAGE,
};

/// Rounds quotients, of which those of a constant group are not numbers.
fn rounded(quotients: Tensor) -> Tensor {
    quotients.nan_to_num(0.0, None, None).round()
}

fn symmetric(weight: &Tensor) -> (Tensor, Scaling) {
    let scales = weight.abs().amax([1], true) / 127.0;
    let codes = rounded(weight / &scales).clamp(-128.0, 127.0) + 128.0;
    let code_type = CodeType::Integer { bits: 8, zero: 128 };
    (codes, Scaling::symmetric(code_type, [1, weight.size()[1]], scales))
}

fn affine(weight: &Tensor, bits: u8) -> (Tensor, Scaling) {
    let [outputs, inputs] = shape_of(weight);
    let group = [128, 96, 64, 32].into_iter().find(|group| inputs > 128 && inputs % group == 0);
    let group = group.unwrap_or(inputs);
    let groups = weight.reshape([outputs, -1, group]);
    let top_code = f64::from((1_u8 << bits) - 1);
    let (least, greatest) = groups.aminmax(2, true);
    let (scales, shifts) = ((greatest - &least) / top_code, -least);
    let codes = rounded((groups + &shifts) / &scales).clamp(0.0, top_code);
    let code_type = CodeType::Integer { bits, zero: 0 };
    let scaling = Scaling {
        shifts: Some(shifts.squeeze_dim(2)),
        ..Scaling::symmetric(code_type, [1, group], scales.squeeze_dim(2))
    };
    (codes.reshape([outputs, inputs]), scaling)
}
