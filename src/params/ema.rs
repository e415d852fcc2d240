//! The parameters of the exponential moving average (EMA) of the weights.

group! {
    Ema {
        ema: bool = false,
        #[schemars(range(min = 0, max = 1), extend("x-when" = {"ema": [true]}))]
        ema_decay: f64 = 0.9999,
        #[schemars(extend("x-when" = {"ema": [true]}))]
        ema_update_after_step: u32 = 100,
        #[schemars(range(min = 1), extend("x-when" = {"ema": [true]}))]
        ema_update_every: u32 = 10,
    }
}
