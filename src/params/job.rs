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
choice!(Backend { Local = "local", Slurm = "slurm" });

/// The two models of `tabular`.
pub const TREES: &str = "gbdt";
pub const MLP: &str = "mlp";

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
        #[schemars(length(max = 64), extend("x-scripts-only" = true, "x-may-change-on-resume" = true, "x-when" = {"backend": ["slurm"]}))]
        slurm_profile: Option<String> = None,
    }
}

impl Job {
    /// Then a step is one round of boosting, over all rows.
    pub fn grows_trees(&self) -> bool {
        self.task == Task::Tabular && self.model == TREES
    }
}

impl Task {
    pub fn reads_images(self) -> bool {
        matches!(self, Task::ImageClassification | Task::ImageRegression | Task::ObjectDetection | Task::Vlm)
    }

    /// Whether its model reads images and nothing else.
    pub fn is_vision(self) -> bool {
        self.reads_images() && self != Task::Vlm
    }

    pub fn reads_tokens(self) -> bool {
        !self.is_vision() && self != Task::Tabular
    }

    /// Whether its result is a decoder that writes, as chat tools expect.
    pub fn writes_text(self) -> bool {
        self.is_causal() || matches!(self, Task::LlmDpo | Task::LlmOrpo)
    }

    /// Whether it only predicts the next token.
    pub fn is_causal(self) -> bool {
        matches!(self, Task::LlmSft | Task::LlmPretrain | Task::Vlm)
    }

    /// Whether its rows go through a chat template.
    pub fn is_chat(self) -> bool {
        matches!(self, Task::LlmSft | Task::Vlm) || self.is_preference()
    }

    /// The others lose no text to `max_length`, or have none.
    pub(super) fn truncates(self) -> bool {
        self.reads_tokens() && !matches!(self, Task::LlmPretrain | Task::ExtractiveQa)
    }

    /// An `x-when` for the tasks of which something holds.
    pub(super) fn when(holds: fn(Task) -> bool) -> serde_json::Value {
        serde_json::json!({"task": Vec::from_iter(Task::ALL.iter().filter(|&&task| holds(task)))})
    }

    pub fn is_preference(self) -> bool {
        matches!(self, Task::LlmDpo | Task::LlmOrpo | Task::LlmReward)
    }
}
