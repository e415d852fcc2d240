//! Checks that a table and one of the two built-in models suit a job.

use super::{CancelCheck, DataSize, QUICK_CHECK_ROWS, Workload, fit};
use crate::data::tabular::{Reader, Table};
use crate::msg;
use crate::params::annealing::Annealing;
use crate::params::{Device, MLP, Params, Scheduler, TREES, Tuner};
use crate::util::error::Diagnostics;
use crate::util::i18n::list;

/// Checks a tabular job, and returns `None` if an error keeps its data from being measured.
pub(super) fn check(
    params: &mut Params,
    diagnostics: &mut Diagnostics,
    check_cancelled: CancelCheck,
) -> Option<DataSize> {
    let settings = &params.quantization;
    let model = params.job.model.as_str();
    match model {
        _ if diagnostics.has_error("model") => {}
        TREES if settings.quant_bits > 0 => {
            diagnostics.error("quant_bits", msg!("trees-not-quantized"))
        }
        TREES => {
            // The training loop must not act on parameters that mean nothing for trees.
            params.device = Device { device: "cpu".into(), ..Device::default() };
            params.tuning.tuner = Tuner::Full;
            params.ema.ema = false;
            params.data.shuffle = false;
            params.training.lr_scheduler = Scheduler::Constant;
            params.training.warmup_ratio = 0.0;
            params.training.warmup_steps = None;
            params.training.epochs = params.training.epochs.ceil();
        }
        MLP if settings.quant_bits > 0 && !settings.is_slb() => {
            diagnostics.error("quant_method", msg!("mlp-needs-slb"))
        }
        MLP if params.tuning.tuner == Tuner::Lora => {
            diagnostics.error("tuner", msg!("mlp-needs-full"))
        }
        MLP if settings.is_slb() => super::vision::check_without_batch_norm(params, diagnostics),
        MLP => {}
        _ => diagnostics.error("model", params.job.task.unsuited_model(model)),
    }
    if diagnostics.has_error("data_path") {
        return None;
    }
    let reader =
        Reader { params, max_rows: QUICK_CHECK_ROWS, on_progress: &mut |_| check_cancelled() };
    let Table { schema, train, unkept, valid, warnings, .. } = diagnostics.keep(reader.read())?;
    diagnostics.warnings.extend(warnings);
    let train_rows = train.len() + unkept;
    let valid_rows = valid.map_or(0, |rows| rows.len());
    let paths = schema.mlp().paths(true);
    if params.quantization.is_slb() && diagnostics.errors.is_empty() {
        fit::check_module_lists(params, &paths, "head", &list(&paths), diagnostics);
        Annealing::new(params, train_rows).check(params, diagnostics);
    }
    Some(DataSize {
        train_rows,
        valid_rows,
        workload: Workload::Table { schema, rows: train_rows + valid_rows },
    })
}
