//! Defines the ground truth of an image: a class, a number or boxes.

use serde_json::Value;

use crate::data::Fields;
use crate::metrics::Object;
use crate::msg;
use crate::util::i18n::Message;

/// Boxes are often drawn a pixel beyond the edge.
const MARGIN: f64 = 1.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Truth {
    /// The image is only to be predicted.
    #[default]
    None,
    Class(usize),
    Number(f64),
    Objects(Vec<Object>),
}

/// Returns a row's boxes, in the order of its classes.
pub fn boxes(values: &serde_json::Map<String, Value>) -> Option<Vec<[f64; 4]>> {
    serde_json::from_value(values.get("objects")?["bbox"].clone()).ok()
}

/// Clips a box, `[left, top, width, height]` in pixels, to its image. Returns what is left of it,
/// if anything, and a warning if it was empty, outside or cut by more than the margin.
pub fn clip(
    bounds: [f64; 4],
    [width, height]: [u32; 2],
    name: &str,
) -> (Option<[f64; 4]>, Option<Message>) {
    let [x, y, box_width, box_height] = bounds;
    let frame = [width, height].map(f64::from);
    let [left, top, right, bottom] = [(x, 0), (y, 1), (x + box_width, 0), (y + box_height, 1)]
        .map(|(at, axis)| at.clamp(0.0, frame[axis]));
    let inside = [left, top, right - left, bottom - top];
    let bounds_text = format!("{bounds:?}").replace(".0,", ",").replace(".0]", "]");
    if box_width.min(box_height) <= 0.0 || box_width.max(box_height) <= 1.0 {
        return (None, Some(msg!("box-empty", name = name, bounds = bounds_text)));
    }
    let size = format!("{width} × {height}");
    if inside[2].min(inside[3]) <= 0.0 {
        return (None, Some(msg!("box-outside", name = name, bounds = bounds_text, size = size)));
    }
    let is_cut = box_width - inside[2] > MARGIN || box_height - inside[3] > MARGIN;
    (
        Some(inside),
        is_cut.then(|| msg!("box-clipped", name = name, bounds = bounds_text, size = size)),
    )
}

impl Truth {
    /// Reads the label of the image called `name`. `number` gives a class's index.
    pub(super) fn of(
        fields: &Fields,
        name: &str,
        number: impl Fn(&String) -> Option<usize>,
    ) -> Result<Truth, Message> {
        let number = |class| {
            number(class).ok_or_else(|| msg!("image-class-unknown", name = name, class = class))
        };
        if let Some(boxes) = boxes(&fields.values) {
            let object = |(class, bounds)| Ok(Object { class: number(class)?, bounds });
            return fields
                .classes
                .iter()
                .zip(boxes)
                .map(object)
                .collect::<Result<_, _>>()
                .map(Truth::Objects);
        }
        match (fields.values.get("target").and_then(Value::as_f64), fields.classes.first()) {
            (Some(target), _) => Ok(Truth::Number(target)),
            (None, class) => {
                number(class.ok_or_else(|| msg!("image-no-class", name = name))?).map(Truth::Class)
            }
        }
    }

    pub fn class(&self) -> usize {
        if let Truth::Class(class) = self { *class } else { 0 }
    }

    pub fn number(&self) -> f64 {
        if let Truth::Number(number) = self { *number } else { f64::NAN }
    }

    pub fn objects(&self) -> &[Object] {
        if let Truth::Objects(objects) = self { objects } else { &[] }
    }
}
