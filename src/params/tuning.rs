group! {
    Tuning {
        #[schemars(range(min = 1, max = 1024), extend("x-aliases" = ["lora_r"]))]
        lora_rank: u32 = 16,
        #[schemars(extend("exclusiveMinimum" = 0))]
        lora_alpha: f64 = 32.0,
        #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
        lora_dropout: f64 = 0.0,
        #[schemars(length(max = 4096), extend("x-list" = true))]
        target_modules: String = "all-linear".to_owned(),
    }
}
