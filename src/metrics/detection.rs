//! Computes COCO's mean average precision and recall over boxes of every size, as pycocotools does.

use super::{MetricList, mean};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Object {
    pub class: usize,
    /// The box is `[left, top, width, height]`, in the image's own pixels.
    pub bounds: [f64; 4],
}

const MAX_DETECTIONS: usize = 100;

/// An image's ground-truth objects, and its predicted objects with their scores.
pub type Detections = (Vec<Object>, Vec<(Object, f64)>);

/// Returns the intersection over union of two boxes.
fn iou(a: [f64; 4], b: [f64; 4]) -> f64 {
    let shared = |axis: usize| {
        ((a[axis] + a[axis + 2]).min(b[axis] + b[axis + 2]) - a[axis].max(b[axis])).max(0.0)
    };
    let both = shared(0) * shared(1);
    both / (a[2] * a[3] + b[2] * b[3] - both)
}

/// Returns one class's 101-point average precision and its recall. A prediction matches a true box
/// whose IoU with it is at least `min_iou`.
fn precision_and_recall(images: &[Detections], class: usize, min_iou: f64) -> [f64; 2] {
    let mut matches = Vec::new();
    let mut true_count = 0;
    for (truths, predictions) in images {
        let mut unmatched = Vec::from_iter(truths.iter().filter(|truth| truth.class == class));
        let mut predictions =
            Vec::from_iter(predictions.iter().filter(|(object, _)| object.class == class));
        true_count += unmatched.len();
        predictions.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (object, score) in predictions.into_iter().take(MAX_DETECTIONS) {
            let ious = unmatched.iter().map(|truth| iou(truth.bounds, object.bounds)).enumerate();
            let best =
                ious.filter(|(_, value)| *value >= min_iou).max_by(|a, b| a.1.total_cmp(&b.1));
            matches.push((*score, best.map(|(at, _)| unmatched.remove(at)).is_some()));
        }
    }
    matches.sort_by(|a, b| b.0.total_cmp(&a.0));
    // The precision at each hit is interpolated: it becomes the best from there on.
    let hits = matches.iter().zip(1_u32..).filter(|((_, is_hit), _)| *is_hit);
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

/// Returns mAP and mAR over the IoU thresholds 0.5, 0.55, ..., 0.95, and mAP at 0.5 and 0.75.
pub fn detection(images: &[Detections]) -> MetricList {
    let classes = std::collections::BTreeSet::from_iter(
        images.iter().flat_map(|(truths, _)| truths).map(|truth| truth.class),
    );
    let at_threshold = |step: u32| {
        let each = Vec::from_iter(
            classes
                .iter()
                .map(|&class| precision_and_recall(images, class, 0.5 + 0.05 * f64::from(step))),
        );
        [0, 1].map(|metric| mean(each.iter().map(|both| both[metric])))
    };
    let all = Vec::from_iter((0..10).map(at_threshold));
    let [map, mar] = [0, 1].map(|metric| mean(all.iter().map(|both| both[metric])));
    vec![("map", map), ("map_50", all[0][0]), ("map_75", all[5][0]), ("mar", mar)]
}
