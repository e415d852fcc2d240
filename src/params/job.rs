choice!(Task { LlmSft = "llm-sft", LlmPretrain = "llm-pretrain", ImageClassification = "image-classification" });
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
    pub fn reads_images(self) -> bool {
        self == Task::ImageClassification
    }
}
