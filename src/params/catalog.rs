//! What Nibble can train: the legal combinations, and the models that the form suggests.

use crate::params::{MLP, QuantMethod, TREES, Task};

/// Each quantizer with the widths that it takes.
pub const QUANTIZERS: &[(QuantMethod, &[u8])] =
    &[(QuantMethod::Bnb, &[4, 8]), (QuantMethod::Hqq, &[1, 2, 3, 4, 8]), (QuantMethod::Slb, &[1, 2, 4])];

/// A transformer's bit ladder, after float. At 1 bit, HQQ leaves nothing of a model.
pub const FROZEN_RUNGS: &[(QuantMethod, u8)] =
    &[(QuantMethod::Bnb, 8), (QuantMethod::Bnb, 4), (QuantMethod::Hqq, 3), (QuantMethod::Hqq, 2)];
pub const SEARCHED_RUNGS: &[(QuantMethod, u8)] = &[(QuantMethod::Slb, 4), (QuantMethod::Slb, 2), (QuantMethod::Slb, 1)];

/// Why a model is refused for a task, with some that would do.
pub fn unsuited(model: &str, task: Task) -> crate::util::i18n::Message {
    let models = crate::util::i18n::list(suggested_models(task).iter().take(FEATURED_MODELS));
    crate::msg!("model-unsuited", model = crate::util::i18n::excerpt(model), task = task.to_string(), models = models)
}

/// The first few of the suggestions get a button each.
pub const FEATURED_MODELS: usize = 4;

/// The first is the quick start's.
pub fn suggested_models(task: Task) -> &'static [&'static str] {
    match task {
        Task::ImageClassification => IMAGE_MODELS,
        Task::ImageRegression => {
            &["timm/resnet18.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224", "resnet20"]
        }
        Task::ObjectDetection => &["facebook/detr-resnet-50", "facebook/detr-resnet-101"],
        Task::Vlm => &["HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolVLM-500M-Instruct"],
        Task::Tabular => &[TREES, MLP],
        Task::TextClassification | Task::TextRegression => &[DISTILBERT, MINILM, CHINESE_BERT, XLM_ROBERTA],
        Task::TokenClassification => {
            &["google-bert/bert-base-cased", CHINESE_BERT, "FacebookAI/roberta-base", XLM_ROBERTA]
        }
        Task::ExtractiveQa => &["distilbert/distilbert-base-cased-distilled-squad", CHINESE_BERT, XLM_ROBERTA],
        Task::Seq2seq => &["google/flan-t5-small", "google/flan-t5-base", "google-t5/t5-small"],
        Task::SentenceEmbedding => &[MINILM, "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"],
        _ => LANGUAGE_MODELS,
    }
}

/// What a finished model is given, by the keys of an example. A language model takes messages.
pub fn inputs(task: Task) -> &'static [&'static str] {
    match task {
        Task::LlmReward => &["prompt", "reply"],
        Task::ExtractiveQa => &["context", "question"],
        Task::SentenceEmbedding => &["sentence1", "sentence2"],
        Task::TokenClassification => &["tokens"],
        Task::Seq2seq => &["source"],
        Task::Vlm => &["image", "prompt"],
        _ => &["text"],
    }
}

/// The metrics that its evaluation may have besides the loss. The first that a run has says how good it is.
pub fn metrics(task: Task) -> &'static [&'static str] {
    match task {
        Task::LlmDpo | Task::LlmOrpo | Task::LlmReward => &["accuracy", "margin"],
        Task::TextClassification => &["accuracy", "macro_f1", "auc"],
        Task::TextRegression | Task::ImageRegression => &["rmse", "mae", "r2"],
        Task::ObjectDetection => &["map", "map_50", "map_75", "mar"],
        Task::Tabular => &["accuracy", "macro_f1", "auc", "rmse", "mae", "r2"],
        Task::TokenClassification => &["f1", "precision", "recall"],
        Task::ExtractiveQa => &["f1", "exact_match"],
        Task::Seq2seq => &["rouge_l", "rouge_1", "rouge_2"],
        Task::SentenceEmbedding => &["spearman", "accuracy", "recall_at_1", "recall_at_5", "recall_at_10"],
        _ => &["accuracy"],
    }
}

const DISTILBERT: &str = "distilbert/distilbert-base-uncased";
const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";
const CHINESE_BERT: &str = "google-bert/bert-base-chinese";
const XLM_ROBERTA: &str = "FacebookAI/xlm-roberta-base";

const IMAGE_MODELS: &[&str] =
    &["resnet20", "timm/resnet18.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224", "lenet5", "vgg-small"];

const LANGUAGE_MODELS: &[&str] = &[
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Qwen/Qwen3-0.6B",
    "Qwen/Qwen3-8B",
    "meta-llama/Llama-3.2-3B-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "Qwen/Qwen3-1.7B",
    "Qwen/Qwen3-4B",
    "Qwen/Qwen2.5-7B-Instruct",
    "meta-llama/Llama-3.2-1B-Instruct",
    "meta-llama/Llama-3.1-8B-Instruct",
    "mistralai/Mistral-7B-Instruct-v0.3",
];

/// `bnb: 4, 8; hqq: …`
pub fn valid_quantizers() -> String {
    let described: Vec<String> =
        QUANTIZERS.iter().map(|(method, widths)| format!("{method}: {}", crate::util::i18n::list(*widths))).collect();
    described.join("; ")
}
