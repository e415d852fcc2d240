//! A job's data as tokens: read, cut to length and divided into parts. The raw text is not kept.

mod filling;
mod part;

use crate::dataset::{Dataset, Source, Sources};
use crate::fault::{AtField, Fault};
use crate::i18n::Message;
use crate::params::{Params, Split};
use crate::tokenizer::{Encoder, Tokenized};
use filling::Filling;
pub use part::Part;

/// How many rows go to the tokenizers at once.
const ROWS_PER_CHUNK: usize = 250;

pub struct Corpus {
    pub train: Part,
    pub valid: Option<Part>,
    /// Read only if the final evaluation scores it.
    pub test: Option<Part>,
    pub warnings: Vec<Fault>,
}

impl Corpus {
    /// The part that the final evaluation scores, and its rows.
    pub fn scored(&self, params: &Params) -> (Split, Vec<&Tokenized>) {
        let [valid, test] = [&self.valid, &self.test].map(|part| part.as_ref().map(|part| &part.rows[..]));
        params.scored(&self.train.rows, valid, test)
    }
}

pub struct Reader<'a> {
    pub params: &'a Params,
    pub encoder: &'a Encoder,
    pub vocab: i64,
    /// Tokenizes only about this many usable rows of each file.
    pub quick_check_rows: Option<usize>,
    /// Told the rows read so far; an error ends the reading.
    pub on_progress: &'a mut dyn FnMut(usize) -> Result<(), Message>,
}

impl Reader<'_> {
    pub fn read(mut self) -> Result<Corpus, Fault> {
        let params @ Params { data, evaluation, job, .. } = self.params;
        let sources = Sources::find(data)?;
        let mut warnings = Vec::new();
        let mut train = self.read_part(sources.train, data.max_train_rows, &mut warnings)?;
        let at_most = evaluation.total_samples as usize;
        let mut read_scored = |source| {
            let mut part = self.read_part(source, Some(evaluation.total_samples), &mut warnings)?;
            part.rows.truncate(at_most);
            Ok::<_, Fault>(part)
        };
        let valid = match sources.valid {
            Some(source) => Some(read_scored(source)?),
            None => train.hold_out(params.held_out(train.count()), job.seed),
        };
        let test = sources.test.filter(|_| data.split.wants_test()).map(read_scored).transpose()?;

        params.check_rows(train.count(), valid.is_some())?;
        Ok(Corpus { train, valid, test, warnings })
    }

    fn read_part(&mut self, source: Source, limit: Option<u32>, warnings: &mut Vec<Fault>) -> Result<Part, Fault> {
        let field = source.field;
        let Dataset { mapping, examples } = Dataset::open(&source, self.params)?;
        let mut examples = examples.take(limit.map_or(usize::MAX, |rows| rows as usize));
        let mut filling = Filling::new(source, self.params, self.vocab, &self.encoder.tokenizer.start_ids);
        let mut read = 0;
        while self.quick_check_rows.is_none_or(|enough| filling.part.rows.len() < enough) {
            (self.on_progress)(read).at(field)?;
            let chunk = examples.by_ref().take(ROWS_PER_CHUNK).collect::<Result<Vec<_>, _>>().at(field)?;
            if chunk.is_empty() {
                break;
            }
            for row in self.encoder.encode_all(chunk) {
                filling.add(read, row).at(field)?;
                read += 1;
            }
        }
        let mut unread = 0;
        for row in examples {
            let row = row.at(field)?;
            row.content.map_or_else(|reason| filling.skip(row.line, reason), |_| unread += 1);
        }
        let (part, notes) = filling.finish(unread).at(field)?;
        // Training and validation files usually have the same columns.
        let new_notes: Vec<_> =
            mapping.notes.into_iter().filter(|note| warnings.iter().all(|known| known.message != *note)).collect();
        warnings.extend(new_notes.into_iter().chain(notes).map(|note| Fault::new(field, note)));
        Ok(part)
    }
}
