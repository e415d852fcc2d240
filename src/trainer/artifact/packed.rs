//! Writes an SLB model at its quantized size, as one self-contained safetensors file.

use std::io;
use std::path::Path;

use nibble::model::TensorFile;
use nibble::model::vision::{ImageModelConfig, stored_name};
use nibble::msg;
use nibble::protocol::{FORMAT_VERSION, check_format};
use nibble::util::i18n::Message;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::models::LayerModel;
use crate::runtime::tensor_io::{self, NamedTensors, bytes_of};

const METADATA_KEY: &str = "nibble_packed";

/// The JSON that the file's metadata holds under `METADATA_KEY`.
#[derive(Serialize, Deserialize)]
pub struct Header {
    format_version: u64,
    pub bits: u8,
    #[serde(flatten)]
    pub classifier: ImageModelConfig,
}

/// Returns the tensors to store. In place of its `weight`, an SLB layer has bit-packed `codes`, and
/// with the tuned recipe also `scales`.
fn tensors(model: &LayerModel) -> NamedTensors {
    let mut tensors = NamedTensors::new();
    for (name, tensor) in model.parameters.iter().chain(&model.statistics) {
        let path = name.strip_suffix(".weight").unwrap_or_default();
        match model.modules.weight(path).and_then(|weight| weight.levels()) {
            Some(levels) => {
                tensors.push((format!("{path}.codes"), levels.packed()));
                tensors.extend(levels.scales.map(|scales| (format!("{path}.scales"), scales)));
            }
            None => tensors.push((name.clone(), tensor.detach())),
        }
    }
    tensors.into_iter().map(|(name, tensor)| (stored_name(&name), tensor)).collect()
}

/// Returns the size of the packed tensors, without the file's header.
pub fn bytes(model: &LayerModel) -> u64 {
    tensors(model).iter().map(|(_, tensor)| bytes_of(tensor) as u64).sum()
}

pub fn write(
    path: &Path,
    model: &LayerModel,
    classifier: Option<&ImageModelConfig>,
    bits: u8,
) -> io::Result<()> {
    // A tabular model has no classifier: the schema file beside it describes it.
    let classifier = classifier
        .cloned()
        .unwrap_or(ImageModelConfig { config: Value::Null, preprocessor: Value::Null });
    let header = Header { format_version: FORMAT_VERSION, bits, classifier };
    tensor_io::write(path, &tensors(model), (METADATA_KEY, &serde_json::to_string(&header)?))
}

/// Reads the header of a packed image model, and refuses any other file.
pub fn read_header(path: &Path) -> Result<Header, Message> {
    let not_packed = || msg!("result-not-packed", path = path);
    let file = TensorFile::open(path).map_err(|error| {
        if path.extension().is_some_and(|end| end == "safetensors") { error } else { not_packed() }
    })?;
    let header: Value = file
        .metadata(METADATA_KEY)
        .and_then(|text| serde_json::from_str(text).ok())
        .ok_or_else(not_packed)?;
    check_format(path, &header["format_version"])?;
    serde_json::from_value(header)
        .ok()
        .filter(|header: &Header| {
            [1, 2, 4].contains(&header.bits) && !header.classifier.config.is_null()
        })
        .ok_or_else(not_packed)
}
