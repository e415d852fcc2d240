//! Builds models for individual tests.

use std::fs;
use std::path::PathBuf;

use half::bf16;
use rand::RngExt;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use super::{Sandbox, fixture, merged, read_json, tiny_model};

impl Sandbox {
    /// Copies a fixture's files over the tiny model's, so that the copy has a tokenizer.
    pub fn copied_model(&self, name: &str, original: &str) -> PathBuf {
        for entry in [tiny_model(), fixture(original)]
            .iter()
            .flat_map(|folder| fs::read_dir(folder).unwrap().flatten())
        {
            self.write(
                &format!("{name}/{}", entry.file_name().display()),
                fs::read(entry.path()).unwrap(),
            );
        }
        self.path(name)
    }

    /// Copies the tiny model, and applies `changes` to one of its JSON files.
    pub fn edited_model(&self, name: &str, file: &str, changes: Value) -> PathBuf {
        let folder = self.copied_model(name, "llama");
        fs::write(folder.join(file), merged(read_json(folder.join(file)), &changes).to_string())
            .unwrap();
        folder
    }

    /// Copies a fixture, and fills one row of one tensor with `value`.
    pub fn model_with_row(
        &self,
        name: &str,
        original: &str,
        tensor: &str,
        row: usize,
        value: f32,
    ) -> PathBuf {
        let path = self.copied_model(name, original).join("model.safetensors");
        let mut bytes = fs::read(&path).unwrap();
        let (header_bytes, header) = SafeTensors::read_metadata(&bytes).unwrap();
        let info = header.info(tensor).unwrap();
        let start = 8 + header_bytes + info.data_offsets.0 + row * info.shape[1] * 2;
        bytes[start..start + info.shape[1] * 2]
            .as_chunks_mut()
            .0
            .fill(bf16::from_f32(value).to_le_bytes());
        fs::write(path, bytes).unwrap();
        self.path(name)
    }

    /// Builds a Llama large enough to show in a process's memory, with seven `width`² matrices per
    /// layer.
    pub fn sized_model(&self, layers: usize, width: usize) -> PathBuf {
        self.grouped_query_model(layers, width, width / 32)
    }

    /// Builds a Llama with a `head_dim` of 32, which flash attention supports.
    pub fn grouped_query_model(&self, layers: usize, width: usize, kv_heads: usize) -> PathBuf {
        let sizes = json!({
            "hidden_size": width, "intermediate_size": width, "num_hidden_layers": layers, "head_dim": 32,
            "num_attention_heads": width / 32, "num_key_value_heads": kv_heads,
        });
        let folder = self.edited_model("sized", "config.json", sizes);
        let mut stream = nibble::util::random::stream(0, "weights", 0);
        let bytes: Vec<u8> = (0..width * width.max(259))
            .flat_map(|_| bf16::from_f32(stream.random_range(-0.05..0.05)).to_le_bytes())
            .collect();
        let mut shapes =
            vec![("embed_tokens".to_owned(), vec![259, width]), ("norm".to_owned(), vec![width])];
        for layer in 0..layers {
            let matrices = ["q", "k", "v", "o"]
                .map(|name| format!("self_attn.{name}"))
                .into_iter()
                .chain(["gate", "up", "down"].map(|name| format!("mlp.{name}")));
            let outputs =
                |name: &str| if name.ends_with(['k', 'v']) { 32 * kv_heads } else { width };
            shapes.extend(
                matrices.map(|name| {
                    (format!("layers.{layer}.{name}_proj"), vec![outputs(&name), width])
                }),
            );
            shapes.extend(
                ["input", "post_attention"]
                    .map(|name| (format!("layers.{layer}.{name}_layernorm"), vec![width])),
            );
        }
        let tensors = shapes.into_iter().map(|(name, shape)| {
            let data = &bytes[..2 * shape.iter().product::<usize>()];
            (format!("model.{name}.weight"), TensorView::new(Dtype::BF16, shape, data).unwrap())
        });
        safetensors::serialize_to_file(tensors, None, &folder.join("model.safetensors")).unwrap();
        folder
    }
}
