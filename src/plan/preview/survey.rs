//! Gathers a split's statistics and examples in one pass, in bounded memory.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hasher};

use ::image::ImageFormat;
use rand::RngExt;

use super::tokens::{Tokenizer, Tokens};
use super::{Depth, EXAMPLES_SHOWN, Stream};
use crate::data::text::TopK;
use crate::data::{Example, Fields, Place, Row, classes, image};
use crate::io::archive::Entry;
use crate::msg;
use crate::params::{Objective, Task};
use crate::plan::preflight::CancelCheck;
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::{Message, excerpt, list};
use crate::util::random;

const SKIPS_KEPT: usize = 1000;
const BAD_BOXES_NAMED: usize = 5;
const THUMBNAILS_PER_ROW: usize = 4;
const SHARED_KEPT: usize = 20;
const MAX_CLASSES: usize = 10_000;
/// At most this many validation rows are compared with the training rows.
const MAX_HASHES: usize = 200_000;
/// A seeded sample of at most this many rows and bytes is tokenized.
const SAMPLE_ROWS: usize = 2000;
const SAMPLE_BYTES: usize = 3 << 20;
/// The longest rows are tokenized too, since the sample would miss them.
const LONGEST_ROWS: usize = 16;
const LONGEST_BYTES: usize = 1 << 20;
/// The examples are looked for among this many usable rows.
const EXAMPLES_WITHIN: usize = 200;
/// A quick preview decodes this many pixels of each split. Opening an image costs `PIXELS_PER_FILE`
/// of them.
const QUICK_PIXELS: u64 = 300_000_000;
const PIXELS_PER_FILE: u64 = 10_000;
/// An image that is still on the Hub takes as long as one this large.
const PIXELS_PER_DOWNLOAD: u64 = QUICK_PIXELS / 30;
const THUMBNAIL_SIDE: u32 = 224;

#[derive(Default)]
pub struct Survey {
    pub name: String,
    /// The encoding of the split's first file, if that is a text file.
    pub encoding: Option<&'static str>,
    pub rows: usize,
    pub skipped_rows: usize,
    /// The first skipped rows, each with its reason.
    pub skipped: Vec<(Place, Message)>,
    /// An estimate of how many of `rows` are skipped too, from the sample that was tokenized.
    pub likely_skipped: usize,
    /// The first usable rows.
    pub examples: Vec<PreviewRow>,
}

pub struct PreviewRow {
    pub place: Place,
    pub example: Example,
    /// The row's image as a small JPEG.
    pub thumbnails: Vec<Vec<u8>>,
    /// The row's tokens. This is empty where there is no tokenizer.
    pub pieces: Vec<super::Piece>,
}

impl Survey {
    pub(super) fn skip(&mut self, place: Place, reason: Message) {
        self.skipped_rows += 1;
        self.skipped.extend((self.skipped.len() < SKIPS_KEPT).then_some((place, reason)));
    }
}

/// The training rows that the validation split has too.
#[derive(Default)]
pub struct SharedRows {
    pub count: usize,
    /// The places of the first few, in training and in validation.
    pub places: Vec<[Place; 2]>,
}

/// Finds the training rows that duplicate a validation row, by their hashes.
#[derive(Default)]
pub struct Duplicates {
    places: HashMap<u64, Place>,
    pub shared: SharedRows,
}

impl Duplicates {
    pub fn remember(&mut self, content_hash: u64, place: &Place) {
        if self.places.len() < MAX_HASHES {
            self.places.entry(content_hash).or_insert_with(|| place.clone());
        }
    }

    pub fn compare(&mut self, content_hash: u64, place: &Place) {
        if let Some(other) = self.places.get(&content_hash) {
            self.shared.count += 1;
            self.shared.places.extend(
                (self.shared.places.len() < SHARED_KEPT).then(|| [place.clone(), other.clone()]),
            );
        }
    }
}

/// Hashes an example's content, ignoring its id and the name of its image file.
fn content_hash(example: &Example, image: Option<u64>) -> u64 {
    let mut hasher = DefaultHasher::new();
    let bytes = match example {
        Example::Fields(Fields { values, chat, .. }) => {
            let read = values.iter().filter(|(key, _)| *key != "id" && *key != "image");
            serde_json::to_vec(&(Vec::from_iter(read), chat))
        }
        other => serde_json::to_vec(other),
    };
    hasher.write(&bytes.unwrap_or_default());
    hasher.write_u64(image.unwrap_or(0));
    hasher.finish()
}

/// A callback that is given each usable row's hash.
type OnHash<'a> = &'a mut dyn FnMut(u64, &Place);

pub struct Surveyor<'a> {
    pub classes: BTreeMap<String, [usize; 2]>,
    task: Task,
    tokenizer: Option<&'a Tokenizer>,
    depth: Depth,
    check_cancelled: CancelCheck<'a>,
    has_more_classes: bool,
    /// Whether some row has no class, from which even a single class can be told apart.
    has_classless_row: bool,
    images_unchecked: usize,
    /// An image that is not opened is taken to be as large as the last one that was.
    last_sides: [u32; 2],
    /// The number of faulty boxes, and warnings about the first few.
    bad_boxes: (usize, Vec<Message>),
}

impl<'a> Surveyor<'a> {
    pub fn new(
        task: Task,
        tokenizer: Option<&'a Tokenizer>,
        depth: Depth,
        check_cancelled: CancelCheck<'a>,
    ) -> Self {
        let classes = BTreeMap::new();
        Surveyor {
            classes,
            task,
            tokenizer,
            depth,
            check_cancelled,
            has_more_classes: false,
            has_classless_row: false,
            images_unchecked: 0,
            last_sides: [1; 2],
            bad_boxes: Default::default(),
        }
    }

    /// Reads a whole split. `side` is 0 for training and 1 for validation.
    pub(super) fn survey(
        &mut self,
        Stream { name, field, encoding, rows }: Stream,
        side: usize,
        mut on_hash: Option<OnHash>,
    ) -> Result<(Survey, Option<Tokens>), FieldError> {
        let mut survey = Survey { name, encoding, ..Survey::default() };
        let mut sample = TopK::new(SAMPLE_ROWS, SAMPLE_BYTES);
        let mut draws = random::stream(0, "preview", 0);
        let mut longest = TopK::new(LONGEST_ROWS, LONGEST_BYTES);
        let mut pixels = 0;
        for row in rows {
            (self.check_cancelled)().at(field)?;
            let is_shown = survey.examples.len() < EXAMPLES_SHOWN && survey.rows < EXAMPLES_WITHIN;
            let Row { place, content } = row.at(field)?.and_then(|mut example| {
                let seen = self.decode_images(&mut example, is_shown, &mut pixels)?;
                Ok((example, seen))
            });
            let (example, DecodedImages { hash, thumbnails, is_unchecked }) = match content {
                Ok(usable) => usable,
                // A row whose image could not be downloaded is not at fault.
                Err(failure) if !failure.kind.is_user_mistake() => {
                    return Err(place.say(failure)).at(field);
                }
                Err(reason) => {
                    survey.skip(place, reason);
                    continue;
                }
            };
            // Some of the first rows prove unusable only once they are tokenized.
            let pieces =
                self.tokenizer.filter(|_| is_shown).map(|tokenizer| tokenizer.pieces(&example));
            if is_shown && let Ok(pieces) = pieces.transpose() {
                let pieces = pieces.unwrap_or_default();
                survey.examples.push(PreviewRow {
                    place: place.clone(),
                    example: example.clone(),
                    thumbnails,
                    pieces,
                });
            }
            survey.rows += 1;
            self.count_classes(&example, side);
            // Two books share many a line, and that is no leak.
            if let Some(on_hash) = on_hash
                .as_mut()
                .filter(|_| !is_unchecked && !matches!(example, Example::Line { .. }))
            {
                on_hash(content_hash(&example, hash), &place);
            }
            if self.tokenizer.is_some() {
                let bytes = example.bytes();
                let row = || Row { place: place.clone(), content: Ok(example.clone()) };
                sample.offer(draws.random(), bytes, row);
                longest.offer(bytes as u64, bytes, row);
            }
        }
        let tokens = self.tokenizer.map(|tokenizer| {
            tokenizer.measure(sample.into_items(), longest.into_items(), &mut survey)
        });
        survey.skipped.sort_by(|a, b| a.0.cmp(&b.0));
        Ok((survey, tokens))
    }

    /// Decodes the row's images, if there is time, and leaves their sizes in the example.
    fn decode_images(
        &mut self,
        example: &mut Example,
        is_shown: bool,
        pixels: &mut u64,
    ) -> Result<DecodedImages, Message> {
        let mut decoded = DecodedImages::default();
        let Example::Fields(Fields { values, images, previewed_sides, .. }) = example else {
            return Ok(decoded);
        };
        decoded.is_unchecked =
            !images.is_empty() && self.depth == Depth::Quick && *pixels > QUICK_PIXELS;
        self.images_unchecked += usize::from(decoded.is_unchecked);
        for image in images {
            let file = std::mem::replace(image, Entry::in_memory(image.name.clone(), Vec::new()));
            if decoded.is_unchecked {
                previewed_sides.push(self.last_sides);
                continue;
            }
            *pixels += if file.needs_download() { PIXELS_PER_DOWNLOAD } else { PIXELS_PER_FILE };
            let (picture, hash) = image::read(&file)?;
            *pixels += picture.len() as u64 / 3;
            self.last_sides = *previewed_sides.push_mut(picture.dimensions().into());
            for bounds in image::boxes(values).into_iter().flatten() {
                let Some(note) = image::clip(bounds, self.last_sides, &file.name).1 else {
                    continue;
                };
                self.bad_boxes.0 += 1;
                self.bad_boxes.1.extend((self.bad_boxes.0 <= BAD_BOXES_NAMED).then_some(note));
            }
            decoded.hash = Some(decoded.hash.unwrap_or(0).rotate_left(1) ^ hash);
            let thumbnail = || image::thumbnail(&picture, THUMBNAIL_SIDE, ImageFormat::Jpeg);
            let has_room = is_shown && decoded.thumbnails.len() < THUMBNAILS_PER_ROW;
            decoded.thumbnails.extend(has_room.then(thumbnail));
        }
        if let [[width, height]] = previewed_sides[..]
            && !decoded.is_unchecked
        {
            values
                .extend([("width".to_owned(), width.into()), ("height".to_owned(), height.into())]);
        }
        Ok(decoded)
    }

    fn count_classes(&mut self, example: &Example, side: usize) {
        let Example::Fields(Fields { classes, .. }) = example else { return };
        self.has_classless_row |= classes.is_empty();
        for class in classes {
            let class = excerpt(class);
            if self.classes.len() < MAX_CLASSES || self.classes.contains_key(&class) {
                self.classes.entry(class).or_default()[side] += 1;
            } else {
                self.has_more_classes = true;
            }
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = Message> {
        let unseen = Vec::from_iter(
            self.classes.iter().filter(|(_, [train, _])| *train == 0).map(|(class, _)| class),
        );
        let counts = self.classes.iter().map(|(class, [train, _])| (class.as_str(), *train));
        let doubts = classes::warnings(self.task, counts);
        let is_lone = self.classes.len() == 1
            && !self.has_classless_row
            && self.task.spec().objective != Objective::Detection;
        [
            self.has_more_classes.then(|| msg!("data-many-classes", limit = MAX_CLASSES)),
            (!unseen.is_empty() && !self.has_more_classes)
                .then(|| msg!("data-classes-unseen", classes = excerpt(&list(unseen)))),
            is_lone.then(|| msg!("data-one-class")),
            (self.images_unchecked > 0)
                .then(|| msg!("images-trusted", count = self.images_unchecked)),
            (self.bad_boxes.0 > 0).then(|| msg!("boxes-faulty-in-all", count = self.bad_boxes.0)),
        ]
        .into_iter()
        .flatten()
        .chain(self.bad_boxes.1.clone())
        .chain(doubts)
    }
}

/// The result of decoding a row's image.
#[derive(Default)]
struct DecodedImages {
    hash: Option<u64>,
    thumbnails: Vec<Vec<u8>>,
    /// Whether the row has images that were not opened.
    is_unchecked: bool,
}
