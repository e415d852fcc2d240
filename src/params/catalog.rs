//! The quantizers, and the bit widths that each of them takes.

use crate::params::QuantMethod;

/// Each quantizer with the widths that it takes.
pub const QUANTIZERS: &[(QuantMethod, &[u8])] = &[
    (QuantMethod::Bnb, &[4, 8]),
    (QuantMethod::Hqq, &[1, 2, 3, 4, 8]),
    (QuantMethod::Slb, &[1, 2, 4]),
];

/// A transformer's bit ladder, after float. At 1 bit, HQQ leaves nothing of a model.
pub const FROZEN_RUNGS: &[(QuantMethod, u8)] =
    &[(QuantMethod::Bnb, 8), (QuantMethod::Bnb, 4), (QuantMethod::Hqq, 3), (QuantMethod::Hqq, 2)];
pub const SEARCHED_RUNGS: &[(QuantMethod, u8)] =
    &[(QuantMethod::Slb, 4), (QuantMethod::Slb, 2), (QuantMethod::Slb, 1)];

/// `bnb: 4, 8; hqq: …`
pub fn valid_quantizers() -> String {
    let described: Vec<String> = QUANTIZERS
        .iter()
        .map(|(method, widths)| format!("{method}: {}", crate::util::i18n::list(*widths)))
        .collect();
    described.join("; ")
}
