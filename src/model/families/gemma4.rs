//! Gemma 4's language model. Its layers are Gemma 3's, with larger heads where attention is global.
//!
//! The small models add per-layer embeddings, and their last layers reuse earlier keys and values. The
//! large ones take a global layer's values from its keys, and one has routed experts beside the MLP.

use serde_json::{Value, json};

use super::sizes::check_weight_count;
use super::{Description, Family, Sizes, experts, gemma3, llama, qwen3};
use crate::model::architecture::{EmbeddingSpec, GgufSpec, GgufValue, LayerInputsSpec};
use crate::model::layer_spec::{
    Activation, AttentionSpec, ExpertStacks, FeedForward, KeyValueSource, LayerInputSpec,
    LayerSpec, LinearSpec, MixtureSpec, Name, NormSpec, QueryScale, TensorSpec,
};
use crate::model::rope::{RopeScaling, RopeSpec};
use crate::model::setting::{
    optional_positive, require, size, size_or, unsupported, with_defaults,
};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["gemma4_text"], describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 512,
        "max_position_embeddings": 131_072, "tie_word_embeddings": true,
        "vocab_size_per_layer_input": 262_144, "hidden_size_per_layer_input": 256,
        "rope_parameters": {
            "sliding_attention": {"rope_theta": 1e4},
            "full_attention":
                {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
        },
    });
    let mut config = with_defaults(config, defaults);
    // Under "vision" only an image's tokens see those after them, and text is causal.
    if config["use_bidirectional_attention"] == "vision" {
        config["use_bidirectional_attention"] = Value::Null;
    }
    let config = &config;
    require(config, "hidden_activation", "gelu_pytorch_tanh")?;
    let local = llama::sizes(config)?;
    let mut slides = llama::layer_types(config, &local, "sliding_attention", 6)?;
    // transformers makes the last layer global, whatever the list says.
    slides[local.num_layers - 1] = false;
    let global = global_sizes(config, &local, &slides)?;
    let rope = |kind: &str, sizes: &Sizes| {
        let settings = &config["rope_parameters"][kind];
        RopeSpec::parse(settings, &Value::Null, sizes.head_dim, sizes.max_positions)
    };
    let ropes = vec![rope("full_attention", &global)?, rope("sliding_attention", &local)?];
    let sources = key_value_sources(config, &slides)?;
    let window = size(config, "sliding_window")?;
    let layer_inputs = layer_inputs(config, &local)?;
    let mixture =
        (config["enable_moe_block"] == true).then(|| mixture(config, &local)).transpose()?;

    let layers = Vec::from_iter(sources.iter().enumerate().map(|(index, &key_values)| {
        let mut sizes = if slides[index] { local } else { global };
        let projections = match key_values {
            KeyValueSource::Projected => 3,
            KeyValueSource::ValuesFromKeys => 2,
            KeyValueSource::SharedBy { .. } => 1,
        };
        if projections == 1 && config["use_double_wide_mlp"] == true {
            sizes.intermediate *= 2;
        }
        let mut attention = AttentionSpec {
            qk_norms: Some(qwen3::qk_norms(&sizes)),
            rope: Some(usize::from(slides[index])),
            window: slides[index].then_some(window),
            // The scores are not divided by the square root of the head's size.
            query_scale: Some(QueryScale::Constant((sizes.head_dim as f64).sqrt())),
            key_values,
            normalizes_values: true,
            shares_key_values: sources.contains(&KeyValueSource::SharedBy { layer: index }),
            ..llama::attention(&sizes, config["attention_bias"] == true)
        };
        attention.qkv.truncate(projections);
        let mut layer = gemma3::layer(&sizes, attention);
        if let Some(mixture) = &mixture {
            let shared = layer.dense_mlp().cloned();
            layer.feed_forward =
                FeedForward::Mixture(MixtureSpec { shared, ..mixture.clone() }.into());
        }
        let scale = TensorSpec::new("layer_scalar", "layer_output_scale.weight", &[1]);
        LayerSpec {
            layer_input: layer_inputs
                .as_ref()
                .map(|all| layer_input(&sizes, all.norm.features).into()),
            output_scale: Some(TensorSpec { is_buffer: true, ..scale }),
            ..layer
        }
    }));
    let logit_cap = optional_positive(config, "final_logit_softcapping")?;
    let mut gguf = gguf(&layers, [&global, &local], &ropes, layer_inputs.as_ref());
    gguf.metadata.push(("attention.sliding_window", GgufValue::Count(window as u32)));
    gguf.metadata
        .push(("final_logit_softcapping", GgufValue::Float(logit_cap.unwrap_or(0.0) as f32)));
    let mut decoder = llama::body(config, &local, gguf, ropes, |index| layers[index].clone())?;
    decoder.embedding_scale = Some((local.hidden as f64).sqrt());
    decoder.layer_inputs = layer_inputs;
    decoder.logit_cap = logit_cap;
    decoder.classifies = false;
    Ok(llama::description(config, &local, decoder))
}

/// Reads the global layers' sizes: from `per_layer_config`, as transformers now writes them, or from
/// the settings that the published models have.
fn global_sizes(config: &Value, local: &Sizes, slides: &[bool]) -> Result<Sizes, Message> {
    let by_layer = &config["per_layer_config"];
    let invalid = || unsupported("per_layer_config", by_layer);
    let overrides = match by_layer.as_object() {
        Some(by_layer) => {
            let global_layers = (0..slides.len()).filter(|&index| !slides[index]);
            let mut listed = Vec::from_iter(by_layer.keys().flat_map(|key| key.parse::<usize>()));
            listed.sort_unstable();
            let first = by_layer.values().next().cloned().unwrap_or_else(|| json!({}));
            let is_size = |name: &String| name == "head_dim" || name == "num_key_value_heads";
            let is_usual = (by_layer.is_empty() || global_layers.eq(listed))
                && by_layer.values().all(|own| *own == first)
                && first.as_object().is_some_and(|own| own.keys().all(is_size));
            is_usual.then_some(first).ok_or_else(invalid)?
        }
        None => {
            let heads = &config["num_global_key_value_heads"];
            json!({
                "head_dim": size_or(config, "global_head_dim", 512)?,
                "num_key_value_heads": (config["attention_k_eq_v"] == true).then_some(heads),
            })
        }
    };
    let kv_heads = size_or(&overrides, "num_key_value_heads", local.kv_heads)?;
    if local.heads % kv_heads != 0 {
        return Err(unsupported("num_global_key_value_heads", &kv_heads.into()));
    }
    Ok(Sizes { head_dim: size_or(&overrides, "head_dim", local.head_dim)?, kv_heads, ..*local })
}

/// Returns where each layer's keys and values come from. Each of the last `num_kv_shared_layers`
/// takes those of the last layer of its kind that has its own.
fn key_value_sources(config: &Value, slides: &[bool]) -> Result<Vec<KeyValueSource>, Message> {
    let shared = &config["num_kv_shared_layers"];
    let with_own = slides.len().saturating_sub(shared.as_u64().unwrap_or(0) as usize);
    let source = |(index, own): (usize, &bool)| match index < with_own {
        true if !own && config["attention_k_eq_v"] == true => Ok(KeyValueSource::ValuesFromKeys),
        true => Ok(KeyValueSource::Projected),
        false => (slides[..with_own].iter().rposition(|other| other == own))
            .map(|layer| KeyValueSource::SharedBy { layer })
            .ok_or_else(|| unsupported("num_kv_shared_layers", shared)),
    };
    slides.iter().enumerate().map(source).collect()
}

fn layer_inputs(config: &Value, sizes: &Sizes) -> Result<Option<LayerInputsSpec>, Message> {
    const WIDTH: &str = "hidden_size_per_layer_input";
    if config[WIDTH].is_null() || config[WIDTH] == 0 {
        return Ok(None);
    }
    require(config, "vocab_size_per_layer_input", sizes.vocab)?;
    let width = size(config, WIDTH)?;
    let features = width * sizes.num_layers as i64;
    check_weight_count([vec![sizes.vocab, features], vec![features, sizes.hidden]])?;
    let name = Name::with_gguf("embed_tokens_per_layer", "per_layer_token_embd");
    let norm = sizes.rms_norm(Name::with_gguf("per_layer_projection_norm", "per_layer_proj_norm"));
    Ok(Some(LayerInputsSpec {
        embedding: EmbeddingSpec { name, rows: sizes.vocab, features },
        projection: TensorSpec::new(
            "per_layer_model_projection.weight",
            "per_layer_model_proj.weight",
            &[features, sizes.hidden],
        ),
        norm: NormSpec { features: width, ..norm },
    }))
}

fn layer_input(sizes: &Sizes, width: i64) -> LayerInputSpec {
    let gate = Name::with_gguf("per_layer_input_gate", "inp_gate");
    let projection = Name::with_gguf("per_layer_projection", "proj");
    LayerInputSpec {
        gate: LinearSpec::new(gate, sizes.hidden, width, false),
        projection: LinearSpec::new(projection, width, sizes.hidden, false),
        norm: sizes.rms_norm(Name::with_gguf("post_per_layer_input_norm", "post_norm")),
    }
}

/// Describes the routed experts, still without the layer's MLP beside them.
fn mixture(config: &Value, sizes: &Sizes) -> Result<MixtureSpec, Message> {
    let stacks = ExpertStacks {
        path: "experts",
        peft_path: "experts",
        is_stacked: true,
        ..experts::stacks(config, sizes, ["num_experts", "moe_intermediate_size"])?
    };
    let routing = experts::routing(config, stacks, "top_k_experts")?;
    let mut mixture = experts::mixture(stacks, Activation::GegluTanh, "router.proj", routing);
    let vector = |name, gguf, length| Some(TensorSpec::new(name, gguf, &[length]));
    mixture.router.input_gain = vector("router.scale", "ffn_gate_inp.scale", sizes.hidden);
    mixture.router.expert_gains =
        vector("router.per_expert_scale", "ffn_down_exps.scale", stacks.count as i64);
    let norms = [
        Name::with_gguf("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
        Name::with_gguf("post_feedforward_layernorm_2", "post_ffw_norm_2"),
        Name::with_gguf("post_feedforward_layernorm_1", "post_ffw_norm_1"),
    ];
    Ok(MixtureSpec { branch_norms: Some(norms.map(|name| sizes.rms_norm(name))), ..mixture })
}

fn gguf(
    layers: &[LayerSpec],
    [global, local]: [&Sizes; 2],
    ropes: &[RopeSpec],
    layer_inputs: Option<&LayerInputsSpec>,
) -> GgufSpec {
    let attentions = || layers.iter().filter_map(LayerSpec::attention);
    let is_shared =
        |own: &&AttentionSpec| matches!(own.key_values, KeyValueSource::SharedBy { .. });
    let counts = [
        ("attention.key_length", global.head_dim),
        ("attention.value_length", global.head_dim),
        ("attention.key_length_swa", local.head_dim),
        ("attention.value_length_swa", local.head_dim),
        ("rope.dimension_count_swa", local.head_dim),
        ("attention.shared_kv_layers", attentions().filter(is_shared).count() as i64),
        ("embedding_length_per_layer_input", layer_inputs.map_or(0, |all| all.norm.features)),
    ];
    let mut metadata = Vec::from(counts.map(|(key, count)| (key, GgufValue::Count(count as u32))));
    let slides = attentions().map(|own| own.window.is_some());
    metadata.extend([
        ("attention.sliding_window_pattern", GgufValue::Flags(slides.collect())),
        ("rope.freq_base_swa", GgufValue::Float(ropes[1].theta as f32)),
    ]);
    let has_usual_ropes = matches!(ropes[0].scaling, RopeScaling::Proportional { .. })
        && ropes[1].scaling == RopeScaling::None;
    let has_biases = attentions().any(|own| own.output.has_bias);
    GgufSpec {
        metadata,
        applies_windows: true,
        unsupported: (!has_usual_ropes)
            .then_some("rope_parameters")
            .or(has_biases.then_some("attention_bias")),
        ..GgufSpec::new("gemma4")
    }
}
