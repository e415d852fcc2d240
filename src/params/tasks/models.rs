//! The models that the form suggests for more than one task.

pub const DISTILBERT: &str = "distilbert/distilbert-base-uncased";
pub const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub const CHINESE_BERT: &str = "google-bert/bert-base-chinese";
pub const XLM_ROBERTA: &str = "FacebookAI/xlm-roberta-base";

pub const LANGUAGE_MODELS: &[&str] = &[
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
