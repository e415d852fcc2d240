//! Cross-entropy from logits, `logsumexp(logits) − logits[label]`, with no tensor of
//! log-probabilities in between. It must match PyTorch's `cross_entropy` with `reduction="none"`.

use tch::{Kind, Reduction, Tensor};

use super::cpu::lanes::{exp, log_sum_exp, max};
use super::{Cuda, Kernel, Kernels, Simd, rows_of};
use crate::ffi::{values, with_backward};

/// The fused kernels find three statistics for each row: its loss, 1 if its label is the first
/// argmax, and its logsumexp.
const ROW_STATS: usize = 3;

/// Returns each row's loss, and 1 where its label is its argmax. `logits` is
/// `[tokens, vocabulary]`, and `labels` is `[tokens]`.
pub fn cross_entropy(logits: &Tensor, labels: &Tensor, kernels: Kernels) -> (Tensor, Tensor) {
    let logits = logits.contiguous();
    let rows = Rows { logits: logits.detach(), labels: labels.contiguous() };
    match kernels.of(Kernel::CrossEntropy) {
        Kernels::Cpu(simd) => by_row(&logits, rows.forward_cpu(simd), move |stats, upstream| {
            rows.backward_cpu(simd, stats, upstream)
        }),
        Kernels::Cuda(cuda) => by_row(&logits, rows.forward_cuda(cuda), move |stats, upstream| {
            rows.backward_cuda(cuda, stats, upstream)
        }),
        Kernels::Portable => (
            logits.to_kind(Kind::Float).cross_entropy_loss::<Tensor>(
                labels,
                None,
                Reduction::None,
                -100,
                0.0,
            ),
            logits.argmax(1, false).eq_tensor(labels).to_kind(Kind::Float),
        ),
    }
}

fn by_row(
    logits: &Tensor,
    stats: Tensor,
    backward: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'static,
) -> (Tensor, Tensor) {
    let [losses, correct] = [0, 1].map(|column| stats.select(1, column));
    let backward = move |upstream: Tensor| vec![backward(&stats, &upstream.contiguous())];
    (with_backward(&[logits], || losses, backward), correct)
}

struct Rows {
    logits: Tensor,
    labels: Tensor,
}

impl Rows {
    fn forward_cpu(&self, simd: Simd) -> Tensor {
        let (rows, width) = rows_of(&self.logits);
        let logits = values::<f32>(&self.logits);
        let labels = values::<i64>(&self.labels);
        simd.summaries(
            (rows, width),
            #[inline(always)]
            |row| -> [f32; ROW_STATS] {
                let logits = &logits[row * width..][..width];
                let label = labels[row] as usize;
                let max_logit = max(logits);
                let logsumexp = log_sum_exp(logits, max_logit);
                let is_argmax = logits[label] == max_logit && max(&logits[..label]) < max_logit;
                [logsumexp - logits[label], is_argmax.into(), logsumexp]
            },
        )
    }

    fn backward_cpu(&self, simd: Simd, stats: &Tensor, upstream: &Tensor) -> Tensor {
        let [logits, stats, upstream] = [&self.logits, stats, upstream].map(values::<f32>);
        let labels = values::<i64>(&self.labels);
        simd.rows(
            rows_of(&self.logits),
            #[inline(always)]
            |row, out| {
                let logits = &logits[row * out.len()..];
                let (logsumexp, upstream) = (stats[row * ROW_STATS + 2], upstream[row]);
                for (out, logit) in out.iter_mut().zip(logits) {
                    *out = exp(logit - logsumexp) * upstream;
                }
                out[labels[row] as usize] -= upstream;
            },
        )
    }

    fn forward_cuda(&self, cuda: Cuda) -> Tensor {
        let Rows { logits, labels } = self;
        let (rows, width) = rows_of(&self.logits);
        let stats = Tensor::empty([rows as i64, ROW_STATS as i64], (Kind::Float, logits.device()));
        cuda.launch("cross_entropy", logits.kind(), rows, &[logits, labels, &width, &stats]);
        stats
    }

    fn backward_cuda(&self, cuda: Cuda, stats: &Tensor, upstream: &Tensor) -> Tensor {
        let Rows { logits, labels } = self;
        let (rows, width) = rows_of(&self.logits);
        let out = self.logits.empty_like();
        cuda.launch(
            "cross_entropy_backward",
            logits.kind(),
            rows,
            &[logits, labels, stats, upstream, &width, &out],
        );
        out
    }
}
