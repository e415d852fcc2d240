//! Identifies the version of a base model's weights, which a checkpoint and a summary record.

use std::path::PathBuf;

use nibble::model::ModelSource;

/// Returns the Hub commit of the weights, or a fingerprint of their files if they have no commit.
pub fn version(source: Option<&ModelSource>, files: &[PathBuf]) -> std::io::Result<String> {
    source
        .and_then(ModelSource::commit)
        .map_or_else(|| fingerprint(files), |commit| Ok(commit.to_owned()))
}

/// Hashes evenly spaced samples of each file, which tells weights apart without reading gigabytes.
fn fingerprint(files: &[PathBuf]) -> std::io::Result<String> {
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
