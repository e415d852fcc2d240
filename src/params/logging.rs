group! {
    Logging {
        #[schemars(range(min = 1), extend("x-may-change-on-resume" = true))]
        log_step: u32 = 1,
        #[schemars(range(min = 1))]
        eval_step: Option<u32> = None,
        #[schemars(range(min = 1), extend("x-may-change-on-resume" = true))]
        save_step: Option<u32> = None,
        #[schemars(range(min = 1), extend("x-may-change-on-resume" = true))]
        save_total_limit: u32 = 2,
    }
}
