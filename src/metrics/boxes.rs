//! COCO's mean average precision and recall, over boxes of every size.

use super::{Figures, mean};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Object {
    pub class: usize,
    /// Left, top, width and height, in the image's own pixels.
    pub bounds: [f64; 4],
}

const MOST_PER_IMAGE: usize = 100;

/// An image's true objects; and those that were found, each with its score.
pub type Detections = (Vec<Object>, Vec<(Object, f64)>);

fn overlap(a: [f64; 4], b: [f64; 4]) -> f64 {
    let shared = |axis: usize| {
        ((a[axis] + a[axis + 2]).min(b[axis] + b[axis + 2]) - a[axis].max(b[axis])).max(0.0)
    };
    let both = shared(0) * shared(1);
    both / (a[2] * a[3] + b[2] * b[3] - both)
}

/// One class's average precision and its recall, where a box must overlap a true one by `least`.
fn precision_and_recall(images: &[Detections], class: usize, least: f64) -> [f64; 2] {
    let (mut verdicts, mut true_count) = (Vec::new(), 0);
    for (truths, found) in images {
        let mut open = Vec::from_iter(truths.iter().filter(|truth| truth.class == class));
        let mut found = Vec::from_iter(found.iter().filter(|(object, _)| object.class == class));
        true_count += open.len();
        found.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (object, score) in found.into_iter().take(MOST_PER_IMAGE) {
            let overlaps =
                open.iter().map(|truth| overlap(truth.bounds, object.bounds)).enumerate();
            let best =
                overlaps.filter(|(_, share)| *share >= least).max_by(|a, b| a.1.total_cmp(&b.1));
            verdicts.push((*score, best.map(|(at, _)| open.remove(at)).is_some()));
        }
    }
    verdicts.sort_by(|a, b| b.0.total_cmp(&a.0));
    // The precision at each hit, and then the best from there on.
    let hits = verdicts.iter().zip(1_u32..).filter(|((_, is_hit), _)| *is_hit);
    let mut precisions = Vec::from_iter(
        hits.zip(1_u32..).map(|((_, rank), hits)| f64::from(hits) / f64::from(rank)),
    );
    (1..precisions.len())
        .rev()
        .for_each(|at| precisions[at - 1] = precisions[at - 1].max(precisions[at]));
    let recall = |hits: usize| hits as f64 / true_count as f64;
    let at_recall = |step: u32| {
        (0..precisions.len())
            .find(|at| recall(at + 1) >= f64::from(step) * 0.01)
            .map_or(0.0, |at| precisions[at])
    };
    [mean((0..=100).map(at_recall)), recall(precisions.len())]
}

pub fn detection(images: &[Detections]) -> Figures {
    let classes = std::collections::BTreeSet::from_iter(
        images.iter().flat_map(|(truths, _)| truths).map(|truth| truth.class),
    );
    let at_overlap = |step: u32| {
        let each = Vec::from_iter(
            classes
                .iter()
                .map(|&class| precision_and_recall(images, class, 0.5 + 0.05 * f64::from(step))),
        );
        [0, 1].map(|figure| mean(each.iter().map(|both| both[figure])))
    };
    let all = Vec::from_iter((0..10).map(at_overlap));
    let [map, mar] = [0, 1].map(|figure| mean(all.iter().map(|both| both[figure])));
    vec![("map", map), ("map_50", all[0][0]), ("map_75", all[5][0]), ("mar", mar)]
}
