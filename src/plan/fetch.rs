//! Downloads all that a job may read of a model or a dataset, so that the job needs no network.

use std::path::PathBuf;

use serde::Serialize;

use crate::io::files::unreadable;
use crate::io::hub::{DatasetPath, Hub, Repo, Revision, is_repo_id};
use crate::model::{ModelSource, PREPROCESSOR, embedder};
use crate::msg;
use crate::util::i18n::{Message, excerpt};

/// These are the files besides the weights that a job or an export looks for in a model. Asking
/// for each also records which ones the model lacks.
const MODEL_FILES: &[&str] = &[
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.txt",
    "chat_template.jinja",
    "chat_template.json",
    PREPROCESSOR,
    "processor_config.json",
    "video_preprocessor_config.json",
    embedder::MODULES,
    embedder::POOLING,
    embedder::PROMPTS,
];
const DATASET_CARD: &str = "README.md";

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum RepoType {
    Model,
    Dataset,
}

#[derive(clap::Args)]
pub struct Wanted {
    /// Names a model as a job's model does, or a dataset or a part of one as its data_path does
    id: String,
    /// Looks the id up on this hub
    #[arg(long, value_enum, default_value_t)]
    hub: Hub,
    /// Takes this branch, tag or commit of a model [default: the hub's default branch]
    #[arg(long, aliases = ["model-revision", "model_revision"])]
    revision: Option<String>,
    /// Says which the id is [default: a model if there is one, or else a dataset]
    #[arg(long = "type", value_enum, value_name = "TYPE")]
    repo_type: Option<RepoType>,
}

/// Describes what the cache holds after a fetch.
#[derive(Serialize)]
pub struct Fetched {
    id: String,
    hub: Hub,
    #[serde(rename = "type")]
    repo_type: RepoType,
    commit: Option<String>,
    /// This folder holds the files.
    path: PathBuf,
    files: Vec<String>,
    bytes: u64,
    #[serde(skip)]
    pub warning: Option<Message>,
}

/// A callback that is given a file's name, the bytes of it that are done, and its size.
pub type OnFileProgress<'a> = &'a mut dyn FnMut(&str, u64, u64);

/// Explains an id that opens neither as a model nor as a dataset. An outage outranks a refusal.
fn neither(id: &str, no_model: Message, no_dataset: Message) -> Message {
    match [&no_model, &no_dataset].map(|error| error.kind.is_user_mistake()) {
        [true, true] if no_model.key != no_dataset.key => {
            msg!("fetch-neither", id = id, model = no_model, dataset = no_dataset)
        }
        [true, false] => no_dataset,
        _ => no_model,
    }
}

impl Wanted {
    pub fn fetch(&self, on_progress: OnFileProgress) -> Result<Fetched, Message> {
        let is_model_id = is_repo_id(&self.id) && self.may_be(RepoType::Model);
        let no_model = match is_model_id.then(|| self.open_model()) {
            Some(Ok(repo)) => return self.fetch_model(&repo, on_progress),
            other => other.and_then(Result::err),
        };
        let Some(dataset) = DatasetPath::parse(&self.id).filter(|_| self.may_be(RepoType::Dataset))
        else {
            return Err(no_model.unwrap_or_else(|| msg!("fetch-not-an-id", id = excerpt(&self.id))));
        };
        if self.revision.is_some() {
            return Err(no_model.unwrap_or_else(|| msg!("fetch-dataset-revision")));
        }
        match (Repo::open_dataset(dataset.hub.unwrap_or(self.hub), &dataset.id), no_model) {
            (Ok(listed), _) => self.fetch_dataset(&dataset, listed, on_progress),
            (Err(no_dataset), Some(no_model)) => Err(neither(&self.id, no_model, no_dataset)),
            (Err(no_dataset), None) => Err(no_dataset),
        }
    }

    fn may_be(&self, repo_type: RepoType) -> bool {
        self.repo_type.is_none_or(|given| given == repo_type)
    }

    /// Opens a model, or a repository that holds only a tokenizer.
    fn open_model(&self) -> Result<Repo, Message> {
        let revision = Revision { hub: self.hub, name: self.revision.as_deref() };
        Repo::open_model(&self.id, revision, "config.json").or_else(|error| match &*error.key {
            "model-file-missing" => {
                Repo::open_model(&self.id, revision, "tokenizer.json").map_err(|_| error)
            }
            _ => Err(error),
        })
    }

    fn fetch_model(&self, repo: &Repo, on_progress: OnFileProgress) -> Result<Fetched, Message> {
        let source = ModelSource::of_repo(&self.id, repo.clone());
        let mut files = Vec::new();
        for name in MODEL_FILES {
            let path = repo.fetch(name, &mut reporting(name, on_progress))?;
            files.extend(path.map(|_| (*name).to_owned()));
        }
        if source.on_disk("config.json").is_some() {
            let weights = source.weight_files()?;
            files.extend(
                source
                    .on_disk(ModelSource::SHARD_INDEX)
                    .map(|_| ModelSource::SHARD_INDEX.to_owned()),
            );
            for name in weights {
                source.require(&name, &mut reporting(&name, on_progress))?;
                files.push(name);
            }
        }
        // Only the hub can say whether a file that is not cached exists.
        match repo.unreachable().filter(|_| repo.has_unconfirmed_files()) {
            Some(reason) => Err(reason.clone()),
            None => Fetched::new(&self.id, self.hub, RepoType::Model, repo, files),
        }
    }

    fn fetch_dataset(
        &self,
        DatasetPath { hub, id, below }: &DatasetPath,
        (repo, mut files): (Repo, Vec<String>),
        on_progress: OnFileProgress,
    ) -> Result<Fetched, Message> {
        let folder = format!("{below}/");
        let is_wanted =
            |name: &String| below.is_empty() || name == below || name.starts_with(&folder);
        if !files.iter().any(is_wanted) {
            return Err(msg!("hub-no-such-path", id = id, path = below));
        }
        files.retain(|name| is_wanted(name) || name == DATASET_CARD);
        for name in &files {
            repo.require_listed(name, &mut reporting(name, on_progress))?;
        }
        Fetched::new(id, hub.unwrap_or(self.hub), RepoType::Dataset, &repo, files)
    }
}

fn reporting(
    name: &str,
    on_progress: OnFileProgress,
) -> impl FnMut(u64, u64) -> Result<(), Message> {
    move |done, total| {
        on_progress(name, done, total);
        Ok(())
    }
}

impl Fetched {
    fn new(
        id: &str,
        hub: Hub,
        repo_type: RepoType,
        repo: &Repo,
        files: Vec<String>,
    ) -> Result<Fetched, Message> {
        let path = repo.folder();
        let size = |name: &String| {
            let file = path.join(name);
            file.metadata().map(|metadata| metadata.len()).map_err(|error| unreadable(&file, error))
        };
        Ok(Fetched {
            id: id.to_owned(),
            hub,
            repo_type,
            commit: repo.commit().map(str::to_owned),
            bytes: files.iter().map(size).sum::<Result<_, _>>()?,
            warning: repo
                .unreachable()
                .map(|reason| msg!("fetch-from-cache", reason = reason.clone())),
            path,
            files,
        })
    }
}
