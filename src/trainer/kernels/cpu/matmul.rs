//! Fused dequantization and matrix multiplication. A thread dequantizes one block of a weight into
//! its cache and multiplies all tokens by it, so the float matrix never exists.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2, s};
use tch::Tensor;

use super::bf16::{self, Bf16};
use super::panels::Panels;
use super::weights::CHUNK;
use super::{Simd, Unwritten, Weights, blocks, starts};

/// A block of these sizes takes 192 KiB in f32, which any second-level cache holds.
const MAX_DEPTH: usize = 256;
const MAX_COLUMNS: usize = 192;
/// A block of these sizes takes 440 KiB in bf16, and processors with bf16 have at least 1 MiB of L2. A long
/// term is split so that the adapter's term fits in the same block.
const MAX_BF16_DEPTH: usize = 704;
const MAX_BF16_COLUMNS: usize = 320;
const MIN_COLUMNS: usize = 64;
/// Blocks are cut at multiples of the widest panel.
const COLUMN_UNIT: usize = 32;
/// With fewer rows, unpacking would cost a thread more than its share of the product.
const MIN_ROWS: usize = 4 * bf16::ROWS;

/// One term of a sum, which is `left` times a weight.
pub struct Term<'a> {
    pub left: ArrayView2<'a, f32>,
    pub weight: &'a dyn Weights,
    pub is_transposed: bool,
}

impl Term<'_> {
    /// Returns a function that writes one of the weight's rows as it is stored, within the block that
    /// starts at this depth and column of the product.
    fn reader(&self, depth: usize, column: usize) -> impl Fn(usize, &mut [f32]) {
        let (top, first) = if self.is_transposed { (column, depth) } else { (depth, column) };
        move |row, run| self.weight.unpack(top + row, first, run)
    }
}

pub struct Sum<'a> {
    pub columns: usize,
    pub terms: Vec<Term<'a>>,
}

/// Cuts the concatenated sums into blocks for the threads. `write` gets a block's sum by its index, and
/// the block's first row and column in that sum.
fn in_blocks(
    sums: &[Sum],
    scale: f32,
    max_columns: usize,
    write: impl Fn(usize, [usize; 2], Unwritten) -> ArrayViewMut2<f32> + Sync,
) -> Tensor {
    let threads = tch::get_num_threads() as usize;
    let rows = sums[0].terms[0].left.nrows();
    let mut widths = Vec::new();
    let mut owners = Vec::new();
    // The blocks narrow towards the end, so that no thread waits long for another's last one.
    let mut remaining: usize = sums.iter().map(|sum| sum.columns).sum();
    for (index, sum) in sums.iter().enumerate() {
        let mut first_column = 0;
        while first_column < sum.columns {
            let share = (remaining / (2 * threads))
                .next_multiple_of(COLUMN_UNIT)
                .clamp(MIN_COLUMNS, max_columns);
            let width = *widths.push_mut(share.min(sum.columns - first_column));
            owners.push((index, first_column));
            (first_column, remaining) = (first_column + width, remaining - width);
        }
    }
    let height = rows.div_ceil((2 * threads).div_ceil(widths.len())).next_multiple_of(MIN_ROWS);
    let heights = Vec::from_iter((0..rows).step_by(height).map(|top| height.min(rows - top)));
    let tops = starts(&heights);
    blocks(&heights, &widths, |[down, across], out| {
        let (index, first_column) = owners[across];
        let mut out = write(index, [tops[down], first_column], out);
        if scale != 1.0 {
            out *= scale;
        }
        out
    })
}

impl Simd {
    /// Computes each sum times `scale` in f32, and concatenates the results along the columns.
    pub fn multiply(self, sums: &[Sum], scale: f32) -> Tensor {
        in_blocks(sums, scale, MAX_COLUMNS, |index, corner, out| {
            self.write_block(&sums[index], corner, out)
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
            Panels::new(if columns.is_multiple_of(COLUMN_UNIT) { self } else { self.narrowed() });
        // Fills the panels with a slab of the weight, and gives the columns of `left` that go with
        // it.
        let unpack = |panels: &mut Panels, (term, first): (usize, usize)| {
            let term = &sum.terms[term];
            let depth = MAX_DEPTH.min(term.left.ncols() - first);
            match term.is_transposed {
                true => panels.fill_by_columns(depth, columns, term.reader(first, first_column)),
                false => panels.fill(depth, columns, term.reader(first, first_column)),
            }
            term.left.slice(s![top..top + height, first..first + depth])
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

/// The parts of a sum's terms that are unpacked together, and added up in registers. Each is a term's
/// index with a range of its depth.
type Slab = Vec<(usize, Range<usize>)>;

fn slabs_of(sum: &Sum) -> Vec<Slab> {
    let (mut slabs, mut room) = (vec![Slab::new()], MAX_BF16_DEPTH);
    for (index, term) in sum.terms.iter().enumerate() {
        let whole = term.left.ncols();
        let size = whole.div_ceil(whole.div_ceil(MAX_BF16_DEPTH - CHUNK)).next_multiple_of(CHUNK);
        for depth in (0..whole).step_by(size).map(|first| first..whole.min(first + size)) {
            if depth.len() > room {
                slabs.push(Slab::new());
                room = MAX_BF16_DEPTH;
            }
            room -= depth.len();
            slabs.last_mut().expect("there is one").push((index, depth));
        }
    }
    slabs
}

impl Bf16 {
    /// Does what [`Simd::multiply`] does with the operands rounded to bf16. The sums stay in f32.
    pub fn multiply(self, sums: &[Sum], scale: f32) -> Tensor {
        in_blocks(sums, scale, MAX_BF16_COLUMNS, |index, corner, out| {
            self.write_block(&sums[index], corner, out)
        })
    }

    fn write_block<'a>(
        self,
        sum: &Sum,
        [top, first_column]: [usize; 2],
        out: Unwritten<'a>,
    ) -> ArrayViewMut2<'a, f32> {
        let (height, columns) = out.dim();
        let mut slabs = slabs_of(sum).into_iter().map(|slab| {
            let mut panels = self.panels(slab.iter().map(|(_, depth)| depth.len()), columns);
            let lefts = Vec::from_iter(slab.into_iter().map(|(index, depth)| {
                let term = &sum.terms[index];
                panels.push(
                    depth.len(),
                    term.is_transposed,
                    &term.reader(depth.start, first_column),
                );
                term.left.slice(s![top..top + height, depth])
            }));
            (panels, lefts)
        });
        let (panels, lefts) = slabs.next().expect("a sum has a term");
        let mut out = panels.write_product(&lefts, out);
        drop(panels);
        slabs.for_each(|(panels, lefts)| panels.add_product(&lefts, out.view_mut()));
        out
    }
}
