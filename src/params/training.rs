choice!(Scheduler { Cosine = "cosine", Linear = "linear", Constant = "constant" });

group! {
    Training {
        #[schemars(range(min = 1, max = 100_000), extend("x-aliases" = ["epoch_size", "num_train_epochs"]))]
        epochs: u32 = 3,
        #[schemars(range(min = 1))]
        max_steps: Option<u32> = None,
        #[schemars(range(min = 1, max = 65_536), extend("x-aliases" = ["batch_size", "per_device_train_batch_size"]))]
        train_batch_size: u32 = 8,
        #[schemars(range(min = 1, max = 65_536), extend("x-aliases" = ["gradient_accumulation_steps"]))]
        gradient_accumulate_step: u32 = 1,
        #[schemars(extend("exclusiveMinimum" = 0, "x-aliases" = ["lr"]))]
        learning_rate: f64 = 2e-4,
        lr_scheduler: Scheduler = Scheduler::Cosine,
        #[schemars(range(min = 0, max = 1))]
        warmup_ratio: f64 = 0.03,
        #[schemars(range(min = 0))]
        weight_decay: f64 = 0.0,
        max_grad_norm: f64 = 1.0,
    }
}

impl Training {
    pub fn rows_per_step(&self) -> usize {
        self.train_batch_size as usize * self.gradient_accumulate_step as usize
    }
}
