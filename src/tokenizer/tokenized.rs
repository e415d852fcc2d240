//! One row's tokens.

use std::ops::Range;

use crate::params::Truncation;

#[derive(Clone, Debug, PartialEq)]
pub struct Tokenized {
    pub ids: Vec<u32>,
    /// The positions to train on. Never the first: nothing predicts it.
    pub targets: Vec<Range<u32>>,
}

impl Tokenized {
    pub fn new(ids: Vec<u32>, spans: impl IntoIterator<Item = Range<u32>>) -> Tokenized {
        let length = ids.len() as u32;
        let clipped = spans.into_iter().map(|span| span.start.max(1)..span.end.min(length));
        Tokenized { ids, targets: clipped.filter(|span| !span.is_empty()).collect() }
    }

    /// A text that is trained on whole.
    pub fn whole(ids: Vec<u32>) -> Tokenized {
        Tokenized::new(ids, Some(0..u32::MAX))
    }

    pub fn target_count(&self) -> usize {
        self.targets.iter().map(ExactSizeIterator::len).sum()
    }

    /// `None` if the row is too long and such rows are dropped.
    pub fn fit(self, max_length: usize, truncation: Truncation) -> Option<Tokenized> {
        let excess = self.ids.len().saturating_sub(max_length);
        let start = match truncation {
            _ if excess == 0 => return Some(self),
            Truncation::Drop => return None,
            Truncation::Right => 0,
            Truncation::Left => excess,
        };
        let shift = |position: u32| position.saturating_sub(start as u32);
        let spans = self.targets.iter().map(|span| shift(span.start)..shift(span.end));
        Some(Tokenized::new(self.ids[start..start + max_length].to_vec(), spans))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_moves_the_targets_with_the_tokens() {
        let row = || Tokenized::new((0..10).collect(), [2..4, 5..9]);
        let right = row().fit(6, Truncation::Right).unwrap();
        assert_eq!((right.ids, right.targets), (vec![0, 1, 2, 3, 4, 5], vec![2..4, 5..6]));
        let left = row().fit(8, Truncation::Left).unwrap();
        assert_eq!((left.ids[0], left.targets), (2, vec![1..2, 3..7]));
        assert_eq!(row().fit(9, Truncation::Drop), None);
        assert_eq!(row().fit(10, Truncation::Drop), Some(row()));
    }
}
