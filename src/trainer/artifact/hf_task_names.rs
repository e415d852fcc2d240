//! Maps a task to its names in transformers, in PEFT and on the Hugging Face Hub.

use nibble::params::{Modality, Objective, Task};

pub struct HfTaskNames {
    /// The transformers auto class that loads the model. It is empty if there is none.
    pub class: &'static str,
    /// PEFT's `task_type`. It is empty if PEFT has none for the task.
    pub peft_task: &'static str,
    /// The model card's `pipeline_tag`.
    pub pipeline: &'static str,
}

impl HfTaskNames {
    pub fn of(task: Task) -> HfTaskNames {
        use Objective::*;
        let names = |class, peft_task, pipeline| HfTaskNames { class, peft_task, pipeline };
        match task.spec().objective {
            NextToken | Dpo | Orpo if task.reads_images() => {
                names("AutoModelForImageTextToText", "CAUSAL_LM", "image-text-to-text")
            }
            NextToken | Dpo | Orpo => names("AutoModelForCausalLM", "CAUSAL_LM", "text-generation"),
            Reward | Classification | Regression | TableTargets => match task.spec().modality {
                Modality::Text => {
                    names("AutoModelForSequenceClassification", "SEQ_CLS", "text-classification")
                }
                Modality::Image => {
                    names("AutoModelForImageClassification", "", "image-classification")
                }
                Modality::Table => names("", "", "tabular-classification"),
            },
            TokenTags => {
                names("AutoModelForTokenClassification", "TOKEN_CLS", "token-classification")
            }
            AnswerSpans => {
                names("AutoModelForQuestionAnswering", "QUESTION_ANS", "question-answering")
            }
            Seq2seq => names("AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM", "text-generation"),
            Embedding => names("AutoModel", "FEATURE_EXTRACTION", "sentence-similarity"),
            Detection => names("AutoModelForObjectDetection", "", "object-detection"),
        }
    }
}
