//! Computes once the tokens with which several rows of a batch begin, such as a system prompt or the
//! prompt of a preference pair. In a causal model their states are equal in every layer, so the loss
//! and the gradients are those of the whole rows.

use std::rc::Rc;

use tch::Tensor;

use crate::kernels::{Kernels, RowSelection};
use crate::runtime::context::Context;

/// Sharing costs two copies in each layer, which pay off if this fraction of the tokens are repeats.
const MIN_REPEATED: f64 = 0.02;

pub struct SharedPrefixes {
    /// This is the index of each token of the whole rows among the distinct tokens.
    pub distinct_of: Vec<i64>,
    /// This is the place in the whole rows where each distinct token first stands.
    pub first_occurrences: Vec<i64>,
    selections: [Rc<RowSelection>; 2],
    kernels: Kernels,
}

/// Returns how many of a row's first tokens some earlier row has too, and that row's index.
pub fn shared_length<T: PartialEq>(row: &[T], earlier: &[&[T]]) -> (usize, usize) {
    let common =
        |other: &&[T]| row.iter().zip(*other).take_while(|(own, other)| own == other).count();
    earlier.iter().map(common).zip(0..).max().unwrap_or_default()
}

impl SharedPrefixes {
    /// `ids` holds rows of `lengths` tokens. This returns `None` if they have too little in common.
    pub fn find(mut ids: &[i64], lengths: &[i64], context: Context) -> Option<SharedPrefixes> {
        let (mut distinct_of, mut first_occurrences) = (Vec::new(), Vec::new());
        let (mut rows, mut starts) = (Vec::new(), Vec::new());
        for &length in lengths {
            let row = ids.split_off(..length as usize).expect("the lengths add up to the tokens");
            let (shared, source) = shared_length(row, &rows);
            starts.push(distinct_of.len());
            distinct_of.extend_from_within(starts[source]..starts[source] + shared);
            for _ in shared..row.len() {
                first_occurrences.push(distinct_of.len() as i64);
                distinct_of.push(first_occurrences.len() as i64 - 1);
            }
            rows.push(row);
        }
        let (all, distinct) = (distinct_of.len(), first_occurrences.len());
        ((all - distinct) as f64 >= MIN_REPEATED * all as f64).then(|| SharedPrefixes {
            selections: [(&distinct_of, distinct), (&first_occurrences, all)]
                .map(|(indices, rows)| RowSelection::new(indices, rows, context.device).into()),
            distinct_of,
            first_occurrences,
            kernels: context.kernels,
        })
    }

    /// Turns a matrix with a row for each distinct token into one for the whole rows.
    pub fn expand(&self, distinct: &Tensor) -> Tensor {
        self.selections[0].apply(distinct, self.kernels)
    }

    /// Returns the selection that [`Self::expand`] applies.
    pub fn expansion(&self) -> Rc<RowSelection> {
        Rc::clone(&self.selections[0])
    }

    /// Undoes [`Self::expand`].
    pub(super) fn collapse(&self, whole: &Tensor) -> Tensor {
        self.selections[1].apply(whole, self.kernels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cpu;

    #[test]
    fn a_row_shares_with_the_earlier_row_that_is_most_like_it() {
        let ids = [1, 2, 3, 1, 4, 5, 1, 4, 6, 1, 2, 7, 4];
        let shared = SharedPrefixes::find(&ids, &[3, 3, 3, 2, 2], cpu()).unwrap();
        assert_eq!(shared.distinct_of, [0, 1, 2, 0, 3, 4, 0, 3, 5, 0, 1, 6, 7]);
        assert_eq!(shared.first_occurrences, [0, 1, 2, 4, 5, 8, 11, 12]);
        assert!(SharedPrefixes::find(&[1, 2, 3, 2], &[2, 2], cpu()).is_none());
    }
}
