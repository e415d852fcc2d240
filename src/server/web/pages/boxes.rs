//! Draws bounding boxes as an SVG overlay for their image.

use askama::Template;

/// The stylesheet defines this many `line-N` colours.
const COLOURS: usize = 8;

#[derive(Template)]
#[template(path = "boxes.html")]
pub struct Boxes {
    /// The image's width and height.
    sides: [u32; 2],
    boxes: Vec<BoundingBox>,
}

struct BoundingBox {
    /// The box as `[x, y, width, height]`, in the image's pixels.
    bounds: [f64; 4],
    colour: usize,
    label: String,
    is_dashed: bool,
}

impl Boxes {
    /// Takes boxes with their class indices. Beside a prediction, the ground truth is `dashed`.
    pub fn new(
        sides: [u32; 2],
        labels: &[String],
        solid: &[(usize, [f64; 4])],
        dashed: &[(usize, [f64; 4])],
    ) -> Boxes {
        let all = dashed.iter().map(|own| (own, true)).chain(solid.iter().map(|own| (own, false)));
        let boxes = all.map(|(&(class, bounds), is_dashed)| BoundingBox {
            bounds,
            colour: class % COLOURS,
            label: labels.get(class).cloned().unwrap_or_default(),
            is_dashed,
        });
        Boxes { sides, boxes: boxes.filter(|one| one.bounds[2].min(one.bounds[3]) > 0.0).collect() }
    }

    fn font_size(&self) -> f64 {
        (f64::from(self.sides[0]) / 24.0).ceil()
    }
}
