//! Cross-entropy from logits, with no tensor of log-probabilities in between.

use tch::{Kind, Reduction, Tensor};

use super::cpu::lanes::{exp, log_sum_exp, max};
use super::{Cuda, Kernel, Kernels, Simd, rows_of};
use crate::ffi::{values, with_backward};

/// What the fused forms find for each row: its loss, 1 if its label is the first of the likeliest, and the logarithm of
/// its softmax's divisor.
const FIGURES: usize = 3;

/// The summed loss, and how many labels are the likeliest.
pub fn cross_entropy(logits: &Tensor, labels: &Tensor, kernels: Kernels) -> (Tensor, Tensor) {
    let logits = logits.contiguous();
    let rows = Rows { logits: logits.detach(), labels: labels.contiguous() };
    match kernels.of(Kernel::CrossEntropy) {
        Kernels::Cpu(simd) => total(&logits, rows.forward_cpu(simd), move |figures, upstream| {
            rows.backward_cpu(simd, figures, upstream)
        }),
        Kernels::Cuda(cuda) => total(&logits, rows.forward_cuda(cuda), move |figures, upstream| {
            rows.backward_cuda(cuda, figures, upstream)
        }),
        Kernels::Portable => (
            logits.to_kind(Kind::Float).cross_entropy_loss::<Tensor>(
                labels,
                None,
                Reduction::Sum,
                -100,
                0.0,
            ),
            logits.argmax(1, false).eq_tensor(labels).sum(Kind::Float),
        ),
    }
}

fn total(
    logits: &Tensor,
    figures: Tensor,
    backward: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'static,
) -> (Tensor, Tensor) {
    let sums = figures.sum_dim_intlist(0, false, None);
    (
        with_backward(
            &[logits],
            || sums.get(0),
            move |upstream| vec![backward(&figures, &upstream)],
        ),
        sums.get(1),
    )
}

struct Rows {
    logits: Tensor,
    labels: Tensor,
}

impl Rows {
    fn forward_cpu(&self, simd: Simd) -> Tensor {
        let ((rows, width), logits, labels) =
            (rows_of(&self.logits), values::<f32>(&self.logits), values::<i64>(&self.labels));
        simd.summaries(
            (rows, width),
            #[inline(always)]
            |row| -> [f32; FIGURES] {
                let (logits, label) = (&logits[row * width..][..width], labels[row] as usize);
                let most = max(logits);
                let divisor = log_sum_exp(logits, most);
                let is_likeliest = logits[label] == most && max(&logits[..label]) < most;
                [divisor - logits[label], is_likeliest.into(), divisor]
            },
        )
    }

    fn backward_cpu(&self, simd: Simd, figures: &Tensor, upstream: &Tensor) -> Tensor {
        let ([logits, figures], labels) =
            ([&self.logits, figures].map(values::<f32>), values::<i64>(&self.labels));
        let upstream = upstream.double_value(&[]) as f32;
        simd.rows(
            rows_of(&self.logits),
            #[inline(always)]
            |row, out| {
                let (logits, divisor) = (&logits[row * out.len()..], figures[row * FIGURES + 2]);
                for (out, logit) in out.iter_mut().zip(logits) {
                    *out = exp(logit - divisor) * upstream;
                }
                out[labels[row] as usize] -= upstream;
            },
        )
    }

    fn forward_cuda(&self, cuda: Cuda) -> Tensor {
        let (Rows { logits, labels }, (rows, width)) = (self, rows_of(&self.logits));
        let figures = Tensor::empty([rows as i64, FIGURES as i64], (Kind::Float, logits.device()));
        cuda.launch("cross_entropy", logits.kind(), rows, &[logits, labels, &width, &figures]);
        figures
    }

    fn backward_cuda(&self, cuda: Cuda, figures: &Tensor, upstream: &Tensor) -> Tensor {
        let (Rows { logits, labels }, (rows, width), out) =
            (self, rows_of(&self.logits), self.logits.empty_like());
        cuda.launch(
            "cross_entropy_backward",
            logits.kind(),
            rows,
            &[logits, labels, figures, upstream, &width, &out],
        );
        out
    }
}
