//! Reads a job's images, from class folders or a table, into splits that share one label map.

mod augment;
mod decode;
mod fit;
mod folders;
mod layout;
mod picture;
mod resample;
mod split;
mod table;
mod truth;

use sha2::{Digest, Sha256};

use crate::data::VALID_NAMES;
use crate::io::files;
use crate::model::vision::Preprocessing;
use crate::msg;
use crate::params::Params;
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::Message;
use crate::util::random;
pub use augment::AugmentOptions;
pub use decode::{read, thumbnail};
pub use fit::{fit, views};
pub use picture::Picture;
pub use split::ImageSplit;
pub use truth::{Truth, boxes, clip};

/// This many images are decoded at once.
const IMAGES_PER_CHUNK: usize = 128;

pub struct ImageSet {
    /// The class names, by class index.
    pub labels: Vec<String>,
    pub train: Vec<Picture>,
    /// An estimate of the training images that a quick check left on the Hub.
    pub unchecked: usize,
    pub valid: Option<Vec<Picture>>,
    /// The test split is read only if the final evaluation scores it.
    pub test: Option<Vec<Picture>>,
    pub warnings: Vec<FieldError>,
}

pub struct Reader<'a> {
    pub params: &'a Params,
    pub preprocessing: Preprocessing,
    /// Pixels beyond this many bytes are not kept, but decoded again for each batch.
    pub memory_budget: usize,
    /// A quick check decodes only the first few images of each split, and trusts the rest.
    pub is_quick_check: bool,
    /// This is called with the number of images read and the total. An error ends the reading.
    pub on_progress: &'a mut dyn FnMut(usize, usize) -> Result<(), Message>,
}

/// The splits that a job reads, before any image is decoded.
pub struct ImageSplits {
    pub train: ImageSplit,
    pub valid: Option<ImageSplit>,
    pub test: Option<ImageSplit>,
    /// The class names, by class index.
    pub labels: Vec<String>,
    pub warnings: Vec<FieldError>,
}

impl ImageSplits {
    /// Lists the job's splits. A quick check leaves most of a table's files on the Hub.
    pub fn find(params: &Params, is_quick_check: bool) -> Result<ImageSplits, FieldError> {
        let data = &params.data;
        super::refuse_mixture(params)?;
        let open = |typed, names: &[&str], field| {
            ImageSplit::open(typed, names, field, params, is_quick_check)
        };
        let train = open(data.data_path.first(), &[&data.train_split], "data_path")?;
        let labels = train.labels();
        let notes = train.check_classes(&labels).at("data_path")?;
        let mut warnings =
            Vec::from_iter(notes.into_iter().map(|note| FieldError::new("data_path", note)));
        // A split that nobody asked for by name may well have no labels.
        let mut usable_sibling = |names: &[&str]| -> Result<Option<ImageSplit>, FieldError> {
            let Some(split) = train.sibling(names)? else { return Ok(None) };
            let is_usable = split.labels().iter().any(|label| labels.contains(label));
            warnings.extend((!is_usable).then(|| {
                FieldError::new(split.field, msg!("images-unlabelled", path = split.name()))
            }));
            Ok(is_usable.then_some(split))
        };
        let valid = match (&data.valid_path, &data.valid_split) {
            (Some(path), _) => {
                Some(open(path.first(), &[VALID_NAMES, &["test"]].concat(), "valid_path")?)
            }
            (None, Some(name)) => Some(
                train
                    .sibling(&[name])?
                    .ok_or_else(|| train.no_such_split(name))
                    .at("valid_split")?,
            ),
            (None, None) => usable_sibling(VALID_NAMES)?,
        };
        let is_validated_on = |test: &ImageSplit| {
            data.valid_path.is_none()
                && valid.as_ref().is_some_and(|valid| valid.name() == test.name())
        };
        let test = if data.split.wants_test() { usable_sibling(&["test"])? } else { None };
        Ok(ImageSplits {
            test: test.filter(|test| !is_validated_on(test)),
            train,
            valid,
            labels,
            warnings,
        })
    }
}

impl Reader<'_> {
    pub fn read(mut self) -> Result<ImageSet, FieldError> {
        let Params { data, evaluation, .. } = self.params;
        let ImageSplits { train, valid, test, labels, mut warnings } =
            ImageSplits::find(self.params, self.is_quick_check)?;
        let expected = data
            .max_train_rows
            .map_or(usize::MAX, |rows| rows as usize)
            .min(train.expected_count());
        let unchecked = expected.saturating_sub(train.count());
        let mut train = self.load(&train, &labels, data.max_train_rows, &mut warnings)?;
        let mut load_scored = |split: ImageSplit| {
            self.load(&split, &labels, Some(evaluation.total_samples), &mut warnings)
        };
        let valid = valid.map(&mut load_scored).transpose()?;
        let test = test.map(&mut load_scored).transpose()?;
        let valid = valid.or_else(|| {
            let held_out = self.params.held_out(train.len());
            (held_out > 0).then(|| train.split_off(train.len() - held_out))
        });
        self.params.check_rows(train.len(), valid.is_some())?;
        Ok(ImageSet { labels, train, unchecked, valid, test, warnings })
    }

    /// Loads a split in a seeded random order, since the first files by name are all of one class.
    pub fn load(
        &mut self,
        split: &ImageSplit,
        labels: &[String],
        limit: Option<u32>,
        warnings: &mut Vec<FieldError>,
    ) -> Result<Vec<Picture>, FieldError> {
        let mut listed: Vec<_> = split
            .pictures(labels, self.preprocessing)
            .map(|row| Some(split.located(row)))
            .collect();
        let order = random::permutation(
            listed.len(),
            random::stream(self.params.split_seed().into(), "images", 0),
        );
        let mut waiting = order.into_iter().filter_map(|index| listed[index].take()).peekable();
        let wanted = limit.map_or(split.count(), |limit| split.count().min(limit as usize));
        let mut pictures = Vec::new();
        let mut skipped = Vec::new();
        let mut bad_boxes = Vec::new();
        while pictures.len() < wanted && waiting.peek().is_some() {
            (self.on_progress)(pictures.len(), wanted).at(split.field)?;
            let mut chunk = Vec::new();
            for picture in waiting.by_ref().take(IMAGES_PER_CHUNK.min(wanted - pictures.len())) {
                picture.map_or_else(|reason| skipped.push(reason), |picture| chunk.push(picture));
            }
            if self.is_quick_check && !pictures.is_empty() {
                pictures.extend(chunk);
                continue;
            }
            let left = self.memory_budget.checked_sub(chunk.len() * self.preprocessing.bytes());
            self.memory_budget = left.unwrap_or(0);
            for loaded in Picture::load_all(chunk, left.is_some()).at(split.field)? {
                let Ok((picture, notes)) = loaded.map_err(|reason| skipped.push(reason)) else {
                    continue;
                };
                pictures.push(picture);
                bad_boxes.extend(notes);
            }
        }
        let mut notes = split.notes_on(pictures.len(), skipped).at(split.field)?;
        if let Some(first) = bad_boxes
            .first()
            .filter(|_| pictures.iter().all(|picture| picture.truth.objects().is_empty()))
        {
            return Err(first.clone()).at(split.field);
        }
        notes.extend(
            (!bad_boxes.is_empty())
                .then(|| msg!("boxes-faulty", path = split.name(), count = bad_boxes.len())),
        );
        notes.extend(bad_boxes.into_iter().take(split::MAX_SKIPS_NAMED));
        warnings.extend(notes.into_iter().map(|note| FieldError::new(split.field, note)));
        Ok(pictures)
    }
}

/// Returns a hash that changes whenever a pixel, a label or the order of the images does.
pub fn fingerprint(pictures: &[Picture], labels: &[String]) -> String {
    let mut digest = Sha256::new().chain_update(labels.join("/"));
    for picture in pictures {
        digest.update(picture.checksum.to_le_bytes());
        digest.update((picture.truth.class() as u64).to_le_bytes());
        let numbers = picture
            .truth
            .objects()
            .iter()
            .flat_map(|object| [object.class as f64].into_iter().chain(object.bounds));
        let numbers = numbers.chain(Some(picture.truth.number()).filter(|number| !number.is_nan()));
        numbers.for_each(|number| digest.update(number.to_le_bytes()));
    }
    files::hex(digest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_in_memory_is_streamed_with_the_same_pixels() {
        let mut params = Params::default();
        params.job.task = crate::params::Task::ImageClassification;
        params.data.data_path = crate::io::samples::SHAPES_SAMPLE.into();
        params.data.max_train_rows = Some(150);
        params.evaluation.total_samples = 1;
        let preprocessing =
            crate::model::vision::ImageModelConfig::built_in("lenet5").preprocessing().unwrap();
        let [held, streamed] = [usize::MAX, 130 * preprocessing.bytes()].map(|memory_budget| {
            let on_progress = &mut |_, _| Ok(());
            Reader {
                params: &params,
                preprocessing,
                memory_budget,
                is_quick_check: false,
                on_progress,
            }
            .read()
            .unwrap()
        });
        let in_memory =
            |set: &ImageSet| set.train.iter().filter(|picture| picture.held.is_some()).count();
        assert_eq!((in_memory(&held), in_memory(&streamed)), (150, IMAGES_PER_CHUNK));
        let [held, streamed] =
            [&held, &streamed].map(|set| Picture::all_pixels(&Vec::from_iter(&set.train)));
        assert!(held == streamed && held.iter().all(Result::is_ok));
    }
}
