//! The tokenizer group, through which the server's checks and the trainer alike get their tokens.
//!
//! A group is a base tokenizer, those of adapters, and a thread pool to run them on. The LRU cache
//! of parsed tokenizers outlives any group, and is in `files::cache`.

use std::path::Path;
use std::sync::Arc;

use jiff::ZonedDateTime;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{ChatTokenizer, Tokenized, failed};
use crate::data::{Example, Row};
use crate::io::hub::Revision;
use crate::model::{BaseModel, ModelSource};
use crate::msg;
use crate::params::Params;
use crate::util::error::{AtField, FieldError};

const TOKENIZER_FILE: &str = "tokenizer.json";

pub struct TokenizerGroup<'a> {
    model: &'a BaseModel,
    params: &'a Params,
    now: ZonedDateTime,
    base: Arc<ChatTokenizer>,
    pool: Option<Arc<ThreadPool>>,
}

/// One tokenizer of the group. The tokens are the same on the caller's thread as in the pool.
pub struct Encoder {
    pub tokenizer: Arc<ChatTokenizer>,
    pool: Option<Arc<ThreadPool>>,
}

impl<'a> TokenizerGroup<'a> {
    pub fn new(model: &'a BaseModel, params: &'a Params) -> Result<Self, FieldError> {
        TokenizerGroup::at_time(model, params, ZonedDateTime::now())
    }

    /// Makes a group whose chat templates take `now` for the present time.
    pub fn at_time(
        model: &'a BaseModel,
        params: &'a Params,
        now: ZonedDateTime,
    ) -> Result<Self, FieldError> {
        let settings = &params.tokenizer;
        let open = |model: &str, name| {
            ModelSource::find(model, Revision { hub: params.job.hub, name }, TOKENIZER_FILE)
        };
        let (source, field) = match (&settings.tokenizer, settings.tokenizer_revision.as_deref()) {
            (None, None) => (model.source.clone(), "model"),
            (None, revision) => {
                (open(&model.source.name, revision).at("tokenizer_revision")?, "tokenizer_revision")
            }
            (Some(name), revision) => (open(name, revision).at("tokenizer")?, "tokenizer"),
        };
        let threads = settings.tokenizer_pool_size as usize;
        let build = || {
            ThreadPoolBuilder::new()
                .num_threads(threads)
                .thread_name(|index| format!("tokenizer-{index}"))
                .build()
        };
        Ok(TokenizerGroup {
            model,
            params,
            base: Arc::new(ChatTokenizer::load(source, field, model, params, &now)?),
            now,
            pool: (threads > 0)
                .then(build)
                .transpose()
                .map_err(failed)
                .at("tokenizer_pool_size")?
                .map(Arc::new),
        })
    }

    /// Returns the tokenizer saved with the adapter, if there is one, and otherwise the base's.
    pub fn encoder(&self, adapter: Option<&Path>) -> Result<Encoder, FieldError> {
        let tokenizer = match adapter.filter(|folder| folder.join(TOKENIZER_FILE).exists()) {
            Some(folder) => {
                let source = ModelSource::of_folder(folder).at("init_from")?;
                Arc::new(ChatTokenizer::load(
                    source,
                    "init_from",
                    self.model,
                    self.params,
                    &self.now,
                )?)
            }
            None => Arc::clone(&self.base),
        };
        Ok(Encoder { tokenizer, pool: self.pool.clone() })
    }

    /// Returns the job's tokenizer, with warnings for the user. A tokenizer that the job names
    /// outranks that of `init_from`.
    pub fn for_job(&mut self) -> Result<(Encoder, Vec<FieldError>), FieldError> {
        let settings = &self.params.tokenizer;
        let named = settings.tokenizer.is_some() || settings.tokenizer_revision.is_some();
        let adapter =
            self.model.adapter.as_ref().filter(|_| !named).map(|adapter| &*adapter.folder);
        let encoder = self.encoder(adapter)?;
        let falls_back = adapter.is_some() && Arc::ptr_eq(&encoder.tokenizer, &self.base);
        let notes = [
            falls_back.then(|| FieldError::new("init_from", msg!("adapter-no-tokenizer"))),
            encoder
                .tokenizer
                .fallback
                .clone()
                .map(|reason| FieldError::new("chat_template", reason)),
            self.model.source.outage_warning().map(|reason| FieldError::new("model", reason)),
            (named.then(|| self.base.source.outage_warning()).flatten())
                .map(|reason| FieldError::new("tokenizer", reason)),
        ];
        Ok((encoder, notes.into_iter().flatten().collect()))
    }
}

impl Encoder {
    /// Tokenizes the rows, and keeps their order.
    pub fn encode_all(&self, rows: Vec<Row<Example>>) -> Vec<Row<Tokenized>> {
        let encode = |row: Row<Example>| row.and_then(|example| self.tokenizer.encode(&example));
        match &self.pool {
            Some(pool) => pool.install(|| rows.into_par_iter().map(encode).collect()),
            None => rows.into_iter().map(encode).collect(),
        }
    }
}
