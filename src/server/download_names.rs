//! Names a downloaded export after its job, so that two jobs' files can lie in one folder.

use crate::store::JobId;

pub const MODELFILE: &str = "Modelfile";

/// Returns the name of a job's export as it is downloaded, without an extension.
pub fn stem(job: JobId, export: &str) -> String {
    format!("nibble-job-{job}-{export}")
}

/// Returns Ollama's Modelfile for a GGUF file that has been given another name.
pub fn modelfile_for(gguf_name: &str, modelfile: &str) -> String {
    let (_, settings) = modelfile.split_once('\n').unwrap_or_default();
    format!("FROM ./{gguf_name}\n{settings}")
}
