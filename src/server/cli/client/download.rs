//! `nibble download` has a server export a job's model, and fetches the file.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use nibble::io::files::{hex, unwritable};
use nibble::io::http::header;
use nibble::msg;
use nibble::params::plain;
use nibble::protocol::{Phase, Progress};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::models::JobModel;
use super::server::Server;
use crate::cli::print_text;
use crate::download_names::{MODELFILE, modelfile_for, stem};

#[derive(clap::Args)]
#[group(id = "download")]
pub struct Arguments {
    #[command(flatten)]
    model: JobModel,
    /// Exports in this format first, as `export` does [default: the result as it was trained]
    #[arg(long)]
    format: Option<String>,
    /// Sets the weight type of a gguf export
    #[arg(long, alias = "gguf_type", requires = "format")]
    gguf_type: Option<String>,
    /// Sets the width of a compressed-tensors export
    #[arg(long, requires = "format")]
    bits: Option<String>,
    /// Merges into the dequantized, the original or the best base
    #[arg(long, alias = "merge_into", requires = "format")]
    merge_into: Option<String>,
    /// Writes to this new file, or into this folder. A model of several files comes as a zip
    #[arg(long, short, default_value = ".", value_name = "PATH")]
    output: PathBuf,
}

/// Waits for an export, and returns its path in the API and a name for its file.
fn export(given: &Arguments, server: &mut Server) -> Result<(String, String)> {
    let Arguments {
        model: JobModel { job, checkpoint }, format, gguf_type, bits, merge_into, ..
    } = given;
    let path = format!("/jobs/{job}/exports");
    let body = json!({
        "format": format, "gguf_type": gguf_type, "bits": bits, "merge_into": merge_into,
        "checkpoint": checkpoint, "background": true,
    });
    let name = server.post(&path, &body)?["name"].take();
    let export = server.poll(|server| {
        let all = server.get(&path)?;
        let find =
            |list: &str| all[list].as_array()?.iter().find(|own| own["name"] == name).cloned();
        if let Some(work) = find("unfinished") {
            return Ok(server.is_done(&work).map(|_| None)?);
        }
        Ok(Some(find("exports").ok_or_else(|| msg!("job-no-such-file", name = plain(&name)))?))
    })?;
    server.warn_of(&export);
    let url = plain(&export["url"]);
    let source = url.split_once("/api/v1").unwrap_or_default().1;
    let extension = Path::new(source).extension().and_then(|own| own.to_str()).unwrap_or("zip");
    Ok((source.to_owned(), format!("{}.{extension}", stem(*job, &plain(&name).replace('/', "-")))))
}

/// Fetches what `output` still lacks. The partial file is named after the version of its source, so that a
/// later attempt continues only the same content.
fn fetch(source: &str, output: &Path, server: &mut Server) -> Result<()> {
    // The server reads a whole folder before it sends the first byte of its zip.
    let request = |server: &Server| {
        server.getting(source).config().timeout_per_read(Some(Duration::from_secs(900))).build()
    };
    let mut response = server.checked(request(server).call())?;
    let total: u64 =
        header(&response, "content-length").and_then(|text| text.parse().ok()).unwrap_or(0);
    let version =
        ["etag", "last-modified"].map(|name| header(&response, name).unwrap_or_default()).concat();
    let tag = hex(Sha256::new_with_prefix(format!("{source} {version} {total}")));
    let partial = output.with_added_extension(format!("{}.part", &tag[..8]));
    let failed = |error| unwritable(output, error);
    let mut file = File::options().create(true).append(true).open(&partial).map_err(failed)?;
    let mut done = file.metadata()?.len();
    if (1..total).contains(&done) {
        response =
            server.checked(request(server).header("range", format!("bytes={done}-")).call())?;
    }
    if response.status() != 206 {
        done = 0;
        file.set_len(0).map_err(failed)?;
    }
    let mut body = response.into_body().into_reader();
    let mut chunk = vec![0; 1 << 20];
    while let length @ 1.. = body.read(&mut chunk).map_err(|error| server.unreachable(error))? {
        file.write_all(&chunk[..length]).map_err(failed)?;
        done += length as u64;
        server.last_answer = Instant::now();
        let progress = Progress {
            phase: Some(Phase::Download),
            phase_done: done,
            phase_total: total,
            ..Progress::default()
        };
        server.display.show_progress(&progress);
    }
    Ok(std::fs::rename(&partial, output).map_err(failed)?)
}

/// Writes Ollama's Modelfile beside a downloaded GGUF file, with that file's name in it.
fn write_modelfile(folder: &str, gguf: &Path, server: &mut Server) -> Result<()> {
    let path = gguf.with_extension(MODELFILE);
    if path.exists() {
        server.display.warn(&msg!("client-file-exists", path = path.as_path()));
        return Ok(());
    }
    let text = server
        .checked(server.getting(&format!("{folder}/{MODELFILE}")).call())?
        .body_mut()
        .read_to_string()?;
    let text = modelfile_for(&gguf.file_name().unwrap_or_default().to_string_lossy(), &text);
    Ok(std::fs::write(&path, text).map_err(|error| unwritable(&path, error))?)
}

pub fn run(given: Arguments, server: &mut Server) -> Result<()> {
    let refuse_existing = |path: &Path| {
        if path.is_file() { Err(msg!("client-file-exists", path = path)) } else { Ok(()) }
    };
    refuse_existing(&given.output)?;
    let JobModel { job, checkpoint } = &given.model;
    let (source, name) = match (&given.format, checkpoint) {
        (Some(_), _) => export(&given, server)?,
        (None, Some(_)) => return Err(msg!("client-checkpoint-needs-format").into()),
        (None, None) => {
            // This fails at once for a wrong address, which polling would take for an outage.
            server.get(&format!("/jobs/{job}"))?;
            (format!("/jobs/{job}/model.zip"), format!("nibble-job-{job}.zip"))
        }
    };
    if given.output.as_os_str().as_encoded_bytes().ends_with(b"/") {
        std::fs::create_dir_all(&given.output).map_err(|error| unwritable(&given.output, error))?;
    }
    let output = if given.output.is_dir() { given.output.join(name) } else { given.output };
    refuse_existing(&output)?;
    server.poll(|server| fetch(&source, &output, server).map(Some))?;
    if let Some((folder, _)) = source.rsplit_once('/').filter(|_| source.ends_with(".gguf")) {
        write_modelfile(folder, &output, server)?;
    }
    print_text(&output.display().to_string())
}
