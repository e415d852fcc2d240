//! Parity checks of each fused kernel against its reference implementation. They run in the tests,
//! and on a GPU before every job.

mod cases;

use anyhow::Result;
use nibble::msg;
use nibble::util::env::env_var;
use nibble::util::i18n::{Message, list};
use tch::{Device, Kind};

use crate::kernels::{Cuda, Kernel, Kernels};
use crate::runtime::context::Context;
use crate::runtime::failure::{catching_panics, cause, is_out_of_memory};
use cases::ParityCase;

const KERNELS: [Kernel; 10] = [
    Kernel::Dequantize,
    Kernel::Matvec,
    Kernel::Norm,
    Kernel::Rotary,
    Kernel::Swiglu,
    Kernel::Attention,
    Kernel::CachedAttention,
    Kernel::RowSelection,
    Kernel::CrossEntropy,
    Kernel::Assignment,
];

/// Returns the context with the fastest kernels that work, unless `NIBBLE_KERNELS` names others,
/// and the warnings for the user.
pub fn choose(mut context: Context) -> Result<(Context, Vec<Message>)> {
    let mut warnings = Vec::new();
    if let Some(name) = env_var("NIBBLE_KERNELS") {
        match Kernels::all_for_cpu().find(|kernels| kernels.name() == name) {
            // A CPU's instruction set says nothing of a GPU's kernels.
            Some(Kernels::Cpu(_)) if context.device != Device::Cpu => {}
            Some(kernels) => return Ok((Context { kernels, ..context }, warnings)),
            None => {
                let choices = list(Kernels::all_for_cpu().map(Kernels::name));
                warnings.push(msg!("kernels-unknown", value = name, choices = choices));
            }
        }
    }
    if let Device::Cuda(gpu) = context.device {
        match Cuda::compile(gpu) {
            Ok(cuda) => {
                context.kernels = Kernels::Cuda(disable_mismatches(cuda, context, &mut warnings)?)
            }
            Err(error) if is_out_of_memory(&error) => return Err(error),
            Err(error) => warnings.push(msg!("kernels-not-compiled", detail = cause(&error))),
        }
    }
    Ok((context, warnings))
}

/// Disables each CUDA kernel that fails its parity check. This fails only when the card is out of
/// memory, which is no fault of a kernel.
fn disable_mismatches(
    mut cuda: Cuda,
    context: Context,
    warnings: &mut Vec<Message>,
) -> Result<Cuda> {
    if !context.budget.dtypes.has_flash_attention() {
        cuda = cuda.without(Kernel::Attention);
    }
    for kernel in KERNELS {
        match context
            .native_kinds()
            .try_for_each(|kind| check(kernel, Kernels::Cuda(cuda), kind, context.device))
        {
            Ok(()) => {}
            Err(error) if is_out_of_memory(&error) => return Err(error),
            Err(error) => {
                warnings.push(msg!(
                    "kernel-differs",
                    name = format!("{kernel:?}"),
                    detail = cause(&error)
                ));
                cuda = cuda.without(kernel);
            }
        }
    }
    Ok(cuda)
}

/// Fails if the relative L2 error of any output or gradient exceeds the dtype's tolerance.
fn check(kernel: Kernel, kernels: Kernels, kind: Kind, device: Device) -> Result<()> {
    let tolerance = match kind {
        Kind::Float => 1e-5,
        Kind::Half => 3e-3,
        _ => 2e-2,
    };
    catching_panics(|| {
        let [fused, reference] = [kernels, Kernels::Portable]
            .map(|kernels| ParityCase { kernels, kind, device }.run(kernel));
        for (fused, reference) in fused.iter().zip(&reference) {
            anyhow::ensure!(
                (fused.size(), fused.kind()) == (reference.size(), reference.kind()),
                "{kind:?}, {fused:?}"
            );
            let [fused, reference] =
                [fused, reference].map(|result| result.detach().to_kind(Kind::Float));
            let error = ((fused - &reference).norm() / reference.norm()).double_value(&[]);
            anyhow::ensure!(error < tolerance, "{kind:?}, Δ {error:.0e}");
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use tch::Tensor;

    use super::cases::{HEADS, ROWS, TOKENS};
    use super::*;
    use crate::kernels::cuda::emulator::emulate;
    use crate::kernels::{HeadLayout, NativeBf16, Simd};
    use crate::quant::{Dense, Product, QuantizedWeight, Sums};
    use crate::runtime::context::Compute;
    use crate::testing::{assert_close, cpu, random};

    #[test]
    fn each_cpu_kernel_equals_its_reference() {
        for (simd, kernel) in
            Simd::available().flat_map(|simd| KERNELS.map(|kernel| (simd, kernel)))
        {
            let outcome = check(kernel, Kernels::Cpu(simd), Kind::Float, Device::Cpu);
            assert!(outcome.is_ok(), "{kernel:?} with {}: {outcome:?}", simd.name());
        }
    }

    #[test]
    fn the_fused_product_equals_the_librarys_for_every_format_and_edge() {
        for [rows, outputs, inputs] in
            [[1, 1, 3], [5, 33, 7], [13, 64, 320], [3, 72, 512], [103, 403, 269]]
        {
            let products = |kernels| {
                let weights = all_weights([outputs, inputs], Compute::native(Kind::Float, kernels));
                let input = random(&[rows, inputs], 1);
                let gradient = random(&[outputs, rows], 2).tr();
                let each = weights.iter().map(|weight| vec![Product::forward(&input, &**weight)]);
                let all = weights.iter().map(|weight| Product::backward(&gradient, &**weight));
                [
                    Sums::new(Kind::Float).of(&Vec::from_iter(each)),
                    Sums::new(Kind::Float).of(&[all.collect()]),
                ]
            };
            let expected = products(Kernels::Portable);
            let fused = Vec::from_iter(Simd::available().map(|simd| products(Kernels::Cpu(simd))));
            for (results, side) in fused.iter().flat_map(|results| [(results, 0), (results, 1)]) {
                assert_close(
                    &results[side],
                    &expected[side],
                    1e-6,
                    &format!("{rows} × {outputs} × {inputs}"),
                );
                assert!(results[side].equal(&fused[0][side]), "the vectors' width changes no bit");
            }
        }
    }

    /// Returns a weight in each format, and in each dtype without quantization.
    fn all_weights(shape: [i64; 2], compute: Compute) -> Vec<Rc<dyn QuantizedWeight>> {
        let mut weights =
            ParityCase { kernels: compute.kernels, kind: compute.kind, device: Device::Cpu }
                .weights(shape);
        for kind in [Kind::Float, Kind::BFloat16, Kind::Half] {
            weights.push(Rc::new(Dense { weight: random(&shape, 0).to_kind(kind), compute }));
        }
        weights
    }

    #[test]
    fn the_matvec_reads_every_format_and_no_token_changes_a_bit_of_another() {
        let cuda = Kernels::Cuda(emulate(str::to_owned));
        for kernels in Simd::available().map(Kernels::Cpu).chain([cuda]) {
            let (kind, tolerance) =
                kernels.native_bf16().map_or((Kind::Float, 2e-6), |_| (Kind::BFloat16, 1e-2));
            for shape @ [_, inputs] in [[1, 3], [33, 80], [7, 128], [24, 512]] {
                let input = random(&[7, inputs], 1);
                for (index, weight) in
                    all_weights(shape, Compute::on_cpu(kind, kernels)).iter().enumerate()
                {
                    let name = format!("weight {index} of {shape:?} with {}", kernels.name());
                    let decoded = |input: &Tensor| {
                        let product =
                            Product::new(&weight.prepare(input, true), vec![&**weight], true);
                        Sums { is_decoding: true, ..Sums::new(Kind::Float) }.of(&[vec![product]])
                    };
                    let floats = weight.dequantize_portable().to_kind(Kind::Float);
                    let together = decoded(&input);
                    assert_close(
                        &together,
                        &weight.prepare(&input, true).matmul(&floats.tr()),
                        tolerance,
                        &name,
                    );
                    let apart =
                        Vec::from_iter(input.split_with_sizes([1, 2, 1, 3], 0).iter().map(decoded));
                    assert!(Tensor::cat(&apart, 0).equal(&together), "{name}");
                }
            }
        }
    }

    #[test]
    fn a_cpus_bf16_product_is_that_of_the_rounded_operands() {
        let rounded = |tensor: &Tensor| tensor.to_kind(Kind::BFloat16).to_kind(Kind::Float);
        for kernels in Kernels::all_for_cpu() {
            // Only the fused kernel leaves its sums unrounded.
            let tolerance =
                if kernels.native_bf16() == Some(NativeBf16::Fused) { 1e-6 } else { 5e-3 };
            for [rows, outputs, inputs] in
                [[1, 1, 3], [5, 33, 7], [13, 64, 320], [103, 403, 1411], [61, 1344, 16]]
            {
                let compute = Compute::on_cpu(Kind::BFloat16, kernels);
                let [base, up] = [inputs, 5]
                    .map(|inputs| Dense { weight: random(&[outputs, inputs], 0), compute });
                let [input, gradient] =
                    [random(&[rows, inputs + 5], 1), random(&[outputs, rows], 2).tr()];
                let terms = vec![
                    Product::forward(&input, &base),
                    Product::forward(&input, &up).starting_at(inputs),
                ];
                let forward = Sums { scale: 2.0, ..Sums::new(Kind::Float) }.of(&[terms]);
                let backward = Sums::new(Kind::Float)
                    .of(&[&base, &up].map(|own| vec![Product::backward(&gradient, own)]));
                let both = rounded(&Tensor::cat(&[&base.weight, &up.weight], 1));
                let name = format!("{rows} × {outputs} × {inputs} with {}", kernels.name());
                assert_close(
                    &forward,
                    &(rounded(&input).matmul(&both.tr()) * 2.0),
                    tolerance,
                    &name,
                );
                assert_close(&backward, &rounded(&gradient).matmul(&both), tolerance, &name);
            }
        }
    }

    #[test]
    fn a_cpus_attention_in_bf16_stays_near_float32() {
        let case =
            ParityCase { kernels: Kernels::for_cpu(), kind: Kind::Float, device: Device::Cpu };
        for (size, window) in [(64, None), (6, Some(5))] {
            let heads = HeadLayout { size, window, ..HEADS };
            let [in_bf16, in_f32] = [true, false].map(|in_bf16| {
                case.forward_and_backward(random(&[TOKENS, 8 * size], 0), |packed| {
                    heads.attend(packed, &case.rows(&ROWS), None, (case.kernels, in_bf16))
                })
            });
            for (in_bf16, in_f32) in in_bf16.iter().zip(&in_f32) {
                assert_close(in_bf16, in_f32, 5e-3, "attention");
                assert_eq!(in_bf16.equal(in_f32), case.kernels.native_bf16().is_none());
            }
        }
    }

    #[test]
    fn the_cuda_source_equals_the_references_and_a_kernel_that_does_not_is_disabled() {
        let cuda = emulate(|source| source.replace("slope * gate * open", "slope * open"));
        let mut warnings = Vec::new();
        let checked =
            disable_mismatches(cuda, cpu().posing_as_gpu(Kernels::Portable), &mut warnings)
                .unwrap();
        assert!(
            matches!(&warnings[..], [only] if only.to_string().contains("Swiglu")),
            "{warnings:?}"
        );
        assert!(
            matches!(Kernels::Cuda(checked).of(Kernel::Swiglu), Kernels::Portable)
                && checked.runs(Kernel::Norm)
        );

        warnings.clear();
        disable_mismatches(
            emulate(str::to_owned),
            cpu().posing_as_gpu(Kernels::Portable),
            &mut warnings,
        )
        .unwrap();
        assert_eq!(warnings, []);
    }
}
