//! Says to which sizes a vision-language model's image processor brings an image, and which
//! placeholder tokens stand for it, as the processors of transformers do.

use serde_json::{Value, json};

use super::Preprocessing;
use crate::params::Params;

/// Idefics3 never scales an image's longer side beyond this before it cuts tiles.
const MAX_TILED_SIDE: u32 = 4096;
/// Qwen's processor refuses an image whose sides differ by a greater factor.
pub const MAX_ASPECT_RATIO: u32 = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizing {
    /// Idefics3 and SmolVLM see a square of the whole image, and before it any tiles.
    Tiles {
        /// The number of tokens for each square.
        tokens: usize,
        /// The image's longer side is first scaled to this.
        longest_edge: Option<u32>,
        splits: bool,
    },
    /// Qwen's models see an image at about its own size, within these bounds on its area.
    Native { min_pixels: u64, max_pixels: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ImageProcessor {
    /// Its `size` is the side of a tile, or under [`Sizing::Native`] of one token's square.
    pub preprocessing: Preprocessing,
    pub sizing: Sizing,
}

/// What a processor makes of one image. Each pair is a width and a height.
pub struct ImageLayout {
    /// The image is resized to each of these in turn.
    pub resizes: Vec<[u32; 2]>,
    /// The columns and rows of the tiles that it is then cut into.
    pub tiles: Option<[u32; 2]>,
    /// The number of image tokens.
    pub tokens: usize,
}

/// Returns the sides whose longer is `longer`, in the aspect ratio of `sides`. The shorter is
/// truncated, and then goes through `round`.
fn with_longer_side(sides: [u32; 2], longer: u32, round: impl Fn(u32) -> u32) -> [u32; 2] {
    let ratio = f64::from(sides[0]) / f64::from(sides[1]);
    match sides[0] >= sides[1] {
        true => [longer, round((f64::from(longer) / ratio) as u32).max(1)],
        false => [round((f64::from(longer) * ratio) as u32).max(1), longer],
    }
}

/// Rounds both sides to multiples of `step`, within bounds on the area, as Qwen's `smart_resize` does.
fn smart_resize(sides: [u32; 2], step: u32, [least, most]: [f64; 2]) -> [u32; 2] {
    let (sides, step) = (sides.map(f64::from), f64::from(step));
    let area = sides[0] * sides[1];
    let steps = sides.map(|side| (side / step).round_ties_even());
    let steps = match steps[0] * steps[1] * step * step {
        rounded if rounded > most => sides.map(|side| (side / (area / most).sqrt() / step).floor()),
        rounded if rounded < least => {
            sides.map(|side| (side * (least / area).sqrt() / step).ceil())
        }
        _ => steps,
    };
    steps.map(|count| (count.max(1.0) * step) as u32)
}

impl ImageProcessor {
    /// Applies the job's `image_size`. Without one, the model's own size is lowered if an image
    /// could take more than half of `max_length`.
    pub(super) fn for_job(self, params: &Params) -> ImageProcessor {
        let side = self.preprocessing.size;
        let room = u64::from(params.data.max_length / 2);
        let sizing = match self.sizing {
            Sizing::Tiles { tokens, longest_edge, splits } => {
                let fitting = side * (room / tokens as u64).saturating_sub(1).isqrt() as u32;
                let is_too_large = splits && longest_edge.is_some_and(|edge| edge > fitting);
                match params.data.image_size.or(is_too_large.then_some(fitting)) {
                    Some(size) => {
                        let splits = size > side;
                        Sizing::Tiles { tokens, longest_edge: splits.then_some(size), splits }
                    }
                    None => self.sizing,
                }
            }
            Sizing::Native { min_pixels, max_pixels } => {
                let fitting = max_pixels.min(room * u64::from(side).pow(2));
                let max_pixels =
                    params.data.image_size.map_or(fitting, |size| u64::from(size).pow(2));
                Sizing::Native { min_pixels: min_pixels.min(max_pixels), max_pixels }
            }
        };
        ImageProcessor { sizing, ..self }
    }

    /// Writes the sizes into the settings of the image processor, and into those of the whole processor.
    pub fn save_sizes(&self, settings: &mut Value, whole: &mut Value) {
        match self.sizing {
            Sizing::Tiles { tokens, longest_edge, splits } => {
                whole["image_seq_len"] = tokens.into();
                settings["do_image_splitting"] = splits.into();
                settings["do_resize"] = longest_edge.is_some().into();
                if let Some(edge) = longest_edge {
                    settings["size"] = json!({"longest_edge": edge});
                }
            }
            Sizing::Native { min_pixels, max_pixels } => {
                settings["size"] = json!({"shortest_edge": min_pixels, "longest_edge": max_pixels});
                settings["min_pixels"] = min_pixels.into();
                settings["max_pixels"] = max_pixels.into();
            }
        }
    }

    /// Returns whether the processor takes an image of this width and height.
    pub fn takes(&self, [width, height]: [u32; 2]) -> bool {
        match self.sizing {
            Sizing::Tiles { .. } => true,
            Sizing::Native { .. } => {
                width.max(height) <= width.min(height).saturating_mul(MAX_ASPECT_RATIO)
            }
        }
    }

    pub fn layout(&self, sides: [u32; 2]) -> ImageLayout {
        let side = self.preprocessing.size;
        match self.sizing {
            Sizing::Tiles { tokens, longest_edge, splits } => {
                let scaled = longest_edge.map(|edge| {
                    let even = with_longer_side(sides, edge, |side| side.next_multiple_of(2));
                    match even[0].max(even[1]) > MAX_TILED_SIDE {
                        true => with_longer_side(even, MAX_TILED_SIDE, |side| side),
                        false => even,
                    }
                });
                let sides = scaled.unwrap_or(sides);
                let longer = sides[0].max(sides[1]).next_multiple_of(side);
                let tiles =
                    with_longer_side(sides, longer, |side| side).map(|own| own.div_ceil(side));
                let tiles = Some(tiles).filter(|tiles| splits && *tiles != [1, 1]);
                let whole_tiles = tiles.unwrap_or([1, 1]).map(|count| count * side);
                let squares =
                    1 + tiles.map_or(0, |[columns, rows]| columns as usize * rows as usize);
                let resizes = scaled.into_iter().chain([whole_tiles]).collect();
                ImageLayout { resizes, tiles, tokens: tokens * squares }
            }
            Sizing::Native { min_pixels, max_pixels } => {
                let sides = smart_resize(sides, side, [min_pixels as f64, max_pixels as f64]);
                let tokens = sides.iter().map(|own| (own / side) as usize).product();
                ImageLayout { resizes: vec![sides], tiles: None, tokens }
            }
        }
    }

    /// Returns the text that the processor puts in place of an image's one `token` in a chat.
    pub fn placeholder(&self, layout: &ImageLayout, token: &str) -> String {
        match self.sizing {
            Sizing::Tiles { tokens, .. } => {
                let (border, square) = ("<fake_token_around_image>", token.repeat(tokens));
                let tiles = layout.tiles.map(|[columns, rows]| {
                    let tile = |row, column| format!("{border}<row_{row}_col_{column}>{square}");
                    let row =
                        |row| String::from_iter((1..=columns).map(|column| tile(row, column)));
                    String::from_iter((1..=rows).map(|at| row(at) + "\n")) + "\n"
                });
                format!("{}{border}<global-img>{square}{border}", tiles.unwrap_or_default())
            }
            Sizing::Native { .. } => token.repeat(layout.tokens),
        }
    }

    /// Returns the most pixels that go through the encoder at once, in a row of `length` tokens.
    pub fn most_pixels(&self, length: usize) -> u64 {
        let square = u64::from(self.preprocessing.size).pow(2);
        match self.sizing {
            Sizing::Tiles { .. } => square,
            Sizing::Native { max_pixels, .. } => max_pixels.min(square * length as u64),
        }
    }
}
