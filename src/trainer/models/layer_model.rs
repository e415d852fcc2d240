//! Loads and runs a tree of layers with its heads, for an image model or a table's MLP.

use std::path::PathBuf;

use anyhow::Result;
use nibble::model::Adapter;
use nibble::model::vision::Network;
use nibble::params::annealing::Annealing;
use tch::Tensor;

use super::LoadPlan;
use super::layer_modules::LayerModules;
use super::loader::{Loader, Loading};
use crate::layers::{Linear, Pass, Weight};
use crate::runtime::context::Context;
use crate::runtime::tensor_io::NamedTensors;
use crate::runtime::weight_files::OnProgress;

/// The source of a model's initial weights.
pub struct InitialWeights<'a> {
    /// With no files, the weights start at random.
    pub weight_files: &'a [PathBuf],
    pub adapter: Option<&'a Adapter>,
    /// Whether the stored head is for the same classes, and so is kept.
    pub keeps_head: bool,
    /// The temperature schedule, if the job uses SLB.
    pub annealing: Option<Annealing>,
}

pub struct LayerModel {
    pub network: Network,
    pub modules: LayerModules,
    pub parameters: NamedTensors,
    pub statistics: NamedTensors,
    /// The model's size as loaded, with any SLB weights at their training size.
    pub bytes: u64,
    pub context: Context,
}

impl LayerModel {
    pub fn load(
        network: Network,
        start: InitialWeights,
        plan: LoadPlan,
        context: Context,
        on_progress: OnProgress,
    ) -> Result<LayerModel> {
        let mut loading =
            Loading::open(start.weight_files, start.adapter, plan, context, on_progress)?;
        loading.annealing = start.annealing;
        let root = Loader::root(&loading);
        let mut modules = LayerModules::load(&network.layers, &root)?;
        for path in network.paths(true) {
            if let Some(Weight::Slb(_) | Weight::SlbPacked(_)) = modules.weight(&path) {
                modules
                    .quantizers
                    .extend(root.at(&path).activation_quantizers()?.map(|pair| (path, pair)));
            }
        }
        // The box head is always kept, since boxes are the same whatever the classes.
        for (at, head) in network.heads().enumerate() {
            modules.linears.insert(
                head.path.clone(),
                root.at(&head.path).classifier(head, start.keeps_head || at > 0)?,
            );
        }
        let parameters = loading.parameters.take();
        let statistics = loading.statistics.take();
        Ok(LayerModel {
            network,
            modules,
            parameters,
            statistics,
            bytes: loading.bytes_kept.get(),
            context,
        })
    }

    pub fn head(&self) -> &Linear {
        &self.modules.linears[&self.network.head.path]
    }

    /// Returns the logits, `[batch, classes]`. A detector returns
    /// `[batch, queries, classes + 1 + 4]`, where the last four are a box's centre and size as
    /// fractions of the image.
    pub fn forward(&self, input: Tensor, pass: Pass) -> Tensor {
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(seed);
        }
        let features = self.modules.forward_layers(&self.network.layers, input, pass);
        let Some((last, earlier)) = self.network.box_head.split_last() else {
            return self.head().forward(&features, pass);
        };
        let tokens = features.flatten(0, 1);
        let linears = &self.modules.linears;
        let inner = earlier.iter().fold(tokens.shallow_clone(), |inner, layer| {
            linears[&layer.path].forward(&inner, pass).relu()
        });
        let both = [
            self.head().forward(&tokens, pass),
            linears[&last.path].forward(&inner, pass).sigmoid(),
        ];
        Tensor::cat(&both, 1).unflatten(0, &features.size()[..2])
    }
}
