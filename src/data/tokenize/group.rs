//! The one way to tokens, for the server's checks and the trainer alike: a base tokenizer, those of adapters, and
//! threads to run them on.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lru::LruCache;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{ChatTokenizer, Tokenized, failed};
use crate::data::{Example, Row};
use crate::model::{BaseModel, ModelSource};
use crate::msg;
use crate::params::Params;
use crate::util::error::{AtField, FieldError};

const ADAPTERS_KEPT: NonZeroUsize = NonZeroUsize::new(4).unwrap();
const TOKENIZER_FILE: &str = "tokenizer.json";

pub struct TokenizerGroup<'a> {
    model: &'a BaseModel,
    params: &'a Params,
    base: Arc<ChatTokenizer>,
    /// An adapter with no tokenizer of its own is remembered with the base's.
    adapters: LruCache<PathBuf, Arc<ChatTokenizer>>,
    pool: Option<Arc<ThreadPool>>,
}

/// One tokenizer of the group. The tokens are the same on the caller's thread as in the pool.
pub struct Encoder {
    pub tokenizer: Arc<ChatTokenizer>,
    pool: Option<Arc<ThreadPool>>,
}

impl<'a> TokenizerGroup<'a> {
    pub fn new(model: &'a BaseModel, params: &'a Params) -> Result<Self, FieldError> {
        let settings = &params.tokenizer;
        let (source, field) = match (&settings.tokenizer, settings.tokenizer_revision.as_deref()) {
            (None, None) => (model.source.clone(), "model"),
            (None, revision) => (
                ModelSource::open(&model.source.name, revision, TOKENIZER_FILE)
                    .at("tokenizer_revision")?,
                "tokenizer_revision",
            ),
            (Some(name), revision) => {
                (ModelSource::open(name, revision, TOKENIZER_FILE).at("tokenizer")?, "tokenizer")
            }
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
            base: Arc::new(ChatTokenizer::load(source, field, model, params)?),
            adapters: LruCache::new(ADAPTERS_KEPT),
            pool: (threads > 0)
                .then(build)
                .transpose()
                .map_err(failed)
                .at("tokenizer_pool_size")?
                .map(Arc::new),
        })
    }

    /// The tokenizer saved with the adapter, if there is one, and otherwise the base's.
    pub fn encoder(&mut self, adapter: Option<&Path>) -> Result<Encoder, FieldError> {
        let load = |folder: &Path| {
            if !folder.join(TOKENIZER_FILE).exists() {
                return Ok(Arc::clone(&self.base));
            }
            let source = ModelSource::open(&folder.to_string_lossy(), None, TOKENIZER_FILE)
                .at("init_from")?;
            ChatTokenizer::load(source, "init_from", self.model, self.params).map(Arc::new)
        };
        let tokenizer = match adapter {
            Some(folder) => self.adapters.try_get_or_insert(folder.to_owned(), || load(folder))?,
            None => &self.base,
        };
        Ok(Encoder { tokenizer: Arc::clone(tokenizer), pool: self.pool.clone() })
    }

    /// The job's own, with what the user should know of it. One that they named outranks that of `init_from`.
    pub fn for_job(&mut self) -> Result<(Encoder, Vec<FieldError>), FieldError> {
        let settings = &self.params.tokenizer;
        let named = settings.tokenizer.is_some() || settings.tokenizer_revision.is_some();
        let adapter =
            self.model.adapter.as_ref().filter(|_| !named).map(|adapter| &*adapter.folder);
        let encoder = self.encoder(adapter)?;
        let borrowed = adapter.is_some() && Arc::ptr_eq(&encoder.tokenizer, &self.base);
        let notes = [
            borrowed.then(|| FieldError::new("init_from", msg!("adapter-no-tokenizer"))),
            encoder
                .tokenizer
                .fallback
                .clone()
                .map(|reason| FieldError::new("chat_template", reason)),
        ];
        Ok((encoder, notes.into_iter().flatten().collect()))
    }
}

impl Encoder {
    /// In the order given.
    pub fn encode_all(&self, rows: Vec<Row<Example>>) -> Vec<Row<Tokenized>> {
        let encode = |row: Row<Example>| row.and_then(|example| self.tokenizer.encode(&example));
        match &self.pool {
            Some(pool) => pool.install(|| rows.into_par_iter().map(encode).collect()),
            None => rows.into_iter().map(encode).collect(),
        }
    }
}
