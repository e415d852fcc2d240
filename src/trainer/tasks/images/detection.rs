//! Object detection with DETR's set prediction loss (Carion et al., 2020).
//!
//! Hungarian matching gives each true object one query, and the other queries should predict "no
//! object". The model's outputs are `[images, queries, classes + 1 + 4]`: the logits, and then a
//! box as its centre and size. The weights `λ` come from the model's configuration.
//!
//! ```text
//! cost = λ_l1 ‖box - true box‖₁ - λ_giou GIoU - λ_class p(true class)
//! loss = λ_class Σ w CE(logits, class) / Σ w
//!      + Σ_matched (λ_l1 ‖box - true box‖₁ + λ_giou (1 - GIoU)) / objects
//! ```
//!
//! `w` is `no_object` for an unmatched query and 1 for a matched one.

use std::collections::BTreeMap;

use anyhow::Result;
use nibble::data::image::Picture;
use nibble::metrics::{self, MetricList, Object};
use nibble::model::vision::ImageModelConfig;
use nibble::model::vision::detr::DetectorWeights;
use serde_json::{Value, json};
use tch::{Device, Kind, Reduction, Tensor};

use super::{ImageMicroBatch, Objective};
use crate::ffi::upload;
use crate::kernels;
use crate::runtime::context::Context;
use crate::tasks::objectives::{IGNORE_INDEX, number};

/// An object that is less likely than this is listed, but neither counted nor drawn.
const SCORE_THRESHOLD: f64 = 0.5;

pub struct Detection {
    labels: Vec<String>,
    weights: DetectorWeights,
    context: Context,
}

/// A micro-batch's true objects on the device, with each image padded to the same number of slots.
struct Targets {
    /// The number of objects in each image.
    counts: Vec<i64>,
    /// The class in each slot, as `[images, slots]`.
    classes: Tensor,
    /// Each box's centre and size as fractions of its image, as `[images, slots, 4]`.
    boxes: Tensor,
    /// The slots that hold an object, as indices into the flattened `[images, slots]`.
    filled: Tensor,
}

impl Targets {
    /// An image keeps at most one object for each query.
    fn new(micro_batch: &ImageMicroBatch, queries: usize, context: Context) -> Targets {
        let objects = Vec::from_iter(
            micro_batch
                .truths
                .iter()
                .map(|truth| &truth.objects()[..truth.objects().len().min(queries)]),
        );
        let slots = objects.iter().map(|own| own.len()).max().unwrap_or(0).max(1);
        let mut classes = vec![0; objects.len() * slots];
        let mut boxes = vec![[0.0; 4]; objects.len() * slots];
        let mut filled = Vec::new();
        for (image, (own, sides)) in objects.iter().zip(&micro_batch.sides).enumerate() {
            let [image_width, image_height] = sides.map(f64::from);
            for (slot, object) in (image * slots..).zip(*own) {
                let [x, y, width, height] = object.bounds;
                let fractions = [
                    (x + width / 2.0) / image_width,
                    (y + height / 2.0) / image_height,
                    width / image_width,
                    height / image_height,
                ];
                boxes[slot] = fractions.map(|fraction| fraction as f32);
                classes[slot] = object.class as i64;
                filled.push(slot as i64);
            }
        }
        Targets {
            counts: objects.iter().map(|own| own.len() as i64).collect(),
            classes: context.indices(&classes).view([-1, slots as i64]),
            boxes: upload(&Tensor::from_slice(boxes.as_flattened()), context.device).view([
                -1,
                slots as i64,
                4,
            ]),
            filled: context.indices(&filled),
        }
    }

    /// Takes the filled slots out of a tensor of `[images, slots, …]`.
    fn unpadded(&self, padded: &Tensor) -> Tensor {
        padded.flatten(0, 1).index_select(0, &self.filled)
    }
}

/// Returns the L1 distance and the generalized IoU (Rezatofighi et al., 2019) of boxes of `[…, 4]`,
/// given as centres and sizes. `GIoU = IoU - (enclosing - union) / enclosing`.
fn l1_and_giou(a: &Tensor, b: &Tensor) -> [Tensor; 2] {
    let corners = |boxes: &Tensor| {
        [-0.5, 0.5].map(|side| boxes.narrow(-1, 0, 2) + boxes.narrow(-1, 2, 2) * side)
    };
    let area = |sides: Tensor| sides.select(-1, 0) * sides.select(-1, 1);
    let [a_from, a_to] = corners(a);
    let [b_from, b_to] = corners(b);
    let intersection = area((a_to.minimum(&b_to) - a_from.maximum(&b_from)).clamp_min(0.0));
    let union = area(a.narrow(-1, 2, 2)) + area(b.narrow(-1, 2, 2)) - &intersection;
    let enclosing = area(a_to.maximum(&b_to) - a_from.minimum(&b_from));
    [
        (a - b).abs().sum_dim_intlist(-1, false, None),
        intersection / &union - (&enclosing - union) / enclosing,
    ]
}

/// Returns the objects of a prediction, each with its score.
fn objects_in<'a>(
    prediction: &'a Value,
    labels: &'a [String],
) -> impl Iterator<Item = (Object, f64)> + 'a {
    prediction["objects"].as_array().into_iter().flatten().filter_map(|object| {
        let class = labels.iter().position(|label| object["label"] == *label)?;
        Some((
            Object { class, bounds: std::array::from_fn(|at| number(&object["bbox"][at])) },
            number(&object["score"]),
        ))
    })
}

pub fn confident_objects(prediction: &Value, labels: &[String]) -> Vec<Object> {
    objects_in(prediction, labels)
        .filter(|(_, score)| *score >= SCORE_THRESHOLD)
        .map(|(object, _)| object)
        .collect()
}

/// Counts the classes, and formats them as `cat × 2, dog × 1`.
pub fn format_counts(classes: impl Iterator<Item = usize>, labels: &[String]) -> String {
    let mut counts = BTreeMap::new();
    classes.for_each(|class| *counts.entry(class).or_insert(0) += 1);
    nibble::util::i18n::list(
        counts.into_iter().map(|(class, count)| format!("{} × {count}", labels[class])),
    )
}

impl Detection {
    pub fn new(classifier: &ImageModelConfig, context: Context) -> Detection {
        Detection {
            labels: classifier.labels(),
            weights: DetectorWeights::of(&classifier.config),
            context,
        }
    }

    /// Splits the outputs into the logits and the boxes.
    fn split(&self, outputs: &Tensor) -> [Tensor; 2] {
        let classes = self.labels.len() as i64 + 1;
        [outputs.narrow(-1, 0, classes), outputs.narrow(-1, classes, 4)]
    }

    /// Returns the query that each object gets, as an index into the flattened `[images, queries]`.
    fn match_queries(&self, outputs: &Tensor, targets: &Targets) -> Tensor {
        let (images, queries, _) = outputs.size3().expect("it has three axes");
        let [logits, boxes] = self.split(&outputs.detach());
        let [class_weight, l1_weight, giou_weight] = self.weights.matching;
        // Each term of the cost is `[images, slots, queries]`.
        let [l1, giou] = l1_and_giou(&boxes.unsqueeze(1), &targets.boxes.unsqueeze(2));
        let classes = targets.classes.unsqueeze(2).expand([-1, -1, queries], false);
        let probability = logits.softmax(2, None).transpose(1, 2).gather(1, &classes, false);
        let costs = l1 * l1_weight - giou * giou_weight - probability * class_weight;
        let first_queries =
            Tensor::arange(images, (Kind::Int64, outputs.device())).unsqueeze(1) * queries;
        targets.unpadded(
            &(kernels::assign(&costs, &targets.counts, self.context.kernels) + first_queries),
        )
    }
}

impl Objective for Detection {
    fn loss(&self, outputs: &Tensor, micro_batch: &ImageMicroBatch) -> Tensor {
        let queries = outputs.size()[1] as usize;
        let targets = Targets::new(micro_batch, queries, self.context);
        let matched = self.match_queries(outputs, &targets);
        let [logits, boxes] = self.split(&outputs.flatten(0, 1));
        let DetectorWeights { loss: loss_weights, no_object, .. } = self.weights;

        // The class after the last label means that a query found nothing.
        let no_object_class = self.labels.len();
        let target_classes = Tensor::full(
            [logits.size()[0]],
            no_object_class as i64,
            (Kind::Int64, logits.device()),
        )
        .index_copy(0, &matched, &targets.unpadded(&targets.classes));
        let class_weights =
            Tensor::from_slice(&[vec![1.0; no_object_class], vec![no_object as f32]].concat());
        let class_weights = upload(&class_weights, logits.device());
        let class_loss = logits.cross_entropy_loss(
            &target_classes,
            Some(class_weights),
            Reduction::Sum,
            IGNORE_INDEX,
            0.0,
        );
        let [l1, giou] =
            l1_and_giou(&boxes.index_select(0, &matched), &targets.unpadded(&targets.boxes));
        let box_loss =
            l1.sum(None) * loss_weights[1] + (1.0_f64 - giou).sum(None) * loss_weights[2];

        // Each term is a mean over the whole step, however that is cut into micro-batches. The loop
        // divides by the images, which the last factor undoes.
        let images = micro_batch.step_objects.len() as f64;
        let objects =
            micro_batch.step_objects.iter().map(|&count| count.min(queries)).sum::<usize>() as f64;
        let total_class_weight = objects + (images * queries as f64 - objects) * no_object;
        (class_loss * loss_weights[0] / total_class_weight + box_loss / objects.max(1.0)) * images
    }

    /// Lists one object for each query, in descending order of score.
    fn predictions(&self, outputs: &Tensor, micro_batch: &ImageMicroBatch) -> Result<Vec<Value>> {
        let [logits, boxes] = self.split(&outputs.to(Device::Cpu).to_kind(Kind::Double));
        let (scores, classes) =
            logits.softmax(2, None).narrow(2, 0, self.labels.len() as i64).max_dim(2, false);
        let prediction = |(image, &[width, height]): (i64, &[u32; 2])| {
            let scores = Vec::<f64>::try_from(scores.get(image))?;
            let classes = Vec::<i64>::try_from(classes.get(image))?;
            let boxes = Vec::<Vec<f64>>::try_from(
                boxes.get(image)
                    * Tensor::from_slice(&[width, height, width, height].map(f64::from)),
            )?;
            let mut order = Vec::from_iter(0..scores.len());
            order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            let object = |&query: &usize| {
                let own = &boxes[query];
                let bounds = [own[0] - own[2] / 2.0, own[1] - own[3] / 2.0, own[2], own[3]]
                    .map(|at| (at * 100.0).round() / 100.0);
                let label = &self.labels[classes[query] as usize];
                json!({"label": label, "score": scores[query], "bbox": bounds})
            };
            let confident = order
                .iter()
                .filter(|&&query| scores[query] >= SCORE_THRESHOLD)
                .map(|&query| classes[query] as usize);
            Ok(json!({
                "output": format_counts(confident, &self.labels),
                "width": width,
                "height": height,
                "objects": Value::from_iter(order.iter().map(object)),
            }))
        };
        (0..).zip(&micro_batch.sides).map(prediction).collect()
    }

    fn metrics(&self, scored: &[(&Picture, Value)]) -> MetricList {
        let image = |(picture, found): &(&Picture, Value)| {
            (picture.truth.objects().to_vec(), objects_in(found, &self.labels).collect())
        };
        metrics::detection(&Vec::from_iter(scored.iter().map(image)))
    }
}
