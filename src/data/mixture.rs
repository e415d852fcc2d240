//! Opens the sources that a job mixes. Each has its own files, columns and number of rows.

use std::sync::Arc;

use crate::data::{Source, Sources};
use crate::msg;
use crate::params::{DataSource, Params, last_component};
use crate::util::error::{AtField, FieldError};

/// One split of one source.
pub struct Member {
    /// The name under which a validation set's metrics are reported.
    pub name: String,
    pub source: Source,
    /// These are the job's parameters with the source's own options.
    pub params: Params,
    /// This many rows are taken, by sampling or by repeating.
    pub rows: Option<usize>,
}

/// A training source, with the other splits that come with it.
pub struct TrainingSource {
    pub train: Arc<Member>,
    /// A job that has a `valid_path` leaves the source's own validation split out.
    pub valid: Option<Arc<Member>>,
    pub test: Option<Arc<Member>>,
}

pub struct Mixture {
    pub sources: Vec<TrainingSource>,
    /// These are the sets that `valid_path` names.
    pub valid: Vec<Arc<Member>>,
}

/// Returns the job as each of its training sources sees it: with that source alone, and with its
/// options applied. Each comes with its number of rows, if it gives one.
pub fn job_for_each_source(job: &Params) -> Result<Vec<(Params, Option<usize>)>, FieldError> {
    let mut shared = job.clone();
    // The limit of a mixture applies to all of its sources together.
    shared.data.max_train_rows.take_if(|_| job.data.data_path.is_mixture());
    let of_source = |source: DataSource| {
        let (mut params, rows) = source.apply_to(&shared).at("data_path")?;
        params.data.data_path = source.path.into();
        Ok((params, rows))
    };
    let all = job.data.data_path.sources().map(of_source).collect::<Result<Vec<_>, _>>()?;
    if all.is_empty() {
        return Err(msg!("param-required", name = "data_path")).at("data_path");
    }
    Ok(all)
}

/// Refuses several sources, or a source's options, for a task that reads neither.
pub fn refuse_mixture(job: &Params) -> Result<(), FieldError> {
    let given =
        [("data_path", Some(&job.data.data_path)), ("valid_path", job.data.valid_path.as_ref())];
    match given.into_iter().find(|(_, paths)| paths.is_some_and(|paths| paths.is_mixture())) {
        Some((field, _)) => {
            Err(msg!("mixture-needs-text", task = job.job.task.to_string())).at(field)
        }
        None => Ok(()),
    }
}

/// Names a set after its path's last component, and numbers a name that is already `taken`.
fn unique_name(path: &str, taken: &mut Vec<String>) -> String {
    let file = last_component(path);
    let stem = file.rsplit_once('.').filter(|_| crate::io::extensions::is_data_file(file));
    let stem = stem.map_or(file, |(stem, _)| stem).trim_start_matches("sample:");
    let mut names =
        [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    let name = names.find(|name| !taken.contains(name)).expect("the numbers do not end");
    taken.push_mut(name).clone()
}

impl Mixture {
    pub fn of_job(job: &Params) -> Result<Mixture, FieldError> {
        let mut names = Vec::new();
        let mut sources = Vec::new();
        for (params, rows) in job_for_each_source(job)? {
            let mut alone = params.clone();
            // A source's own options say nothing about the validation sets.
            alone.data.valid_path.take_if(|_| job.data.data_path.is_mixture());
            let Sources { train, valid, test } = Sources::labelled(&alone)?;
            let name = unique_name(params.data.data_path.first(), &mut names);
            let scored = |source| {
                let mut params = params.clone();
                params.data.max_train_rows = None;
                Arc::new(Member { name: name.clone(), source, params, rows: None })
            };
            let valid = valid.filter(|_| job.data.valid_path.is_none()).map(scored);
            let test = test.map(scored);
            let train = Arc::new(Member { name, source: train, params, rows });
            sources.push(TrainingSource { train, valid, test });
        }
        let mut valid = Mixture::given_valid(job)?;
        // A single source shows how the validation sets' columns are meant.
        if let [only] = &sources[..] {
            for set in &mut valid {
                set.source.trained = Some(only.train.source.clone().into());
                set.source.trained_with = Some(only.train.params.clone().into());
            }
        }
        Ok(Mixture { sources, valid: valid.into_iter().map(Arc::new).collect() })
    }

    /// Opens the sets that `valid_path` names.
    pub fn given_valid(job: &Params) -> Result<Vec<Member>, FieldError> {
        let mut shared = job.clone();
        shared.data.max_train_rows = None;
        shared.data.valid_split = None;
        let mut names = Vec::new();
        let open = |typed: DataSource| {
            let (params, rows) = typed.apply_to(&shared).at("valid_path")?;
            let source = Source::for_validation(typed.path, &params)?;
            Ok(Member { name: unique_name(typed.path, &mut names), source, params, rows })
        };
        job.data.valid_path.iter().flat_map(|paths| paths.sources()).map(open).collect()
    }
}

impl Member {
    /// Opens the sets that are given to a trained model. `splits` are the names that their split may have.
    pub fn all_given(
        paths: &[String],
        splits: &[&str],
        run: &Params,
    ) -> Result<Vec<Member>, FieldError> {
        let mut whole = run.clone();
        whole.data.max_train_rows = None;
        whole.data.valid_split = None;
        let mut names = Vec::new();
        let open = |typed: &String| {
            let typed = DataSource::new(typed);
            let (params, rows) = typed.apply_to(&whole).at("data_path")?;
            let own = params.data.valid_split.as_deref().map(|name| vec![name]);
            let source = Source::given(typed.path, own.as_deref().unwrap_or(splits), &params)?;
            Ok(Member { name: unique_name(typed.path, &mut names), source, params, rows })
        };
        paths.iter().map(open).collect()
    }
}
