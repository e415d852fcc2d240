//! DeepSeek-V3 (<https://arxiv.org/abs/2412.19437>): latent attention, and after a few dense layers,
//! routed experts beside a shared one. Its layer for multi-token prediction is not run.

use serde_json::{Value, json};

use super::{Description, Family, Sizes, experts, llama};
use crate::model::architecture::{GgufSpec, GgufValue};
use crate::model::layer_spec::{
    Activation, FeedForward, LatentAttentionSpec, LinearSpec, Name, NormSpec, Routing, Scoring,
    TensorSpec, TokenMixer,
};
use crate::model::rope::{RopeScaling, RopeSpec, Yarn};
use crate::model::setting::{require, size, unsupported, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family {
    model_types: &["deepseek_v3"],
    obeys_tokenizer_class: false,
    describe,
    ..llama::FAMILY
};

/// llama.cpp takes a model with one of these numbers of layers to have no latent vector for queries.
const LAYERS_OF_LITE_MODELS: [usize; 2] = [26, 27];

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "max_position_embeddings": 4096, "kv_lora_rank": 512, "q_lora_rank": 1536,
        "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128, "rope_interleave": true,
        "n_shared_experts": 1, "num_experts_per_tok": 8, "routed_scaling_factor": 2.5, "n_group": 8,
        "topk_group": 4, "first_k_dense_replace": 3, "norm_topk_prob": true,
    });
    let config = &with_defaults(config, defaults);
    let sizes = llama::sizes(config)?;
    require(config, "num_key_value_heads", sizes.heads)?;
    let settings = RopeSpec::settings(config);
    let rotary_dim = size(config, "qk_rope_head_dim")?;
    let rope = RopeSpec {
        is_interleaved: config["rope_interleave"] == true,
        ..RopeSpec::parse(settings, config, rotary_dim, sizes.max_positions)?
    };
    let is_scaled = rope.scaling != RopeScaling::None;
    let mscale = settings["mscale_all_dim"].as_f64().filter(|_| is_scaled).unwrap_or(0.0);
    let query_scale = Yarn::gain(settings["factor"].as_f64().unwrap_or(1.0), mscale).powi(2);
    let attention = attention(config, &sizes, query_scale)?;
    let (feed_forward, mut metadata) = feed_forward(config, &sizes)?;

    let query_rank = attention.queries.as_ref().map_or(0, |(norm, _)| norm.features);
    metadata.extend([
        ("attention.q_lora_rank", GgufValue::Count(query_rank as u32)),
        ("attention.kv_lora_rank", GgufValue::Count(attention.key_values.0.features as u32)),
        // In this architecture llama.cpp derives both of YaRN's gains from the multiplier.
        ("rope.scaling.yarn_log_multiplier", GgufValue::Float(0.1 * mscale as f32)),
        ("rope.scaling.attn_factor", GgufValue::Float(1.0)),
    ]);
    let has_usual_yarn = matches!(rope.scaling, RopeScaling::Yarn(_)) && mscale > 0.0;
    let unsupported = [
        (!rope.is_interleaved).then_some("rope_interleave"),
        (is_scaled && !(has_usual_yarn && rope.gain == 1.0)).then_some("rope_scaling"),
        (config["attention_bias"] == true).then_some("attention_bias"),
        (query_rank > 0 && LAYERS_OF_LITE_MODELS.contains(&sizes.num_layers))
            .then_some("q_lora_rank"),
    ];
    let unsupported = unsupported.into_iter().flatten().next();
    let gguf = GgufSpec { metadata, unsupported, ..GgufSpec::new("deepseek2") };
    let decoder = llama::body(config, &sizes, gguf, vec![rope], |index| {
        let mixer = TokenMixer::LatentAttention(attention.clone().into());
        llama::layer_of(&sizes, mixer, feed_forward(index))
    })?;
    Ok(llama::description(config, &sizes, decoder))
}

fn attention(
    config: &Value,
    sizes: &Sizes,
    query_scale: f64,
) -> Result<LatentAttentionSpec, Message> {
    let Sizes { hidden, heads, .. } = *sizes;
    let unrotated_dim = size(config, "qk_nope_head_dim")?;
    let rotary_dim = size(config, "qk_rope_head_dim")?;
    let value_dim = size(config, "v_head_dim")?;
    if value_dim > unrotated_dim + rotary_dim {
        return Err(unsupported("v_head_dim", &config["v_head_dim"]));
    }
    let has_bias = config["attention_bias"] == true;
    let name = |path: &str, gguf| Name::with_gguf(&format!("self_attn.{path}"), gguf);
    // transformers does not give these two norms the model's `rms_norm_eps`.
    let norm = |name, features| NormSpec { features, eps: 1e-6, ..sizes.rms_norm(name) };
    let all_queries = heads * (unrotated_dim + rotary_dim);
    let (to_queries, queries) = if config["q_lora_rank"].is_null() {
        (LinearSpec::new(name("q_proj", "attn_q"), hidden, all_queries, false), None)
    } else {
        let rank = size(config, "q_lora_rank")?;
        let expansion = LinearSpec::new(name("q_b_proj", "attn_q_b"), rank, all_queries, false);
        (
            LinearSpec::new(name("q_a_proj", "attn_q_a"), hidden, rank, has_bias),
            Some((norm(name("q_a_layernorm", "attn_q_a_norm"), rank), expansion)),
        )
    };
    let rank = size(config, "kv_lora_rank")?;
    let to_latent = name("kv_a_proj_with_mqa", "attn_kv_a_mqa");
    let expanded = heads * (unrotated_dim + value_dim);
    Ok(LatentAttentionSpec {
        inputs: [to_queries, LinearSpec::new(to_latent, hidden, rank + rotary_dim, has_bias)],
        queries,
        key_values: (
            norm(name("kv_a_layernorm", "attn_kv_a_norm"), rank),
            LinearSpec::new(name("kv_b_proj", "attn_kv_b"), rank, expanded, false),
        ),
        output: LinearSpec::new(name("o_proj", "attn_output"), heads * value_dim, hidden, has_bias),
        heads,
        unrotated_dim,
        rotary_dim,
        value_dim,
        query_scale,
    })
}

type Metadata = Vec<(&'static str, GgufValue)>;

/// Returns what describes each layer's feed-forward network by its index, and the GGUF metadata that
/// goes with it.
pub fn feed_forward(
    config: &Value,
    sizes: &Sizes,
) -> Result<(impl Fn(usize) -> FeedForward + use<>, Metadata), Message> {
    require(config, "scoring_func", "sigmoid")?;
    require(config, "topk_method", "noaux_tc")?;
    require(config, "moe_layer_freq", 1)?;
    let stacks = experts::stacks(config, sizes, ["n_routed_experts", "moe_intermediate_size"])?;
    let count = stacks.count as i64;
    let number = |name| config[name].as_f64().ok_or_else(|| unsupported(name, &config[name]));
    let routing = Routing {
        scoring: Scoring::Sigmoid,
        groups: size(config, "n_group")?,
        top_groups: size(config, "topk_group")?,
        normalizes: config["norm_topk_prob"] == true,
        scale: number("routed_scaling_factor")?,
        ..experts::routing(config, stacks, "num_experts_per_tok")?
    };
    // A group is ranked by its two best experts.
    if count % routing.groups != 0 || count / routing.groups < 2 {
        return Err(unsupported("n_group", &config["n_group"]));
    }
    if routing.top_groups > routing.groups
        || routing.top_groups * count / routing.groups < routing.top_k
    {
        return Err(unsupported("topk_group", &config["topk_group"]));
    }
    let dense_layers = number("first_k_dense_replace")? as usize;
    let shared_experts = size(config, "n_shared_experts")?;
    let sizes = *sizes;
    let of_layer = move |index| {
        if index < dense_layers {
            return FeedForward::Dense(llama::mlp(&sizes, false));
        }
        let mut mixture = experts::mixture(stacks, Activation::Swiglu, "mlp.gate", routing);
        let bias =
            TensorSpec::new("mlp.gate.e_score_correction_bias", "exp_probs_b.bias", &[count]);
        mixture.router.choice_bias = Some(TensorSpec { is_buffer: true, ..bias });
        let width = shared_experts * stacks.intermediate;
        mixture.shared = Some(experts::shared(&sizes, "mlp.shared_experts", width));
        FeedForward::Mixture(mixture.into())
    };
    let metadata = vec![
        ("leading_dense_block_count", GgufValue::Count(dense_layers as u32)),
        ("expert_shared_count", GgufValue::Count(shared_experts as u32)),
    ];
    Ok((of_layer, metadata))
}
