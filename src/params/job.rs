choice!(Task {
    LlmSft = "llm-sft",
    LlmPretrain = "llm-pretrain",
    ImageClassification = "image-classification",
    LlmDpo = "llm-dpo",
    LlmOrpo = "llm-orpo",
    LlmReward = "llm-reward",
    TextClassification = "text-classification",
    TextRegression = "text-regression",
    TokenClassification = "token-classification",
    ExtractiveQa = "extractive-qa",
    Seq2seq = "seq2seq",
    SentenceEmbedding = "sentence-embedding",
    ImageRegression = "image-regression",
    ObjectDetection = "object-detection",
    Vlm = "vlm",
    Tabular = "tabular",
});
choice!(Backend { Local = "local" });

group! {
    Job {
        #[schemars(length(max = 120), extend("x-may-change-on-resume" = true))]
        name: Option<String> = None,
        task: Task = Task::LlmSft,
        #[schemars(length(max = 4096), extend("x-required" = true, "x-aliases" = ["base_model"]))]
        model: String = String::new(),
        // A resumed run compares the commit that this resolves to.
        #[schemars(length(max = 200), extend("x-may-change-on-resume" = true))]
        model_revision: Option<String> = None,
        seed: u32 = 42,
        #[schemars(extend("x-scripts-only" = true, "x-may-change-on-resume" = true))]
        backend: Backend = Backend::Local,
    }
}

impl Task {
    /// The others' data can be inspected, but not yet trained on.
    pub const TRAINABLE: &[Task] = Task::ALL.split_at(12).0;

    pub fn is_trainable(self) -> bool {
        Task::TRAINABLE.contains(&self)
    }

    pub fn reads_images(self) -> bool {
        matches!(self, Task::ImageClassification | Task::ImageRegression | Task::ObjectDetection | Task::Vlm)
    }

    /// Whether its result is a decoder that writes, as chat tools expect.
    pub fn writes_text(self) -> bool {
        self.is_causal() || matches!(self, Task::LlmDpo | Task::LlmOrpo)
    }

    /// Whether it only predicts the next token.
    pub fn is_causal(self) -> bool {
        matches!(self, Task::LlmSft | Task::LlmPretrain)
    }

    /// Whether its rows go through a chat template.
    pub fn is_chat(self) -> bool {
        self == Task::LlmSft || self.is_preference()
    }

    /// The others lose no text to `max_length`, or have none.
    pub(super) fn truncates(self) -> bool {
        !self.reads_images() && !matches!(self, Task::LlmPretrain | Task::ExtractiveQa)
    }

    /// An `x-when` for the trainable tasks of which something holds.
    pub(super) fn when(holds: fn(Task) -> bool) -> serde_json::Value {
        serde_json::json!({"task": Vec::from_iter(Task::TRAINABLE.iter().filter(|&&task| holds(task)))})
    }

    pub fn is_preference(self) -> bool {
        matches!(self, Task::LlmDpo | Task::LlmOrpo | Task::LlmReward)
    }
}
