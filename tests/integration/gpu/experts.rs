//! Compares each mixture of experts on a simulated H100 with the CPU.

use serde_json::json;

use super::{assert_near, assert_ran_cleanly};
use crate::families::MIXTURES;
use crate::support::*;

#[test]
fn each_mixture_matches_the_cpu_with_one_host_sync_for_each_layer() {
    let sandbox = simulated_gpu("h100", 1);
    for family in MIXTURES {
        let model = sandbox.copied_model(family, family);
        let dense_layers = read_json(model.join("config.json"))["first_k_dense_replace"].as_u64();
        let [cpu, gpu] = ["cpu", "auto"].map(|device| {
            let job = json!({
                "model": model, "device": device, "max_steps": 2, "train_batch_size": 2, "log_step": 1,
                "eval_step": 100, "save_step": 100, "num_samples": 1, "max_new_tokens": 2, "split": "train",
            });
            sandbox.train(&format!("{family}-{device}"), job)
        });
        assert_ran_cleanly(&gpu, "bf16");
        for figure in ["/eval_before/loss", "/eval/loss"] {
            assert_near(gpu.figure(figure), cpu.figure(figure), &format!("{family}, {figure}"));
        }
        let step = Trace::of(&gpu).between_steps(1, 2);
        let syncs = step.events(0, "sync");
        assert_eq!(syncs.len() as u64, 1 + 2 - dense_layers.unwrap_or(0), "{family}: {syncs:?}");
        assert!(step.events(0, "operator").iter().any(|own| own.starts_with("bmm")), "{family}");
    }
}
