//! Checks the image models' parity with transformers, on fixtures from `make_vision.py`.

use serde_json::json;

use super::{ImageModel, InitialWeights};
use crate::layers::Pass;
use crate::models::LoadPlan;
use crate::testing::{assert_close, cpu, fixture, fixture_job};

#[test]
fn each_familys_logits_match_transformers() {
    let expected = fixture("image-logits");
    let pixels = Vec::<u8>::try_from(expected["pixels"].view([-1])).unwrap();
    for family in ["resnet-basic", "resnet-bottleneck", "vit"] {
        let params = fixture_job(family, json!({"task": "image-classification"}));
        let base = nibble::model::VisionBaseModel::open(&params).unwrap();
        let weight_files = &[base.source.unwrap().on_disk(&base.weight_files[0]).unwrap()];
        let start =
            InitialWeights { weight_files, adapter: None, keeps_head: true, annealing: None };
        let model = ImageModel::load(
            base.classifier,
            start,
            LoadPlan::for_training(&params),
            cpu(),
            &|_, _| Ok(()),
        )
        .unwrap();
        assert_close(
            &model.outputs(&pixels, [model.preprocessing.size; 2], Pass::Eval),
            &expected[family],
            1e-5,
            family,
        );
    }
}
