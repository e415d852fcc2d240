//! Parity checks of each fused kernel against its reference implementation. They run in the tests,
//! and on a GPU before every job.

use std::rc::Rc;

use anyhow::Result;
use nibble::model::low_bit::{GgmlType, Grid};
use nibble::msg;
use nibble::params::{Quantization, WeightFormat};
use nibble::util::env::env_var;
use nibble::util::i18n::{Message, list};
use nibble::util::random;
use tch::{Device, Kind, Tensor};

use crate::kernels::{self, Cuda, Gating, HeadLayout, Kernel, Kernels, Rotation, SeqLens, Simd};
use crate::quant::{self, QuantizedWeight};
use crate::runtime::context::{Compute, Context};
use crate::runtime::failure::{catching_panics, cause, is_out_of_memory};
use crate::runtime::tensor_io;

const KERNELS: [Kernel; 7] = [
    Kernel::Dequantize,
    Kernel::Norm,
    Kernel::Rotary,
    Kernel::Swiglu,
    Kernel::Attention,
    Kernel::CrossEntropy,
    Kernel::Assignment,
];
/// No vector or block divides these sizes, and some exceed a block's threads.
const ROWS: [i64; 3] = [1, 57, 10];
const TOKENS: i64 = 68;
const WIDTH: i64 = 301;
const HEADS: HeadLayout = HeadLayout { queries: 4, keys: 2, size: 64, window: None };

/// Returns the context with the fastest kernels that work, unless `NIBBLE_KERNELS` names others,
/// and the warnings for the user.
pub fn choose(mut context: Context) -> Result<(Context, Vec<Message>)> {
    let mut others = vec![Kernels::Portable];
    others.extend(Simd::available().map(Kernels::Cpu).filter(|_| context.device == Device::Cpu));
    let mut warnings = Vec::new();
    if let Some(name) = env_var("NIBBLE_KERNELS") {
        if let Some(&kernels) = others.iter().find(|kernels| kernels.name() == name) {
            context.kernels = kernels;
            return Ok((context, warnings));
        }
        let choices = list(others.iter().map(|kernels| kernels.name()));
        warnings.push(msg!("kernels-unknown", value = name, choices = choices));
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

/// Runs a kernel on fixed random inputs.
struct ParityCase {
    kernels: Kernels,
    kind: Kind,
    device: Device,
}

impl ParityCase {
    fn random(&self, shape: &[i64], name: &str) -> Tensor {
        tensor_io::uniform(shape, 2.0, random::stream(0, name, 0)).to(self.device)
    }

    /// Returns the step's output and the gradient of its input.
    fn forward_and_backward(
        &self,
        input: Tensor,
        step: impl FnOnce(&Tensor) -> Tensor,
    ) -> Vec<Tensor> {
        let input = input.detach().set_requires_grad(true);
        let output = step(&input);
        (&output * self.random(&output.size(), "gradient")).sum(None).backward();
        vec![output, input.grad()]
    }

    fn run(&self, kernel: Kernel) -> Vec<Tensor> {
        let &ParityCase { kernels, kind, device } = self;
        let input = |width: i64| self.random(&[TOKENS, width], "input").to_kind(kind);
        let packed = || input((HEADS.queries + 2 * HEADS.keys) * HEADS.size);
        match kernel {
            Kernel::Dequantize => [[5, 4101], [3, 512]]
                .into_iter()
                .flat_map(|shape| self.weights(shape))
                .map(|weight| weight.dequantize(kind))
                .collect(),
            Kernel::Norm => self.forward_and_backward(input(WIDTH).to_kind(Kind::Float), |input| {
                kernels::rms_norm(input, &self.random(&[WIDTH], "gain"), 0.1, kind, kernels)
            }),
            Kernel::Rotary => {
                let with = |(pairs, gain, is_interleaved)| {
                    let angles = self.random(&[TOKENS, pairs], "angles");
                    let rotation = Rotation::by(&angles, gain, is_interleaved);
                    self.forward_and_backward(packed(), |packed| {
                        rotation.apply(packed, HEADS, kernels)
                    })
                };
                let forms = [(HEADS.size / 2, 1.0, false), (13, 1.25, false), (13, 1.0, true)];
                forms.into_iter().flat_map(with).collect()
            }
            Kernel::Swiglu => {
                let with = |gating| {
                    self.forward_and_backward(input(2 * WIDTH), |both| {
                        kernels::swiglu(both, gating, kernels)
                    })
                };
                let clamped = Gating { linear: 1.7, cubic: 0.0, limit: 1.25, shift: 1.0 };
                [Gating::SILU, Gating::GELU_TANH, clamped].into_iter().flat_map(with).collect()
            }
            Kernel::Attention => {
                let cu_seqlens = Tensor::from_slice(&ROWS)
                    .cumsum(0, Kind::Int)
                    .constant_pad_nd([1, 0])
                    .to(device);
                let rows = SeqLens { lengths: ROWS.into(), cu_seqlens };
                let with = |(window, sinks): (_, Option<Tensor>)| {
                    self.forward_and_backward(packed(), |packed| {
                        HeadLayout { window, ..HEADS }.attend(
                            packed,
                            &rows,
                            sinks.as_ref(),
                            kernels,
                        )
                    })
                };
                let sinks = Some(self.random(&[HEADS.queries], "sinks"));
                [(None, None), (Some(5), None), (Some(5), sinks)]
                    .into_iter()
                    .flat_map(with)
                    .collect()
            }
            Kernel::CrossEntropy => {
                // Half of the labels are the last of the likeliest, so that some are correct and
                // some only tie.
                let logits = (input(WIDTH) * 50.0).round() / 8.0;
                let labels = -logits.flip([1]).argmax(1, false) + (WIDTH - 1);
                let _ = labels.narrow(0, 0, TOKENS / 2).fill_(7);
                // This logit overflows unless the kernel subtracts the row's maximum.
                let _ = logits.get(0).get(WIDTH - 1).fill_(200.0);
                let (_, correct) = kernels::cross_entropy(&logits, &labels, kernels);
                let mut results = self.forward_and_backward(logits, |logits| {
                    kernels::cross_entropy(logits, &labels, kernels).0
                });
                results.push(correct);
                results
            }
            Kernel::Assignment => {
                // Every row prefers the same columns, so that the augmenting paths are long.
                let costs = self.random(&[4, 12, WIDTH], "costs") / 8.0
                    + self.random(&[WIDTH], "preferences");
                let square = self.random(&[2, 9, 9], "square");
                vec![
                    kernels::assign(&costs, &[12, 0, 1, 7], kernels),
                    kernels::assign(&square, &[9, 8], kernels),
                ]
            }
        }
    }

    /// Returns a weight in each frozen format at each width, and in NF4 without double
    /// quantization.
    fn weights(&self, shape: [i64; 2]) -> Vec<Rc<dyn QuantizedWeight>> {
        let weight = self.random(&shape, "weight") / 20.0;
        let compute = Compute::native(self.kind, self.kernels);
        let formats = WeightFormat::all_widths().map(|(format, quant_bits)| Quantization {
            quant_method: Some(format.spec().method),
            quant_bits,
            ..Quantization::default()
        });
        let formats = Vec::from_iter(formats);
        let single = formats.iter().find(|format| format.is_bnb(4));
        let single = single
            .map(|format| Quantization { bnb_4bit_use_double_quant: false, ..format.clone() });
        let on_grid = |grid: Grid| {
            (shape[1] % grid.spec().block as i64 == 0).then(|| {
                let matrix = quant::round_to_grid(grid, &weight);
                Rc::new(quant::GridWeight::new(&matrix, compute, weight.device())) as _
            })
        };
        formats
            .iter()
            .chain(&single)
            .flat_map(|format| quant::quantize(&weight, format, compute))
            .chain(GgmlType::ALL.into_iter().map(Grid::Ggml).filter_map(on_grid))
            .chain(self.checkpoint_weights(shape, compute))
            .collect()
    }

    /// Returns weights in the layouts that only checkpoints come in: GPTQ's activation order, and
    /// MXFP4 if its blocks divide the rows.
    fn checkpoint_weights(
        &self,
        shape @ [outputs, inputs]: [i64; 2],
        compute: Compute,
    ) -> Vec<Rc<dyn QuantizedWeight>> {
        let below = |limit: u32, shape: &[i64], name: &str| {
            let fractions = (self.random(shape, name) + 2.0) / 4.0;
            (fractions * f64::from(limit)).clamp_max(f64::from(limit - 1)).to_kind(Kind::Uint8)
        };
        let code_type = kernels::CodeType::Integer { bits: 3, zero: 0 };
        let scales = self.random(&[outputs, 3], "scales") / 80.0;
        let scaling = quant::Scaling {
            zero_points: Some(below(8, &[outputs, 3], "zero points")),
            column_blocks: Some(below(3, &[inputs], "order").to_kind(Kind::Int)),
            ..quant::Scaling::symmetric(code_type, [1, (inputs + 2) / 3], scales)
        };
        let reordered = quant::ScaledWeight::new(&below(8, &shape, "codes"), scaling, compute);
        let mxfp4 = (inputs % 32 == 0).then(|| {
            let blocks = below(256, &[outputs, inputs / 32, 16], "blocks");
            quant::mxfp4(&blocks, &(below(4, &[outputs, inputs / 32], "exponents") + 119), compute)
        });
        [Rc::new(reordered) as _].into_iter().chain(mxfp4.flatten()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::cuda::emulator::emulate;
    use crate::quant::{Dense, Product, sums_of};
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
        for [rows, outputs, inputs] in [[1, 1, 3], [5, 33, 7], [13, 64, 320], [103, 403, 269]] {
            let products = |kernels| {
                let mut weights = ParityCase { kernels, kind: Kind::Float, device: Device::Cpu }
                    .weights([outputs, inputs]);
                for kind in [Kind::Float, Kind::BFloat16, Kind::Half] {
                    let weight = random(&[outputs, inputs], 0).to_kind(kind);
                    let compute = Compute::native(Kind::Float, kernels);
                    weights.push(Rc::new(Dense { weight, compute }));
                }
                let input = random(&[rows, inputs], 1);
                let gradient = random(&[outputs, rows], 2).tr();
                let each = weights.iter().map(|weight| vec![Product::forward(&input, &**weight)]);
                let all = weights.iter().map(|weight| Product::backward(&gradient, &**weight));
                [
                    sums_of(&Vec::from_iter(each), Kind::Float),
                    sums_of(&[all.collect()], Kind::Float),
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
