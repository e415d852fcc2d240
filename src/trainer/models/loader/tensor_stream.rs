//! Streams a trained model one tensor at a time, so that an export never holds all of it.

mod stacked_experts;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use nibble::model::layer_spec::ExpertMatrix;
use nibble::model::low_bit::{Grid, GridMatrix};
use nibble::model::vision::stored_name;
use nibble::model::{Adapter, LinearWeight, PEFT_PREFIX, TextConfig, Wrapper, modern_name};
use nibble::msg;
use nibble::params::Quantization;
use tch::{Kind, Tensor};

use super::{LoadPlan, Loader, Loading};
use crate::layers::{ExpertAdapter, Pass, Weight};
use crate::quant;
use crate::runtime::context::Context;
use crate::runtime::tensor_io::NamedTensors;

/// Old checkpoints hold buffers whose names end like this. They are not weights.
const LEGACY_BUFFERS: &[&str] = &[".attn.bias", ".attn.masked_bias", ".inv_freq", ".position_ids"];

/// A linear layer that may be quantized.
#[derive(Clone)]
pub struct Matrix {
    pub path: String,
    pub inputs: i64,
    pub outputs: i64,
    /// If this is true, the float weight is stored `[in, out]`.
    pub inputs_first: bool,
    pub has_bias: bool,
    pub may_be_adapted: bool,
    pub expert: Option<ExpertMatrix>,
}

/// The files that hold a model's tensors, and which of those are matrices.
pub struct TensorSources {
    pub files: Vec<PathBuf>,
    pub adapter: Option<Adapter>,
    pub matrices: Vec<Matrix>,
    /// These modules multiply by a matrix that is never quantized, as a router does.
    pub float_linears: Vec<String>,
    /// This names a tied tensor, which the files may hold although another stands for it.
    pub tied: Option<&'static str>,
    /// The files of a multimodal checkpoint may have older names than its modules.
    pub wrapper: Option<&'static Wrapper>,
}

#[derive(Clone)]
pub struct TensorEntry {
    pub name: String,
    /// A matrix's shape is `[out, in]`.
    pub shape: Vec<i64>,
    pub matrix: Option<Matrix>,
    /// If this is true, the tensor was trained whole and is in the adapter's file.
    pub is_beside_adapter: bool,
}

pub struct TensorStream<'a> {
    pub entries: Vec<TensorEntry>,
    /// The base keeps its floats in this dtype.
    pub float: Kind,
    /// If the base is stored quantized, these are the matrices that its makers left in float.
    pub unquantized: Vec<String>,
    loading: Loading<'a>,
    /// These are the experts' adapters of the layer that was merged last, with that layer's path.
    expert_adapters: RefCell<Option<(String, [Option<ExpertAdapter>; 2])>>,
}

impl TensorSources {
    /// Describes a text model, whose weights are in `files`.
    pub fn of_text(config: &TextConfig, files: Vec<PathBuf>, adapter: Option<Adapter>) -> Self {
        let of_block = |LinearWeight { path, inputs, outputs, inputs_first, has_bias, expert }| {
            Matrix { path, inputs, outputs, inputs_first, has_bias, may_be_adapted: true, expert }
        };
        let head = Matrix {
            path: "lm_head".to_owned(),
            inputs: config.hidden,
            outputs: config.vocab,
            inputs_first: false,
            has_bias: false,
            may_be_adapted: false,
            expert: None,
        };
        let matrices = config.linears().into_iter().map(of_block).chain([head]).collect();
        TensorSources {
            files,
            adapter,
            matrices,
            float_linears: config.float_linears(),
            tied: config.tied_head.then_some("lm_head.weight"),
            wrapper: config.wrapper,
        }
    }
}

impl<'a> TensorStream<'a> {
    pub fn open(
        tensor_sources: &TensorSources,
        plan: LoadPlan<'a>,
        context: Context,
    ) -> Result<TensorStream<'a>> {
        let loading = Loading::open(
            &tensor_sources.files,
            tensor_sources.adapter.as_ref(),
            plan,
            context,
            &|_, _| Ok(()),
        )?;
        let by_name = tensor_sources
            .matrices
            .iter()
            .map(|matrix| (stored_name(&format!("{}.weight", matrix.path)), matrix));
        let by_name: HashMap<String, &Matrix> = by_name.collect();
        let matrix_named = |name: &str| by_name.get(name).map(|&matrix| matrix.clone());
        let mut listed = loading.weights.listed();
        if let Some(wrapper) = tensor_sources.wrapper {
            listed.iter_mut().for_each(|(name, ..)| *name = wrapper.module_name(name));
        }
        // A layer's codes stand for its weight, whatever its format calls them.
        for (name, ..) in &mut listed {
            if let Some((module, part)) = name.rsplit_once('.')
                && quant::codes_names().any(|codes| codes == part)
            {
                *name = format!("{module}.weight");
            }
        }
        // The names of a model with a head have a first part that those of the same model without
        // one lack.
        let first = tensor_sources
            .matrices
            .first()
            .map_or(String::new(), |matrix| stored_name(&format!("{}.weight", matrix.path)));
        let stored = listed
            .iter()
            .map(|(name, ..)| name.clone())
            .find(|name| name.ends_with(&first) || first.ends_with(name));
        let stored = stored.unwrap_or_else(|| first.clone());
        let extra = stored.strip_suffix(&first).unwrap_or_default();
        let missing = first.strip_suffix(&stored).unwrap_or_default();
        listed.iter_mut().for_each(|(name, ..)| {
            *name = format!("{missing}{}", modern_name(name.strip_prefix(extra).unwrap_or(name)))
        });
        stacked_experts::list_separately(&mut listed, &tensor_sources.matrices);
        let in_adapter = loading.adapter.iter().flat_map(|adapter| adapter.listed());
        let mut entries =
            Vec::from_iter(in_adapter.filter(|(name, ..)| !name.contains(".lora_")).map(
                |(name, shape, _)| TensorEntry {
                    name: name.replacen(PEFT_PREFIX, "", 1),
                    shape,
                    matrix: None,
                    is_beside_adapter: true,
                },
            ));
        entries.retain(|entry| tensor_sources.tied != Some(&entry.name));
        let suffixes = Vec::from_iter(quant::companion_names().map(|name| format!(".{name}")));
        let is_companion = |name: &str| {
            name.contains(".weight.")
                || suffixes.iter().any(|end| name.ends_with(end))
                || LEGACY_BUFFERS.iter().any(|end| name.ends_with(end))
        };
        let companions = Vec::from_iter(
            listed.extract_if(.., |(name, ..)| is_companion(name)).map(|(name, ..)| name),
        );
        listed.retain(|(name, ..)| {
            tensor_sources.tied != Some(name) && entries.iter().all(|entry| entry.name != *name)
        });
        // AutoGPTQ stores zeros for a bias that the model lacks, and llama.cpp refuses a surplus tensor.
        listed.retain(|(name, ..)| {
            let layer =
                name.strip_suffix(".bias").and_then(|own| by_name.get(&format!("{own}.weight")));
            layer.is_none_or(|matrix| matrix.has_bias || !matrix.may_be_adapted)
        });
        let with_state: HashSet<&str> =
            companions.iter().filter_map(|name| Some(name.split_once(".weight.")?.0)).collect();
        let owners = companions.iter().filter_map(|name| Some(name.rsplit_once('.')?.0));
        let owners: HashSet<String> =
            owners.chain(with_state.iter().copied()).map(|path| format!("{path}.weight")).collect();
        let floats = listed
            .iter()
            .filter(|(name, ..)| matrix_named(name).is_none() && !owners.contains(name));
        let float = floats
            .max_by_key(|(_, shape, _)| shape.iter().product::<i64>())
            .map_or(Kind::Float, |most| most.2);
        let is_quantized =
            |path: &&String| owners.contains(&stored_name(&format!("{path}.weight")));
        let (quantized, unquantized): (Vec<_>, Vec<_>) =
            tensor_sources.matrices.iter().map(|matrix| &matrix.path).partition(is_quantized);
        let unquantized =
            unquantized.into_iter().filter(|_| !quantized.is_empty()).cloned().collect();
        entries.extend(listed.into_iter().map(|(name, shape, _)| {
            let matrix = matrix_named(&name);
            let shape = matrix.as_ref().map_or(shape, |matrix| vec![matrix.outputs, matrix.inputs]);
            TensorEntry { name, shape, matrix, is_beside_adapter: false }
        }));
        // Any other quantized tensor is listed with the shape of its codes.
        for entry in entries.iter_mut().filter(|entry| entry.matrix.is_none()) {
            if let Some(shape) = quantized_shape(&loading, entry)? {
                entry.shape = shape.to_vec();
            } else if let Some(matrix) = read_grid(&loading, entry)? {
                entry.shape = vec![matrix.rows.len() as i64, matrix.width() as i64];
            }
        }
        Ok(TensorStream {
            entries,
            float,
            unquantized,
            loading,
            expert_adapters: RefCell::default(),
        })
    }

    /// Returns the entry's codes and scales, if it is stored on a grid and no adapter changes it.
    pub fn grid(&self, entry: &TensorEntry) -> Result<Option<GridMatrix>> {
        let plan = self.loading.plan;
        let is_adapted = |matrix: &Matrix| match matrix.expert {
            Some(own) => plan.adapts_stack(own.stacks, own.stack(), own.layer(&matrix.path)),
            None => matrix.may_be_adapted && plan.adapts(&matrix.path),
        };
        match &entry.matrix {
            Some(matrix) if is_adapted(matrix) => Ok(None),
            _ => read_grid(&self.loading, entry),
        }
    }

    /// Returns the merged entry on `grid`: as it is stored if it lies there, and otherwise rounded.
    pub fn on_grid(&self, entry: &TensorEntry, grid: Grid) -> Result<GridMatrix> {
        match self.grid(entry)?.filter(|stored| stored.grid == grid) {
            Some(stored) => Ok(stored),
            None => Ok(quant::round_to_grid(grid, &self.merged(entry)?)),
        }
    }

    /// Returns the tensor with the adapter merged in. A matrix is `[out, in]`, in f32.
    pub fn merged(&self, entry: &TensorEntry) -> Result<Tensor> {
        let Some(matrix) = &entry.matrix else {
            return match self.loading.adapter.as_ref().filter(|_| entry.is_beside_adapter) {
                Some(adapter) => {
                    adapter.read(&format!("{PEFT_PREFIX}{}", entry.name), &entry.shape)
                }
                None => match self.grid(entry)? {
                    Some(table) => {
                        Ok(quant::grid_values(&table, Kind::Float, self.loading.context.device))
                    }
                    None => match self.loading.read_float(&entry.name, &entry.shape)? {
                        // Codes that are not a matrix's would be copied without their scales.
                        codes if codes.kind() == Kind::Int8 => {
                            Err(msg!("tensor-unreadable-codes", name = &entry.name).into())
                        }
                        tensor => Ok(tensor),
                    },
                },
            };
        };
        let (loader, weight) = self.base(matrix)?;
        if let Some(own) = matrix.expert {
            return self.merged_expert(own, own.layer(&matrix.path), weight);
        }
        if !matrix.may_be_adapted {
            return Ok(weight.values(Pass::Eval));
        }
        let layer = loader.layer(weight, [matrix.inputs, matrix.outputs], false)?;
        self.loading.parameters.take();
        Ok(layer.merged())
    }

    /// Returns the merged entry as one float tensor under its own name.
    pub fn stored_float(&self, entry: &TensorEntry) -> Result<NamedTensors> {
        let merged = self.merged(entry)?;
        let is_widened = entry.matrix.is_some()
            || entry.is_beside_adapter
            || quantized_shape(&self.loading, entry)?.is_some();
        Ok(entry.as_float(if is_widened { merged.to_kind(self.float) } else { merged }))
    }

    /// Returns the tensors that store the merged entry as transformers reads it, quantized as
    /// `settings` say. Routed experts stay in float, since bitsandbytes has no layer for them.
    pub fn stored_merged(
        &self,
        entry: &TensorEntry,
        settings: &Quantization,
    ) -> Result<NamedTensors> {
        let Some(matrix) = &entry.matrix else { return self.stored_float(entry) };
        if let Some(own) = matrix.expert {
            return self.stored_expert(entry, own, own.layer(&matrix.path));
        }
        let merged = self.merged(entry)?;
        let compute = Loader::root(&self.loading).precision().quantized;
        let quantize = || quant::quantize(&merged, settings, compute);
        Ok(match (!settings.skips(&matrix.path)).then(quantize).flatten() {
            Some(quantized) => entry.as_quantized(quantized.stored(self.float)),
            None => entry.as_float(merged.to_kind(self.float)),
        })
    }

    /// Returns the tensors that store the entry as training held it, without the adapter.
    pub fn stored_base(&self, entry: &TensorEntry) -> Result<NamedTensors> {
        match entry.matrix.as_ref().map(|matrix| self.base(matrix)).transpose()? {
            Some((_, Weight::Frozen(frozen))) => Ok(match frozen.stored(self.float) {
                mut only if only.len() == 1 => entry.as_float(only.remove(0).1),
                parts => entry.as_quantized(parts),
            }),
            // The base has its own copy of a module of `modules_to_save`, and none of a task's head.
            _ if entry.is_beside_adapter
                && entry
                    .name
                    .rsplit_once('.')
                    .is_some_and(|(module, _)| self.loading.plan.saves(module)) =>
            {
                Ok(entry.as_float(self.loading.read_float(&entry.name, &entry.shape)?))
            }
            _ if entry.is_beside_adapter => Ok(Vec::new()),
            _ => Ok(entry.as_float(self.merged(entry)?)),
        }
    }

    fn base(&self, matrix: &Matrix) -> Result<(Loader<'_>, Weight)> {
        let root = Loader::root(&self.loading);
        let loader = root.at(&matrix.path);
        let weight = match matrix.expert {
            Some(own @ ExpertMatrix { stacks, expert, matrix: at }) => root
                .at(own.layer(&matrix.path))
                .expert_weights(stacks, expert, at..at + 1)?
                .remove(0),
            None => loader.weight(matrix.inputs, matrix.outputs, matrix.inputs_first)?,
        };
        Ok((loader, weight))
    }
}

fn read_grid(loading: &Loading, entry: &TensorEntry) -> Result<Option<GridMatrix>> {
    let path = entry.module().filter(|_| !entry.is_beside_adapter);
    path.map_or(Ok(None), |path| quant::read_grid(&loading.weights, path))
}

/// Returns the entry's shape, if it comes from the base and another library has quantized it.
fn quantized_shape(loading: &Loading, entry: &TensorEntry) -> Result<Option<[i64; 2]>> {
    let path = entry.module().filter(|_| !entry.is_beside_adapter);
    path.map_or(Ok(None), |path| quant::quantized_shape(&loading.weights, path))
}

impl TensorEntry {
    /// Returns the path of the module whose weight this is, or `None` for a bias or a buffer.
    pub fn module(&self) -> Option<&str> {
        self.name.strip_suffix(".weight")
    }

    /// Names a float tensor, and puts it in its file's layout.
    pub fn as_float(&self, tensor: Tensor) -> NamedTensors {
        let is_transposed = self.matrix.as_ref().is_some_and(|matrix| matrix.inputs_first);
        vec![(self.name.clone(), if is_transposed { tensor.tr() } else { tensor })]
    }

    /// Prefixes the names of a quantized weight's tensors with its layer's path.
    pub fn as_quantized(&self, parts: NamedTensors) -> NamedTensors {
        let layer = self.name.trim_end_matches("weight");
        parts.into_iter().map(|(name, tensor)| (format!("{layer}{name}"), tensor)).collect()
    }
}
