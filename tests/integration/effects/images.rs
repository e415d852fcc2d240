//! Tests the effect of each image and SLB parameter.

use super::*;

impl Lab {
    #[track_caller]
    fn run_images(&self, value: impl serde::Serialize, others: Value) -> Run {
        self.run_with(value, image_job(others))
    }
}

/// Returns the SLB temperature of each step whose weights were soft.
fn temperatures(run: &Run) -> Vec<f64> {
    run.events("step").iter().filter_map(|step| step["temperature"].as_f64()).collect()
}

fn packed_names(run: &Run) -> String {
    nibble::model::TensorFile::open(&run.0.join("model/model.packed.safetensors"))
        .unwrap()
        .names()
        .join(" ")
}

effects! {
    image_size(lab) {
        let inputs = |size: u32| tensors(&lab.run_images(size, json!({})).0.join("model/model.safetensors"), "fc1.weight")["fc1.weight"].len();
        assert_eq!([inputs(8), inputs(12)], [120 * 16 * 4, 120 * 16 * 9]);
        assert_mentions(&lab.refusal(32, image_job(json!({"model": fixture("vit")}))), &["[image_size]", "16 pixels"]);
    }
    augment(lab) {
        let [none, both, spelt] = [json!(false), json!("crop-flip"), json!(["crop", "flip"])].map(|choice| lab.run_images(choice, json!({})));
        assert!(none.losses()[0] != both.losses()[0] && both.losses() == spelt.losses());
        assert_eq!(none.figure("/eval_before/loss"), both.figure("/eval_before/loss"));
    }
    slb_recipe(lab) {
        let [tuned, classic] = ["tuned", "classic"].map(|recipe| packed_names(&lab.run_images(recipe, json!({}))));
        assert_mentions(&tuned, &["conv1.weight", "conv2.codes", "conv2.scales", "fc1.codes", "fc.weight"]);
        assert_mentions(&classic, &["conv1.codes", "conv2.codes", "fc1.weight", "fc.weight"]);
        assert!(!classic.contains("scales"));
    }
    t_start_val(lab) {
        let [cool, hot] = [1.0, 7.0].map(|value| lab.run_images(value, json!({})));
        assert!(temperatures(&hot)[0] == 7.0 && hot.losses()[0] != cool.losses()[0]);
    }
    t_factor(lab) {
        let run = lab.run_images(3, json!({"slb_recipe": "classic", "t_start_time": 0.25, "t_end_time": 1}));
        assert_eq!(temperatures(&run), [1.0, 1.0, 3.0, 3.0, 9.0, 9.0]);
    }
    t_start_time(lab) {
        assert_eq!(temperatures(&lab.run_images(0.5, json!({"t_factor": 4}))), [1.0, 1.0, 1.0, 1.0, 1.0, 2.0, 4.0, 8.0]);
    }
    t_end_time(lab) {
        let run = lab.run_images(0.5, json!({"save_step": 1, "save_total_limit": 8}));
        assert_eq!(temperatures(&run).len(), 4);
        let moves = |name: &str, from: u64, to: u64| tensors(&run.checkpoint(from), name) != tensors(&run.checkpoint(to), name);
        assert!(moves("weights.conv2.weight", 3, 4) && !moves("weights.conv2.weight", 4, 8) && moves("weights.bn2.weight", 4, 8));
    }
    has_trained_epoch(lab) {
        let [whole, rest] = [0, 3].map(|epochs| lab.run_images(epochs, json!({})));
        assert_eq!(rest.series("step", "step"), [1.0, 2.0]);
        assert!(temperatures(&rest) == temperatures(&whole)[6..] && rest.series("step", "lr") == whole.series("step", "lr")[6..]);
    }
    enable_bn_calibration(lab) {
        let [off, on] = [false, true].map(|on| lab.run_images(on, json!({"slb_recipe": "classic"})));
        assert_eq!(off.losses(), on.losses());
        // Unscaled hard weights are far larger than BatchNorm's first statistics expect.
        assert!(on.figure("/eval_before/loss") < 0.5 * off.figure("/eval_before/loss"));
    }
    enable_act_quant(lab) {
        let [off, on] = [false, true].map(|on| lab.run_images(on, json!({"act_quant_delay": 0})));
        assert_near_but_not_equal(on.losses()[0], off.losses()[0]);
        assert!(packed_names(&on).contains("conv2.input_range") && !packed_names(&off).contains("_range"));
    }
    act_quant_delay(lab) {
        let [early, never] = [3, 8].map(|delay| lab.run_images(delay, json!({"enable_act_quant": true})).losses());
        assert!(early[..3] == never[..3] && early[3] != never[3]);
    }
    act_quant_bits(lab) {
        assert_mentions(&lab.refusal(4, image_job(json!({"enable_act_quant": true}))), &["[act_quant_bits]", "8"]);
    }
    quant_dtype(lab) {
        let job = lab.run_images(["int8", "int4"], json!({"quant_bits": null, "quant_method": null})).json("job.json");
        assert!(job["quant_bits"] == 4 && job["quant_method"] == "slb" && job["tuner"] == "full");
    }
}
