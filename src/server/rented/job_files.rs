//! Lists the files that travel with a job: those that it reads, and those of its run folder.

use std::path::Path;

use nibble::io::files::{absolute, unreadable};
use nibble::io::{allowed_paths, archive, shipped};
use nibble::msg;
use nibble::params::{Params, Reward};
use nibble::protocol::RunFolder;
use nibble::util::i18n::Message;
use walkdir::WalkDir;

use super::transfer::Sources;

/// This file in a run folder describes the machine that is rented for it.
pub const RECORD: &str = "rental.json";

/// Each side keeps these entries of a run folder to itself.
#[rustfmt::skip]
const OWN_ENTRIES: &[&str] = &[
    "job.json", "lock", "stop", "finish", "exports", "evaluations", "pushes", RECORD,
];
/// A model's folder may also hold its weights in these formats, which no trainer reads.
const UNREAD_FORMATS: &[&str] = &["bin", "pt", "pth", "gguf", "onnx", "h5", "msgpack"];

/// Whether a file, named relative to its run folder, is copied between the server and the machine.
pub fn is_synced(name: &str) -> bool {
    let parts = Vec::from_iter(name.split('/'));
    let is_snapshot =
        matches!(parts[..], ["checkpoints", step, _, ..] if step.starts_with("step-"));
    let is_draft = parts.iter().any(|part| part.starts_with('.') || part.contains(".tmp"));
    let is_own = OWN_ENTRIES.contains(&parts[0]) || name.starts_with("meeting-");
    !(is_own || is_snapshot || is_draft || name.ends_with(".keep"))
}

/// Lists the files of a run folder that travel. A file that vanishes meanwhile is left out.
pub fn of_run(run: &RunFolder) -> Sources {
    let files = WalkDir::new(run.path()).into_iter().flatten();
    let named = files.filter(|entry| entry.file_type().is_file()).filter_map(|entry| {
        let name = entry.path().strip_prefix(run.path()).ok()?.to_str()?.to_owned();
        is_synced(&name).then(|| (name, entry.into_path()))
    });
    named.collect()
}

/// Lists the files on this machine that a job reads. The machine fetches what is on a hub itself.
pub fn inputs(job: &Params) -> Result<Sources, Message> {
    let mut files = Sources::new();
    let data = [&job.data.data_path].into_iter().chain(&job.data.valid_path);
    for source in data.flat_map(|paths| paths.sources()).filter(|own| archive::is_local(own.path)) {
        add(&mut files, &absolute(source.path), &[])?;
    }
    add_base(&mut files, job)?;
    let reward_models = job.rewards().into_iter().filter_map(|reward| match reward {
        Reward::Model(path) => Some(path),
        _ => None,
    });
    let models = reward_models.chain(job.teacher().map(str::to_owned));
    for typed in models.chain(job.tuning.init_from.clone()) {
        add_model(&mut files, &typed)?;
    }
    Ok(files)
}

fn add_base(files: &mut Sources, job: &Params) -> Result<(), Message> {
    let mut names = [&job.job.model].into_iter().chain(&job.tokenizer.tokenizer);
    names.try_for_each(|typed| add_model(files, typed))
}

/// Adds a model's folder, or a run's result with its records and its base.
fn add_model(files: &mut Sources, typed: &str) -> Result<(), Message> {
    let folder = Path::new(typed);
    // The job's check has made every path absolute, so anything else is a name.
    if !folder.is_absolute() {
        return Ok(());
    }
    allowed_paths::admit(folder)?;
    let of_result = folder.parent().map(RunFolder::new).filter(|run| run.model() == folder);
    let mut runs = [RunFolder::new(folder)].into_iter().chain(of_result);
    let Some(run) = runs.find(|run| run.summary().exists() && run.job().exists()) else {
        return add(files, folder, UNREAD_FORMATS);
    };
    if files.values().any(|known| *known == run.job()) {
        return Ok(());
    }
    [run.job(), run.summary(), run.model()].iter().try_for_each(|path| add(files, path, &[]))?;
    let adapter_job = run.read_job()?.filter(Params::leaves_adapter);
    adapter_job.map_or(Ok(()), |job| add_base(files, &job))
}

/// Adds a file, or those in a folder that are not hidden and have none of these extensions.
fn add(files: &mut Sources, path: &Path, skipped: &[&str]) -> Result<(), Message> {
    allowed_paths::admit(path)?;
    let entries = WalkDir::new(path).follow_links(true).into_iter().filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    });
    for entry in entries {
        let entry = entry.map_err(|error| unreadable(path, error))?;
        allowed_paths::admit(entry.path())?;
        let extension = entry.path().extension().unwrap_or_default();
        if entry.file_type().is_file() && skipped.iter().all(|known| extension != *known) {
            let name = shipped::name_of(entry.path()).into_os_string().into_string();
            let name = name.map_err(|_| msg!("rented-name-not-utf8", path = entry.path()))?;
            files.insert(name, entry.into_path());
        }
    }
    Ok(())
}
