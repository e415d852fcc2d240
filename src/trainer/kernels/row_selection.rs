//! Selects rows of a matrix, as `index_select` does. The fused backward pass adds up the gradients of a
//! row's copies in f32 and in a fixed order, where libtorch would use atomic additions.

use tch::{Device, Tensor};

use super::{Kernel, Kernels, rows_of};
use crate::ffi::{upload, values, with_backward};

pub struct RowSelection {
    /// This lists the one source of each row of the result.
    forward: Table,
    /// This lists the copies of each row of the input.
    backward: Table,
}

/// For each of `rows` rows, a list of rows to add up. The table begins with where each list starts in
/// it, and where the last one ends.
struct Table {
    entries: Tensor,
    rows: usize,
}

impl Table {
    fn new<'a>(lists: impl ExactSizeIterator<Item = &'a [i64]> + Clone, device: Device) -> Table {
        let rows = lists.len();
        let mut entries = vec![rows as i64 + 1];
        lists.clone().for_each(|list| entries.push(entries[entries.len() - 1] + list.len() as i64));
        entries.extend(lists.flatten());
        Table { entries: upload(&Tensor::from_slice(&entries), device), rows }
    }

    fn sum_rows(&self, input: &Tensor, kernels: Kernels) -> Tensor {
        let input = input.contiguous();
        let width = rows_of(&input).1;
        match kernels {
            Kernels::Cpu(simd) => {
                let (entries, input) = (values::<i64>(&self.entries), values::<f32>(&input));
                simd.rows(
                    (self.rows, width),
                    #[inline(always)]
                    |row, out| {
                        for &source in &entries[entries[row] as usize..entries[row + 1] as usize] {
                            for (out, value) in
                                out.iter_mut().zip(&input[source as usize * width..])
                            {
                                *out += value;
                            }
                        }
                    },
                )
            }
            Kernels::Cuda(cuda) => {
                let out =
                    Tensor::empty([self.rows as i64, width as i64], (input.kind(), input.device()));
                cuda.launch(
                    "sum_rows",
                    input.kind(),
                    self.rows,
                    &[&input, &self.entries, &width, &out],
                );
                out
            }
            Kernels::Portable => unreachable!("the reference is `index_select`"),
        }
    }
}

impl RowSelection {
    /// Selects the rows at `indices` from matrices of `rows` rows.
    pub fn new(indices: &[i64], rows: usize, device: Device) -> RowSelection {
        let mut copies = vec![Vec::new(); rows];
        (0..).zip(indices).for_each(|(copy, &row)| copies[row as usize].push(copy));
        RowSelection {
            forward: Table::new(indices.chunks(1), device),
            backward: Table::new(copies.iter().map(Vec::as_slice), device),
        }
    }

    pub fn apply(&self, input: &Tensor, kernels: Kernels) -> Tensor {
        let RowSelection { forward, backward } = self;
        assert_eq!(rows_of(input).0, backward.rows);
        match kernels.of(Kernel::RowSelection) {
            Kernels::Portable => {
                let count = forward.rows as i64;
                input.index_select(0, &forward.entries.narrow(0, count + 1, count))
            }
            fused @ (Kernels::Cpu(_) | Kernels::Cuda(_)) => {
                let backward = Table { entries: backward.entries.shallow_clone(), ..*backward };
                with_backward(
                    &[input],
                    || forward.sum_rows(input, fused),
                    move |gradient| vec![backward.sum_rows(&gradient, fused)],
                )
            }
        }
    }
}
