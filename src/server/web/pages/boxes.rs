//! Boxes, drawn over their image.

use askama::Template;

/// As many as the stylesheet has.
const COLOURS: usize = 8;

#[derive(Template)]
#[template(path = "boxes.html")]
pub struct Boxes {
    /// The image's width and height.
    sides: [u32; 2],
    drawn: Vec<Drawn>,
}

struct Drawn {
    bounds: [f64; 4],
    colour: usize,
    label: String,
    is_dashed: bool,
}

impl Boxes {
    /// Each box has its class's number. The dashed ones are the true ones, beside a prediction.
    pub fn new(
        sides: [u32; 2],
        labels: &[String],
        solid: &[(usize, [f64; 4])],
        dashed: &[(usize, [f64; 4])],
    ) -> Boxes {
        let all = dashed.iter().map(|own| (own, true)).chain(solid.iter().map(|own| (own, false)));
        let drawn = all.map(|(&(class, bounds), is_dashed)| Drawn {
            bounds,
            colour: class % COLOURS,
            label: labels.get(class).cloned().unwrap_or_default(),
            is_dashed,
        });
        Boxes {
            sides,
            drawn: drawn.filter(|drawn| drawn.bounds[2].min(drawn.bounds[3]) > 0.0).collect(),
        }
    }

    fn letter(&self) -> f64 {
        (f64::from(self.sides[0]) / 24.0).ceil()
    }
}
