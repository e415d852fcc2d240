//! Reads a safetensors file one tensor at a time. The file is not memory-mapped, because mapped
//! pages would count as memory in use.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use safetensors::tensor::{Metadata, TensorInfo};

use super::families::FAMILIES;
use super::wrappers::WRAPPERS;
use crate::msg;
use crate::util::i18n::Message;

/// The safetensors format sets this limit itself.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub struct TensorFile {
    path: PathBuf,
    file: File,
    header: Metadata,
    data_start: u64,
}

fn damaged(path: &Path, error: io::Error) -> Message {
    msg!("tensor-file-damaged", path = path, detail = error.to_string())
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<TensorFile, Message> {
        TensorFile::read_header(path).map_err(|error| damaged(path, error))
    }

    fn read_header(path: &Path) -> io::Result<TensorFile> {
        let file = File::open(path)?;
        let mut prefix = [0; 8];
        file.read_exact_at(&mut prefix, 0)?;
        let header_bytes = u64::from_le_bytes(prefix);
        if header_bytes > MAX_HEADER_BYTES {
            return Err(io::Error::other("no safetensors header"));
        }
        let mut json = vec![0; header_bytes as usize];
        file.read_exact_at(&mut json, 8)?;
        let header: Metadata = serde_json::from_slice(&json)?;
        let data_start = 8 + header_bytes;
        let expected = data_start + header.data_len() as u64;
        let found = file.metadata()?.len();
        if found != expected {
            return Err(io::Error::other(format!("{found} of {expected} bytes")));
        }
        Ok(TensorFile { path: path.to_owned(), file, header, data_start })
    }

    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub fn info(&self, name: &str) -> Option<&TensorInfo> {
        self.header.info(name)
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// Fills `bytes` from a tensor's data, starting `offset` bytes in.
    pub fn read_into(
        &self,
        tensor: &TensorInfo,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), Message> {
        let start = self.data_start + (tensor.data_offsets.0 + offset) as u64;
        self.file.read_exact_at(bytes, start).map_err(|error| damaged(&self.path, error))
    }
}

const LEGACY_NAMES: [(&str, &str); 2] =
    [("LayerNorm.weight", "LayerNorm.gamma"), ("LayerNorm.bias", "LayerNorm.beta")];

/// Replaces the `gamma` and `beta` of old BERT checkpoints with `weight` and `bias`.
pub fn modern_name(stored: &str) -> String {
    LEGACY_NAMES
        .iter()
        .fold(stored.to_owned(), |name, (modern, legacy)| name.replace(legacy, modern))
}

impl TensorFile {
    /// Lists the names under which a checkpoint may store a tensor. The names of a model with a head
    /// have a prefix that those of the same model without one lack, and an older multimodal checkpoint
    /// has prefixes of its own. A language model that transformers saved by itself may keep the prefix
    /// that it had in a multimodal one.
    pub fn stored_names(name: &str) -> impl Iterator<Item = String> {
        let bare = name.split_once('.').map(|(_, bare)| bare.to_owned());
        static ROOTS: LazyLock<BTreeSet<&str>> =
            LazyLock::new(|| FAMILIES.iter().map(|family| family.root).collect());
        let rooted = ROOTS.iter().map(move |root| format!("{root}{name}"));
        let wrapped = name.strip_prefix("model.").map(|own| format!("model.language_model.{own}"));
        let legacy = |name: &str| {
            let mut renames = LEGACY_NAMES.iter();
            renames.find_map(|(modern, legacy)| {
                Some(format!("{}{legacy}", name.strip_suffix(modern)?))
            })
        };
        [name.to_owned()]
            .into_iter()
            .chain(WRAPPERS.iter().filter_map(move |wrapper| wrapper.older_name(name)))
            .chain(bare)
            .chain(rooted)
            .chain(wrapped)
            .flat_map(move |name| legacy(&name).into_iter().chain([name]))
    }
}

/// Returns the file that holds a tensor, and its name there.
pub fn find_tensor<'f>(files: &'f [TensorFile], name: &str) -> Option<(&'f TensorFile, String)> {
    TensorFile::stored_names(name)
        .find_map(|name| Some((files.iter().find(|file| file.info(&name).is_some())?, name)))
}
