//! The version of a base model's weights, which a checkpoint and a summary record.

use std::path::PathBuf;

use nibble::model::ModelSource;

/// What tells these weights from others.
pub fn version(source: Option<&ModelSource>, files: &[PathBuf]) -> std::io::Result<String> {
    source
        .and_then(ModelSource::commit)
        .map_or_else(|| folder_version(files), |commit| Ok(commit.to_owned()))
}

/// A folder has no commit. Bytes from all along each file tell other weights apart without reading gigabytes.
fn folder_version(files: &[PathBuf]) -> std::io::Result<String> {
    use sha2::Digest;
    use std::os::unix::fs::FileExt;

    const PROBES: u64 = 256;
    let mut digest = sha2::Sha256::new();
    for path in files {
        let file = std::fs::File::open(path)?;
        let length = file.metadata()?.len();
        for probe in 0..PROBES {
            let mut bytes = [0; 256];
            let count = file.read_at(&mut bytes, length * probe / PROBES)?;
            digest.update(&bytes[..count]);
        }
    }
    Ok(nibble::io::files::hex(digest))
}
