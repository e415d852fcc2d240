//! Tests which tokenizer a group gives an adapter, and that the cache never serves a stale one.

use std::fs;
use std::sync::Arc;

use nibble::data::tokenize::TokenizerGroup;
use nibble::model::BaseModel;
use nibble::params::Params;
use serde_json::json;

use crate::support::*;

#[test]
fn an_adapter_gets_its_own_tokenizer_or_the_bases() {
    let sandbox = Sandbox::new();
    let mut params = Params::default();
    params.job.model = tiny_model().display().to_string();
    let model = BaseModel::open(&params).unwrap();
    let group = TokenizerGroup::new(&model, &params).unwrap();
    let base = group.encoder(None).unwrap().tokenizer;
    let of = |name: &str| group.encoder(Some(&sandbox.path(name))).unwrap().tokenizer;

    let template = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}";
    sandbox.edited_model("own", "tokenizer_config.json", json!({"chat_template": template}));
    assert_eq!(of("own").template_source(), template);
    assert_ne!(base.template_source(), template);
    assert!(Arc::ptr_eq(&of("bare"), &base));
}

#[test]
fn a_tokenizer_file_that_changes_or_goes_is_not_served_from_the_cache() {
    let sandbox = Sandbox::new();
    let folder = sandbox.edited_model("model", "tokenizer.json", json!({"normalizer": null}));
    let mut params = Params::default();
    params.job.model = folder.display().to_string();
    let model = BaseModel::open(&params).unwrap();
    let ignores_case = || {
        let tokenizer =
            TokenizerGroup::new(&model, &params).unwrap().encoder(None).unwrap().tokenizer;
        tokenizer.ids("HELLO").unwrap() == tokenizer.ids("hello").unwrap()
    };
    assert!(!ignores_case());

    let path = folder.join("tokenizer.json");
    let mut definition: serde_json::Value =
        serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    definition["normalizer"] = json!({"type": "Lowercase"});
    fs::write(&path, definition.to_string()).unwrap();
    assert!(ignores_case());

    fs::remove_file(&path).unwrap();
    assert!(TokenizerGroup::new(&model, &params).is_err());
}
