//! The cache of adapters' tokenizers.

use std::sync::Arc;

use nibble::data::tokenize::TokenizerGroup;
use nibble::model::BaseModel;
use nibble::params::Params;
use serde_json::json;

use crate::support::*;

#[test]
fn an_adapter_gets_its_own_tokenizer_or_the_bases_and_only_the_latest_are_kept() {
    let sandbox = Sandbox::new();
    let mut params = Params::default();
    params.job.model = tiny_model().display().to_string();
    let model = BaseModel::open(&params).unwrap();
    let mut group = TokenizerGroup::new(&model, &params).unwrap();
    let base = group.encoder(None).unwrap().tokenizer;
    let mut of = |name: &str| group.encoder(Some(&sandbox.path(name))).unwrap().tokenizer;

    let template = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}";
    sandbox.edited_model("own", "tokenizer_config.json", json!({"chat_template": template}));
    let own = of("own");
    assert!(own.template_source() == template && Arc::ptr_eq(&own, &of("own")));
    for bare in ["a", "b", "c", "d"] {
        assert!(Arc::ptr_eq(&of(bare), &base));
    }
    assert_eq!(Arc::strong_count(&own), 1, "the cache has let go of it");
}
