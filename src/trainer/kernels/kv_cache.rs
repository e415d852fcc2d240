//! One layer's KV cache for one sequence, and the attention that reads and extends such caches.
#![allow(unsafe_code)]

use tch::{Device, Kind, Tensor};

use super::cpu::{blocks, lanes, zeroed};
use super::cuda::{Argument, address};
use super::{Cuda, HeadLayout, Kernel, Kernels, Rotation, SeqLens, Simd, rows_of};
use crate::ffi::{values, values_mut};

/// These two must equal the constants of the same names in `attention.cu`.
const MAX_SEQUENCES: usize = 64;
const MAX_HEAD_DIM: i64 = 512;

pub struct KeyValues {
    /// These are the key heads and then the value heads, `[2 · kv_heads, capacity, head_dim]`. They are
    /// allocated at first use, and no other tensor keeps their storage.
    heads: Option<Tensor>,
    capacity: usize,
    max_length: usize,
    length: usize,
}

impl Clone for KeyValues {
    fn clone(&self) -> KeyValues {
        let mut copy = KeyValues { heads: None, ..*self };
        self.heads.iter().for_each(|heads| copy.take_over(heads));
        copy
    }
}

impl KeyValues {
    /// Makes room for `capacity` tokens. That is doubled whenever it runs out, up to `max_length`.
    pub fn with_capacity([capacity, max_length]: [usize; 2]) -> KeyValues {
        KeyValues { heads: None, capacity, max_length, length: 0 }
    }

    /// Allocates the heads, and copies the filled part of `old` to them.
    fn take_over(&mut self, old: &Tensor) {
        let shape = [old.size()[0], self.capacity as i64, old.size()[2]];
        let heads = self.heads.insert(Tensor::empty(shape, (old.kind(), old.device())));
        if self.length > 0 {
            heads.narrow(1, 0, self.length as i64).copy_(&old.narrow(1, 0, self.length as i64));
        }
    }

    fn reserve(&mut self, tokens: usize, layout: HeadLayout, like: &Tensor) {
        let needed = self.length + tokens;
        if self.heads.is_some() && needed <= self.capacity {
            return;
        }
        if needed > self.capacity {
            self.capacity = needed.max(self.max_length.min(2 * self.capacity));
        }
        let empty =
            || Tensor::empty([2 * layout.keys, 0, layout.size], (like.kind(), like.device()));
        let old = self.heads.take().unwrap_or_else(empty);
        self.take_over(&old);
    }

    fn heads(&self) -> &Tensor {
        self.heads.as_ref().expect("room has been reserved")
    }
}

/// This is `Caches` of `attention.cu`.
impl Argument for &[&mut KeyValues] {
    fn push(&self, words: &mut Vec<u64>) {
        let end = words.len() + 2 * MAX_SEQUENCES;
        for cache in *self {
            words.extend([
                address(Some(cache.heads())),
                (cache.capacity | cache.length << 32) as u64,
            ]);
        }
        words.resize(end, 0);
    }

    fn device(&self) -> Option<Device> {
        Some(self[0].heads().device())
    }
}

impl HeadLayout {
    /// Does what [`Self::attend`] does for sequences that continue their caches, and appends their
    /// keys and values to those. `rotation` is applied first, if there is one.
    pub fn attend_to_caches(
        self,
        (qkv, rotation): (&Tensor, Option<&Rotation>),
        (rows, caches): (&SeqLens, &mut [&mut KeyValues]),
        sinks: Option<&Tensor>,
        arithmetic @ (kernels, _): (Kernels, bool),
    ) -> Tensor {
        assert_eq!(rows.lengths.len(), caches.len());
        for (cache, &length) in caches.iter_mut().zip(&rows.lengths) {
            cache.reserve(length as usize, self, qkv);
        }
        let rotated =
            || rotation.map_or_else(|| qkv.contiguous(), |own| own.apply(qkv, self, kernels));
        let is_one_token_each = rows.lengths.iter().all(|&length| length == 1);
        let attended = match kernels.of(Kernel::CachedAttention) {
            Kernels::Cpu(simd) if is_one_token_each => {
                self.step_cpu(simd, &rotated(), caches, sinks)
            }
            Kernels::Cuda(cuda) if is_one_token_each && self.size <= MAX_HEAD_DIM => {
                self.step_cuda(cuda, (&qkv.contiguous(), rotation), caches, sinks)
            }
            Kernels::Cpu(_) | Kernels::Cuda(_) | Kernels::Portable => {
                let qkv = rotated();
                let new =
                    qkv.view([qkv.size()[0], -1, self.size]).narrow(1, self.queries, 2 * self.keys);
                for (cache, new) in
                    caches.iter().zip(new.transpose(0, 1).split_with_sizes(&rows.lengths, 1))
                {
                    cache.heads().narrow(1, cache.length as i64, new.size()[1]).copy_(&new);
                }
                match caches.iter().all(|cache| cache.length == 0) {
                    true => self.attend(&qkv, rows, sinks, arithmetic),
                    false => self.attend_row_by_row(&qkv, &rows.lengths, sinks, |row, _| {
                        let all = caches[row].heads().narrow(
                            1,
                            0,
                            caches[row].length as i64 + rows.lengths[row],
                        );
                        [0, self.keys]
                            .map(|first| all.narrow(0, first, self.keys).unsqueeze(0))
                            .into()
                    }),
                }
            }
        };
        for (cache, &length) in caches.iter_mut().zip(&rows.lengths) {
            cache.length += length as usize;
        }
        attended
    }

    fn step_cpu(
        self,
        simd: Simd,
        qkv: &Tensor,
        caches: &mut [&mut KeyValues],
        sinks: Option<&Tensor>,
    ) -> Tensor {
        let [queries, keys, size] =
            [self.queries, self.keys, self.size].map(|count| count as usize);
        let tokens = Vec::from_iter(values::<f32>(qkv).chunks_exact((queries + 2 * keys) * size));
        let sinks = sinks.map(values::<f32>);
        let caches = Vec::from_iter(caches.iter_mut().zip(&tokens).map(|(cache, token)| {
            let KeyValues { heads, capacity, length, .. } = cache;
            // SAFETY: no other tensor keeps the heads' storage, and only filled positions are read.
            let heads =
                unsafe { values_mut::<f32>(heads.as_mut().expect("room has been reserved")) };
            for (head, new) in heads
                .chunks_exact_mut(*capacity * size)
                .zip(token[queries * size..].chunks_exact(size))
            {
                head[*length * size..][..size].copy_from_slice(new);
            }
            (&*heads, *capacity, *length + 1)
        }));
        let (window, scale) =
            (self.window.map_or(usize::MAX, |window| window as usize), (size as f32).powf(-0.5));
        // The heads that share keys and values are one task, unless that leaves threads idle.
        let is_grouped = caches.len() * keys >= 2 * tch::get_num_threads() as usize;
        let per_task = if is_grouped { queries / keys } else { 1 };
        blocks(
            &vec![1; caches.len()],
            &vec![per_task * size; queries / per_task],
            |[row, task], out| {
                let (heads, capacity, length) = caches[row];
                let visible = |at: usize| {
                    &heads[at * capacity * size..]
                        [length.saturating_sub(window) * size..length * size]
                };
                let mut out = zeroed(out);
                let all = out.as_slice_mut().expect("it is one row").chunks_exact_mut(size);
                let mut weights = Vec::with_capacity(length + 4);
                for (head, sums) in (task * per_task..).zip(all) {
                    let shared = head / (queries / keys);
                    weights.clear();
                    simd.dots(
                        &tokens[row][head * size..][..size],
                        [shared, keys + shared].map(visible),
                        &mut weights,
                    );
                    weights.extend(sinks.map(|sinks| sinks[head] / scale));
                    simd.vectorize(
                        #[inline(always)]
                        || {
                            lanes::softmax(&mut weights, scale);
                            lanes::add_weighted(
                                sums,
                                &weights,
                                visible(keys + shared).chunks_exact(size),
                            );
                        },
                    );
                }
                out
            },
        )
    }

    fn step_cuda(
        self,
        cuda: Cuda,
        (qkv, rotation): (&Tensor, Option<&Rotation>),
        caches: &[&mut KeyValues],
        sinks: Option<&Tensor>,
    ) -> Tensor {
        let [queries, keys, size, window] =
            [self.queries, self.keys, self.size, self.window.unwrap_or(0)]
                .map(|count| count as usize);
        assert_eq!(rows_of(qkv), (caches.len(), (queries + 2 * keys) * size));
        let kind: Kind = qkv.kind();
        assert!(caches.iter().all(|cache| cache.heads().kind() == kind));
        assert!(sinks.is_none_or(|sinks| sinks.kind() == Kind::Float));
        let out =
            Tensor::empty([caches.len() as i64, self.queries * self.size], (kind, qkv.device()));
        let (angles, pairs) = rotation.map(Rotation::on_cuda).unzip();
        let [half, gap] = pairs.unwrap_or_default();
        for (index, caches) in caches.chunks(MAX_SEQUENCES).enumerate() {
            let own =
                |all: &Tensor| all.narrow(0, (index * MAX_SEQUENCES) as i64, caches.len() as i64);
            let [cos, sin] = [0, 1].map(|at| angles.map(|both| own(both[at])));
            cuda.launch(
                "attend_to_cache",
                kind,
                caches.len() * queries,
                &[
                    &own(qkv),
                    &caches,
                    &cos.as_ref(),
                    &sin.as_ref(),
                    &half,
                    &gap,
                    &sinks,
                    &queries,
                    &keys,
                    &size,
                    &window,
                    &own(&out),
                ],
            );
        }
        out
    }
}
