//! Holds the models to transformers and PEFT, through the fixtures that `tests/fixtures/make.py` wrote.

use serde_json::{Value, json};
use tch::Tensor;

use super::{Cache, Decoder, Model};
use crate::layers::{Pass, cross_entropy};
use crate::testing::{assert_close, fixture, load_fixture_model};

const FAMILIES: &[&str] = &["llama", "llama3", "mistral", "qwen2", "qwen3", "gpt2"];

fn ids() -> Vec<i64> {
    Vec::try_from(&fixture("logits")["ids"]).unwrap()
}

fn logits(decoder: &Decoder, ids: &[i64], lengths: &[i64], cache: Option<&mut Cache>) -> Tensor {
    let all: Vec<i64> = (0..ids.len() as i64).collect();
    tch::no_grad(|| decoder.head.multiply(&decoder.hidden(ids, lengths, &all, cache, Pass::Eval), Pass::Eval))
}

#[test]
fn each_familys_logits_match_transformers() {
    for family in FAMILIES {
        let model = load_fixture_model(family, json!({}));
        assert_close(&logits(&model.decoder, &ids(), &[20], None), &fixture("logits")[*family], 1e-5, family);
    }
}

#[test]
fn a_row_sees_nothing_of_the_row_before_it() {
    for family in FAMILIES {
        let model = load_fixture_model(family, json!({}));
        let packed = logits(&model.decoder, &[vec![9; 7], ids()].concat(), &[7, 20], None);
        assert_close(&packed.narrow(0, 7, 20), &fixture("logits")[*family], 1e-5, family);
    }
}

#[test]
fn the_cache_gives_the_logits_of_a_whole_pass() {
    for family in FAMILIES {
        let decoder = load_fixture_model(family, json!({})).decoder;
        let (ids, mut cache) = (ids(), Cache::for_one_row(&decoder));
        let pieces = [0..3, 3..4, 4..12, 12..13, 13..20]
            .map(|piece| logits(&decoder, &ids[piece.clone()], &[piece.len() as i64], Some(&mut cache)));
        assert_close(&Tensor::cat(&pieces, 0), &fixture("logits")[*family], 1e-5, family);
    }
}

fn assert_gradients_match(name: &str, family: &str, mut settings: Value) {
    (settings["lora_rank"], settings["lora_alpha"]) = (2.into(), 6.into());
    for recompute in [false, true] {
        let mut model = load_fixture_model(family, settings.clone());
        model.decoder.recompute = recompute;
        assert_model_matches(&model, name);
    }
}

fn assert_model_matches(model: &Model, name: &str) {
    let (expected, ids) = (fixture(name), ids());
    assert_eq!(model.parameters.len() * 2 + 1, expected.len());
    for (name, parameter) in &model.parameters {
        parameter.detach().copy_(&expected[&format!("value.{name}")]);
    }
    let predicting: Vec<i64> = (0..19).collect();
    let hidden = model.decoder.hidden(&ids, &[20], &predicting, None, Pass::Train { seed: 0, step: 0 });
    let loss = cross_entropy(&hidden, &model.decoder.head, &Tensor::from_slice(&ids[1..])).loss / 19.0;
    loss.backward();
    assert_close(&loss, &expected["loss"], 1e-5, "loss");
    for (name, parameter) in &model.parameters {
        assert_close(&parameter.grad(), &expected[&format!("gradient.{name}")], 1e-4, name);
    }
}

#[test]
fn lora_gradients_through_nf4_match_peft() {
    assert_gradients_match("lora-nf4", "llama", json!({"quant_bits": 4, "bnb_4bit_use_double_quant": false}));
}

#[test]
fn lora_gradients_through_doubly_quantized_nf4_match_peft() {
    assert_gradients_match("lora-nf4-double", "llama", json!({"quant_bits": 4}));
}

#[test]
fn dora_and_rslora_gradients_match_peft() {
    assert_gradients_match("dora-nf4", "qwen3", json!({"quant_bits": 4, "use_dora": true, "use_rslora": true}));
}

#[test]
fn gpt2s_lora_gradients_match_peft() {
    assert_gradients_match("lora-gpt2", "gpt2", json!({"quant_bits": 4, "bnb_4bit_quant_type": "fp4"}));
}

#[test]
fn full_tunings_gradients_match_transformers() {
    assert_gradients_match("full-gpt2", "gpt2", json!({"tuner": "full"}));
}

#[test]
fn a_checkpoint_in_bitsandbytes_format_gives_transformers_logits() {
    // One activation that rounds the other way moves int8's logits.
    for (name, bits, tolerance) in [("stored-nf4", 4, 1e-5), ("stored-int8", 8, 2e-2)] {
        let stored = logits(&load_fixture_model(name, json!({"quant_bits": bits})).decoder, &ids(), &[20], None);
        assert_close(&stored, &fixture("logits")[name], tolerance, name);
        let settings = json!({"quant_bits": bits, "quant_skip_modules": "lm_head, o_proj"});
        assert_close(&stored, &logits(&load_fixture_model("qwen2", settings).decoder, &ids(), &[20], None), 1e-4, name);
    }
}
