//! Runs each kernel on fixed random inputs, whichever implementation it has.

use std::rc::Rc;

use nibble::model::low_bit::{GgmlType, Grid};
use nibble::params::{Quantization, WeightFormat};
use nibble::util::random;
use tch::{Device, Kind, Tensor};

use crate::kernels::{
    self, Gating, HeadLayout, Kernel, Kernels, KeyValues, Rotation, RowSelection, SeqLens,
};
use crate::quant::{self, Dense, Product, QuantizedWeight, Sums};
use crate::runtime::context::Compute;
use crate::runtime::tensor_io;

/// No vector or block divides these sizes, and some exceed a block's threads.
pub const ROWS: [i64; 3] = [1, 57, 10];
pub const TOKENS: i64 = 68;
const WIDTH: i64 = 301;
/// Rows of the second width are moved in vectors of eight.
const WIDTHS: [i64; 2] = [WIDTH, 72];
pub const HEADS: HeadLayout = HeadLayout { queries: 4, keys: 2, size: 64, window: None };

pub struct ParityCase {
    pub kernels: Kernels,
    pub kind: Kind,
    pub device: Device,
}

impl ParityCase {
    fn random(&self, shape: &[i64], name: &str) -> Tensor {
        tensor_io::uniform(shape, 2.0, random::stream(0, name, 0)).to(self.device)
    }

    /// Returns the step's output and the gradient of its input.
    pub fn forward_and_backward(
        &self,
        input: Tensor,
        step: impl FnOnce(&Tensor) -> Tensor,
    ) -> Vec<Tensor> {
        let input = input.detach().set_requires_grad(true);
        let output = step(&input);
        (&output * self.random(&output.size(), "gradient")).sum(None).backward();
        vec![output, input.grad()]
    }

    pub fn run(&self, kernel: Kernel) -> Vec<Tensor> {
        let &ParityCase { kernels, kind, device } = self;
        let input = |width: i64| self.random(&[TOKENS, width], "input").to_kind(kind);
        let packed = || input((HEADS.queries + 2 * HEADS.keys) * HEADS.size);
        match kernel {
            Kernel::Dequantize => [[5, 4101], [3, 512]]
                .into_iter()
                .map(|shape| self.weights(shape))
                .flat_map(|weights| {
                    let all = Vec::from_iter(weights.iter().map(|weight| &**weight));
                    let stacked = quant::dequantize_stacked(&all[..3], kind);
                    Vec::from_iter(
                        all.iter().map(|weight| weight.dequantize(kind)).chain([stacked]),
                    )
                })
                .collect(),
            Kernel::Matvec => {
                [(1, WIDTH), (6, 320)].map(|(tokens, width)| self.matvec(tokens, width)).into()
            }
            Kernel::Norm => {
                let with = |width| {
                    let gain = self.random(&[width], "gain");
                    let plain = self
                        .forward_and_backward(input(width).to_kind(Kind::Float), |input| {
                            kernels::rms_norm(input, &gain, 0.1, kind, kernels)
                        });
                    let [stream, gain] = [self.random(&[TOKENS, width], "stream"), gain]
                        .map(|own| own.set_requires_grad(true));
                    let added = self.forward_and_backward(input(width), |addend| {
                        let [sum, normed] = kernels::add_and_rms_norm(
                            &stream,
                            Some(addend),
                            &gain,
                            0.1,
                            kind,
                            kernels,
                        );
                        sum + normed
                    });
                    plain.into_iter().chain(added).chain([stream.grad(), gain.grad()])
                };
                WIDTHS.into_iter().flat_map(with).collect()
            }
            Kernel::RowSelection => {
                let selection = RowSelection::new(&[3, 0, 3, 67, 3], TOKENS as usize, device);
                let with = |width| {
                    self.forward_and_backward(input(width), |rows| selection.apply(rows, kernels))
                };
                WIDTHS.into_iter().flat_map(with).collect()
            }
            Kernel::CachedAttention => {
                let sinks = Some(self.random(&[HEADS.queries], "sinks"));
                [(None, None, 32, false), (Some(5), sinks, 13, true)]
                    .map(|(window, sinks, pairs, is_interleaved)| {
                        let rotation =
                            Rotation::by(&self.random(&[3, pairs], "angles"), 1.0, is_interleaved);
                        self.attend_to_caches(
                            HeadLayout { window, ..HEADS },
                            &rotation,
                            sinks.as_ref(),
                        )
                    })
                    .into()
            }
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
                let with = |(gating, width): (_, i64)| {
                    self.forward_and_backward(input(2 * width), |both| {
                        kernels::swiglu(both, gating, kernels)
                    })
                };
                let clamped = Gating { linear: 1.7, cubic: 0.0, limit: 1.25, shift: 1.0 };
                [(Gating::SILU, WIDTHS[1]), (Gating::GELU_TANH, WIDTH), (clamped, WIDTH)]
                    .into_iter()
                    .flat_map(with)
                    .collect()
            }
            Kernel::Attention => {
                let rows = self.rows(&ROWS);
                let with = |(window, sinks): (_, Option<Tensor>)| {
                    self.forward_and_backward(packed(), |packed| {
                        HeadLayout { window, ..HEADS }.attend(
                            packed,
                            &rows,
                            sinks.as_ref(),
                            (kernels, false),
                        )
                    })
                };
                let sinks = Some(self.random(&[HEADS.queries], "sinks"));
                [(None, None), (Some(5), None), (Some(5), sinks)]
                    .into_iter()
                    .flat_map(with)
                    .collect()
            }
            Kernel::CrossEntropy => WIDTHS
                .into_iter()
                .flat_map(|width| {
                    // Half of the labels are the last of the likeliest, so that some are correct and
                    // some only tie.
                    let logits = (input(width) * 50.0).round() / 8.0;
                    let labels = -logits.flip([1]).argmax(1, false) + (width - 1);
                    let _ = labels.narrow(0, 0, TOKENS / 2).fill_(7);
                    // This logit overflows unless the kernel subtracts the row's maximum.
                    let _ = logits.get(0).get(width - 1).fill_(200.0);
                    let (_, correct) = kernels::cross_entropy(&logits, &labels, kernels);
                    let mut results = self.forward_and_backward(logits, |logits| {
                        kernels::cross_entropy(logits, &labels, kernels).0
                    });
                    results.push(correct);
                    results
                })
                .collect(),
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

    pub fn rows(&self, lengths: &[i64]) -> SeqLens {
        let ends = Tensor::from_slice(lengths).cumsum(0, Kind::Int);
        SeqLens {
            expansion: None,
            lengths: lengths.into(),
            cu_seqlens: ends.constant_pad_nd([1, 0]).to(self.device),
        }
    }

    /// Multiplies by two float weights as one, with an adapter's term. `Kernel::Dequantize` checks how
    /// the other layouts are read.
    fn matvec(&self, tokens: i64, width: i64) -> Tensor {
        let compute = Compute::native(self.kind, self.kernels);
        let [first, second, up] =
            [([11, width], Kind::BFloat16), ([2, width], Kind::Float), ([13, 8], self.kind)].map(
                |(shape, kind)| Dense {
                    weight: self.random(&shape, "weight").to_kind(kind),
                    compute,
                },
            );
        let [input, reduced] =
            [width, 8].map(|width| self.random(&[tokens, width], "input").to_kind(self.kind));
        let stacked: Vec<&dyn QuantizedWeight> = vec![&first, &second];
        let joined = Dense { weight: quant::dequantize_stacked(&stacked, Kind::Float), compute };
        let bases = if quant::can_stack(&stacked).is_some() { stacked } else { vec![&joined as _] };
        let terms = vec![Product::new(&input, bases, true), Product::forward(&reduced, &up)];
        Sums { scale: 0.5, is_decoding: true, ..Sums::new(self.kind) }.of(&[terms])
    }

    /// Returns two steps' results for three sequences, one of which outgrows its cache.
    fn attend_to_caches(
        &self,
        heads: HeadLayout,
        rotation: &Rotation,
        sinks: Option<&Tensor>,
    ) -> Tensor {
        let packed = |tokens: i64, name| {
            self.random(&[tokens, (heads.queries + 2 * heads.keys) * heads.size], name)
                .to_kind(self.kind)
        };
        let mut caches = [8, 300, 10].map(|capacity| KeyValues::with_capacity([capacity, 300]));
        let mut attend = |qkv, lengths: &[i64], kernels| {
            heads.attend_to_caches(
                qkv,
                (&self.rows(lengths), &mut caches.each_mut()),
                sinks,
                (kernels, false),
            )
        };
        let inputs = [packed(270, "prompts"), packed(3, "first"), packed(3, "second")];
        let _ = attend((&inputs[0], None), &[1, 259, 10], Kernels::Portable);
        Tensor::cat(
            &[1, 2].map(|step| attend((&inputs[step], Some(rotation)), &[1; 3], self.kernels)),
            0,
        )
    }

    /// Returns a weight in each frozen format at each width, and in NF4 without double
    /// quantization.
    pub fn weights(&self, shape: [i64; 2]) -> Vec<Rc<dyn QuantizedWeight>> {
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
