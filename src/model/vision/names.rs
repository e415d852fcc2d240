//! Maps the module paths of transformers 5, which PEFT goes by, to the older names in checkpoints.

const VIT: &[(&str, &str)] = &[
    ("vit.layers.", "vit.encoder.layer."),
    ("q_proj", "attention.query"),
    ("k_proj", "attention.key"),
    ("v_proj", "attention.value"),
    ("o_proj", "output.dense"),
    ("mlp.fc1", "intermediate.dense"),
    ("mlp.fc2", "output.dense"),
];
const DETR: &[(&str, &str)] = &[("o_proj", "out_proj"), ("mlp.fc", "fc")];

/// Returns the name under which a checkpoint stores the tensor at `path`.
pub fn stored_name(path: &str) -> String {
    let renames = match path.split_once(".layers.") {
        Some(("vit", _)) => VIT,
        Some(("model.encoder" | "model.decoder", _)) => DETR,
        _ => &[],
    };
    renames.iter().fold(path.to_owned(), |name, (module, stored)| name.replace(module, stored))
}
