//! Fused dequantization and matrix multiplication. A thread dequantizes one block of a weight into
//! its cache and multiplies all tokens by it, so the float matrix never exists.

use ndarray::{ArrayView2, ArrayViewMut2, s};
use tch::Tensor;

use super::panels::Panels;
use super::{Simd, Unwritten, blocks, starts};

/// A block of these sizes takes 192 KiB, which any second-level cache holds.
const MAX_DEPTH: usize = 256;
const MAX_COLUMNS: usize = 192;
const MIN_COLUMNS: usize = 64;
/// Blocks are cut at multiples of the widest panel.
const COLUMN_UNIT: usize = 32;
/// With fewer rows, unpacking would cost a thread more than its share of the product.
const MIN_ROWS: usize = 48;

/// Writes a run of a row-major matrix as floats, from the flat index given. A run never crosses a
/// row's end.
pub type Unpack<'a> = Box<dyn Fn(usize, &mut [f32]) + Sync + 'a>;

/// One term of a sum, which is `left` times a weight.
pub struct Term<'a> {
    pub left: ArrayView2<'a, f32>,
    pub weight: Unpack<'a>,
    pub is_transposed: bool,
}

pub struct Sum<'a> {
    pub columns: usize,
    pub terms: Vec<Term<'a>>,
}

impl Simd {
    /// Computes each sum, and concatenates the results along the columns.
    pub fn multiply(self, sums: &[Sum]) -> Tensor {
        let threads = tch::get_num_threads() as usize;
        let rows = sums[0].terms[0].left.nrows();
        let mut widths = Vec::new();
        let mut owners = Vec::new();
        // The blocks narrow towards the end, so that no thread waits long for another's last one.
        let mut remaining: usize = sums.iter().map(|sum| sum.columns).sum();
        for sum in sums {
            let mut first_column = 0;
            while first_column < sum.columns {
                let share = (remaining / (2 * threads))
                    .next_multiple_of(COLUMN_UNIT)
                    .clamp(MIN_COLUMNS, MAX_COLUMNS);
                let width = *widths.push_mut(share.min(sum.columns - first_column));
                owners.push((sum, first_column));
                (first_column, remaining) = (first_column + width, remaining - width);
            }
        }
        let height = rows.div_ceil((2 * threads).div_ceil(widths.len())).next_multiple_of(MIN_ROWS);
        let heights = Vec::from_iter((0..rows).step_by(height).map(|top| height.min(rows - top)));
        let tops = starts(&heights);
        blocks(&heights, &widths, |[down, across], out| {
            let (sum, first_column) = owners[across];
            self.write_block(sum, [tops[down], first_column], out)
        })
    }

    fn write_block<'a>(
        self,
        sum: &Sum,
        [top, first_column]: [usize; 2],
        out: Unwritten<'a>,
    ) -> ArrayViewMut2<'a, f32> {
        let (height, columns) = out.dim();
        // An adapter's rank would leave half of a wide panel empty.
        let mut panels =
            Panels::new(Simd { is_wide: self.is_wide && columns.is_multiple_of(COLUMN_UNIT) });
        // Fills the panels with a slab of the weight, and gives the columns of `left` that go with
        // it.
        let unpack = |panels: &mut Panels, (term, first): (usize, usize)| {
            let Term { left, weight, is_transposed } = &sum.terms[term];
            let depth = MAX_DEPTH.min(left.ncols() - first);
            if *is_transposed {
                let read = |column, run: &mut [f32]| {
                    weight((first_column + column) * left.ncols() + first, run)
                };
                panels.fill_by_columns(depth, columns, read);
            } else {
                panels.fill(depth, columns, |row, run| {
                    weight((first + row) * sum.columns + first_column, run)
                });
            }
            left.slice(s![top..top + height, first..first + depth])
        };
        let terms = sum.terms.iter().enumerate();
        let mut slabs = terms.flat_map(|(at, term)| {
            (0..term.left.ncols()).step_by(MAX_DEPTH).map(move |first| (at, first))
        });
        let left = unpack(&mut panels, slabs.next().expect("a sum has a term"));
        let mut out = panels.write_product(left, out);
        for slab in slabs {
            let left = unpack(&mut panels, slab);
            panels.add_product(left, out.view_mut());
        }
        out
    }
}
