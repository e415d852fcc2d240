//! DETR's loss: each true object is matched to the query that suits it best, and the other queries should find nothing.

use std::collections::BTreeMap;

use anyhow::Result;
use nibble::images::{Object, Picture};
use nibble::metrics::{self, Figures};
use nibble::vision::Classifier;
use nibble::vision::detr::DetectorWeights;
use pathfinding::prelude::{Matrix, kuhn_munkres_min};
use serde_json::{Value, json};
use tch::{Device, Kind, Reduction, Tensor};

use super::{Images, Objective};
use crate::tasks::objectives::number;

/// An object that is less likely than this is listed, but neither counted nor drawn.
const SURE: f64 = 0.5;
/// The matching takes whole numbers.
const COST_STEPS: f64 = 1e9;

pub struct Detection {
    labels: Vec<String>,
    weights: DetectorWeights,
}

/// Of boxes as centres and sizes, in the last axis: their distance, and their generalised overlap.
fn compare(a: &Tensor, b: &Tensor) -> [Tensor; 2] {
    let corners = |boxes: &Tensor| [-0.5, 0.5].map(|side| boxes.narrow(-1, 0, 2) + boxes.narrow(-1, 2, 2) * side);
    let area = |sides: Tensor| sides.select(-1, 0) * sides.select(-1, 1);
    let ([a_from, a_to], [b_from, b_to]) = (corners(a), corners(b));
    let both = area((a_to.minimum(&b_to) - a_from.maximum(&b_from)).clamp_min(0.0));
    let either = area(a.narrow(-1, 2, 2)) + area(b.narrow(-1, 2, 2)) - &both;
    let hull = area(a_to.maximum(&b_to) - a_from.minimum(&b_from));
    [(a - b).abs().sum_dim_intlist(-1, false, None), both / &either - (&hull - either) / hull]
}

/// Those of a prediction, each with its score.
fn objects_in<'a>(prediction: &'a Value, labels: &'a [String]) -> impl Iterator<Item = (Object, f64)> + 'a {
    prediction["objects"].as_array().into_iter().flatten().filter_map(|object| {
        let class = labels.iter().position(|label| object["label"] == *label)?;
        Some((
            Object { class, bounds: std::array::from_fn(|at| number(&object["bbox"][at])) },
            number(&object["score"]),
        ))
    })
}

pub fn sure_objects(prediction: &Value, labels: &[String]) -> Vec<Object> {
    objects_in(prediction, labels).filter(|(_, score)| *score >= SURE).map(|(object, _)| object).collect()
}

/// `cat × 2, dog × 1`
pub fn tally(classes: impl Iterator<Item = usize>, labels: &[String]) -> String {
    let mut counts = BTreeMap::new();
    classes.for_each(|class| *counts.entry(class).or_insert(0) += 1);
    nibble::i18n::list(counts.into_iter().map(|(class, count)| format!("{} × {count}", labels[class])))
}

impl Detection {
    pub fn new(classifier: &Classifier) -> Detection {
        Detection { labels: classifier.labels(), weights: DetectorWeights::of(&classifier.config) }
    }

    /// The logits and the boxes.
    fn split(&self, outputs: &Tensor) -> [Tensor; 2] {
        let classes = self.labels.len() as i64 + 1;
        [outputs.narrow(-1, 0, classes), outputs.narrow(-1, classes, 4)]
    }

    /// For one image, on the host: the query that each object gets.
    fn assign(&self, outputs: &Tensor, classes: &Tensor, truths: &Tensor) -> Vec<usize> {
        let ([logits, boxes], [of_class, of_distance, of_overlap]) = (self.split(outputs), self.weights.matching);
        let [distance, overlap] = compare(&boxes.unsqueeze(0), &truths.unsqueeze(1));
        let costs = distance * of_distance
            - overlap * of_overlap
            - logits.softmax(1, None).tr().index_select(0, classes) * of_class;
        let whole = (costs.to_kind(Kind::Double).nan_to_num(0.0, 0.0, 0.0) * COST_STEPS).to_kind(Kind::Int64);
        let rows = Vec::<Vec<i64>>::try_from(whole.contiguous()).expect("it is a matrix");
        kuhn_munkres_min(&Matrix::from_rows(rows).expect("it is a matrix")).1
    }
}

impl Objective for Detection {
    fn loss(&self, outputs: &Tensor, batch: &Images) -> Tensor {
        let (queries, on_host, nothing) =
            (outputs.size()[1] as usize, outputs.detach().to(Device::Cpu), self.labels.len());
        let mut wanted = vec![nothing as i64; batch.truths.len() * queries];
        let (mut matched, mut true_boxes) = (Vec::new(), Vec::new());
        for (image, (truth, sides)) in batch.truths.iter().zip(&batch.sides).enumerate() {
            let (objects, [across, down]) =
                (&truth.objects()[..truth.objects().len().min(queries)], sides.map(f64::from));
            if objects.is_empty() {
                continue;
            }
            let as_shares = |&Object { bounds: [x, y, width, height], .. }: &Object| {
                [(x + width / 2.0) / across, (y + height / 2.0) / down, width / across, height / down]
                    .map(|share| share as f32)
            };
            let boxes = Vec::from_iter(objects.iter().flat_map(as_shares));
            let classes = Vec::from_iter(objects.iter().map(|object| object.class as i64));
            let own = self.assign(
                &on_host.get(image as i64),
                &Tensor::from_slice(&classes),
                &Tensor::from_slice(&boxes).view([-1, 4]),
            );
            for (query, class) in own.into_iter().zip(classes) {
                wanted[image * queries + query] = class;
                matched.push((image * queries + query) as i64);
            }
            true_boxes.extend(boxes);
        }
        let ([logits, boxes], device, DetectorWeights { loss: shares, no_object, .. }) =
            (self.split(&outputs.flatten(0, 1)), outputs.device(), self.weights);
        let class_weights = Tensor::from_slice(&[vec![1.0; nothing], vec![no_object as f32]].concat()).to(device);
        let of_classes = logits.cross_entropy_loss(
            &Tensor::from_slice(&wanted).to(device),
            Some(class_weights),
            Reduction::Sum,
            -100,
            0.0,
        );
        let truths = Tensor::from_slice(&true_boxes).view([matched.len() as i64, 4]).to(device);
        let [distance, overlap] = compare(&boxes.index_select(0, &Tensor::from_slice(&matched).to(device)), &truths);
        let of_boxes = distance.sum(None) * shares[1] + (1.0_f64 - overlap).sum(None) * shares[2];

        // Each term is a mean over the whole step, however that is split.
        let (images, objects) = (
            batch.step_objects.len() as f64,
            batch.step_objects.iter().map(|&count| count.min(queries)).sum::<usize>() as f64,
        );
        let all_weights = objects + (images * queries as f64 - objects) * no_object;
        (of_classes * shares[0] / all_weights + of_boxes / objects.max(1.0)) * images
    }

    /// One object for each query, likeliest first.
    fn predictions(&self, outputs: &Tensor, batch: &Images) -> Result<Vec<Value>> {
        let [logits, boxes] = self.split(&outputs.to(Device::Cpu).to_kind(Kind::Double));
        let (scores, classes) = logits.softmax(2, None).narrow(2, 0, self.labels.len() as i64).max_dim(2, false);
        let prediction = |(image, &[width, height]): (i64, &[u32; 2])| {
            let (scores, classes) =
                (Vec::<f64>::try_from(scores.get(image))?, Vec::<i64>::try_from(classes.get(image))?);
            let boxes = Vec::<Vec<f64>>::try_from(
                boxes.get(image) * Tensor::from_slice(&[width, height, width, height].map(f64::from)),
            )?;
            let mut order = Vec::from_iter(0..scores.len());
            order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            let object = |&query: &usize| {
                let own = &boxes[query];
                let bounds = [own[0] - own[2] / 2.0, own[1] - own[3] / 2.0, own[2], own[3]]
                    .map(|at| (at * 100.0).round() / 100.0);
                json!({"label": self.labels[classes[query] as usize], "score": scores[query], "bbox": bounds})
            };
            let sure = order.iter().filter(|&&query| scores[query] >= SURE).map(|&query| classes[query] as usize);
            Ok(
                json!({"output": tally(sure, &self.labels), "width": width, "height": height, "objects": Value::from_iter(order.iter().map(object))}),
            )
        };
        (0..).zip(&batch.sides).map(prediction).collect()
    }

    fn metrics(&self, scored: &[(&Picture, Value)]) -> Figures {
        let image = |(picture, found): &(&Picture, Value)| {
            (picture.truth.objects().to_vec(), objects_in(found, &self.labels).collect())
        };
        metrics::detection(&Vec::from_iter(scored.iter().map(image)))
    }
}
