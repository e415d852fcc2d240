//! Keeps the highest-ranked items of a stream, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub struct TopK<T> {
    /// The items with their sizes in bytes, ordered by rank and then by arrival.
    kept: BTreeMap<(u64, Reverse<usize>), (usize, T)>,
    offered: usize,
    bytes: usize,
    max_items: usize,
    max_bytes: usize,
    /// The highest rank that was dropped. Without it, small items would slip in where large ones
    /// did not fit.
    floor: Option<u64>,
}

impl<T> TopK<T> {
    /// Makes an empty selection. One item is always kept, whatever its size.
    pub fn new(max_items: usize, max_bytes: usize) -> Self {
        TopK { kept: BTreeMap::new(), offered: 0, bytes: 0, max_items, max_bytes, floor: None }
    }

    pub fn offer(&mut self, rank: u64, bytes: usize, item: impl FnOnce() -> T) {
        if Some(rank) <= self.floor {
            return;
        }
        self.offered += 1;
        self.bytes += bytes;
        self.kept.insert((rank, Reverse(self.offered)), (bytes, item()));
        while self.kept.len() > 1
            && (self.kept.len() > self.max_items || self.bytes > self.max_bytes)
        {
            let ((rank, _), (bytes, _)) = self.kept.pop_first().expect("there are several");
            self.floor = Some(rank);
            self.bytes -= bytes;
        }
    }

    /// Returns the kept items in the order that they came.
    pub fn into_items(self) -> Vec<T> {
        let by_arrival = BTreeMap::from_iter(
            self.kept.into_iter().map(|((_, Reverse(arrival)), (_, item))| (arrival, item)),
        );
        by_arrival.into_values().collect()
    }
}
