//! Describes a request for generated text, as OpenAI's API can make it, and the pieces of its answer.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::params::Values;

/// Holds the sampling parameters of one reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GenerationSettings {
    pub max_tokens: u32,
    /// A temperature of 0 decodes greedily.
    pub temperature: f64,
    pub top_p: f64,
    pub top_k: Option<u32>,
    pub seed: u64,
    pub stop: Vec<String>,
    pub penalties: Penalties,
    /// With this, each token comes with its log-probability and this many of the likeliest tokens.
    pub top_logprobs: Option<usize>,
}

/// Changes to the logits, which are made before the temperature and the filters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Penalties {
    /// This is subtracted for each time that the reply has had the token.
    pub frequency: f32,
    /// This is subtracted once if the reply has had the token.
    pub presence: f32,
    /// As in transformers, this divides the positive logit of a token in the prompt or the reply, and
    /// multiplies a negative one.
    pub repetition: Option<f32>,
    /// Each number is added to the logit of its token.
    pub bias: Vec<(u32, f32)>,
}

impl GenerationSettings {
    pub fn greedy(max_tokens: u32) -> GenerationSettings {
        GenerationSettings {
            max_tokens,
            temperature: 0.0,
            top_p: 1.0,
            top_k: None,
            seed: 0,
            stop: Vec::new(),
            penalties: Penalties::default(),
            top_logprobs: None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Completion {
    pub input: CompletionInput,
    /// Each prompt gets this many replies.
    pub choices: u32,
    /// Each reply must be JSON of this schema.
    pub schema: Option<Value>,
    pub is_for_base: bool,
    pub settings: GenerationSettings,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CompletionInput {
    Chat(ChatInput),
    /// With `echo`, each reply starts with its prompt.
    Prompts {
        prompts: Vec<RawPrompt>,
        echo: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ChatInput {
    pub messages: Vec<Value>,
    /// The messages are about these images, which are in base64.
    pub images: Vec<String>,
    pub tools: Vec<Value>,
    /// The reply must call one of these tools, unless the list is empty.
    pub required_tools: Vec<String>,
    pub allows_several_calls: bool,
    /// These are further variables of the chat template.
    pub template_variables: Values,
}

/// A prompt that goes through no chat template.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RawPrompt {
    Text(String),
    Tokens(Vec<u32>),
}

/// What one step has added to one reply.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delta {
    pub index: usize,
    pub content: String,
    pub reasoning: String,
    /// Each call has a `name` and `arguments`. Calls come whole, in the reply's last delta.
    pub calls: Vec<Value>,
    pub logprobs: Vec<TokenLogprob>,
    pub finish_reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenLogprob {
    pub bytes: Vec<u8>,
    /// A prompt's first token has none.
    pub logprob: Option<f32>,
    /// These are the likeliest tokens in its place, each with its log-probability.
    pub top: Vec<(Vec<u8>, f32)>,
}

impl Delta {
    pub fn is_empty(&self) -> bool {
        self.content.is_empty()
            && self.reasoning.is_empty()
            && self.logprobs.is_empty()
            && self.finish_reason.is_none()
    }

    pub fn append(&mut self, next: Delta) {
        self.content += &next.content;
        self.reasoning += &next.reasoning;
        self.calls.extend(next.calls);
        self.logprobs.extend(next.logprobs);
        self.finish_reason = next.finish_reason;
    }
}
