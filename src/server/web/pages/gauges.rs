//! Renders the gauges of the machine's GPUs, memory and disk.

use std::time::Duration;

use askama::Template;
use nibble::msg;
use nibble::util::i18n::Lang;

use crate::gauges::{self, Usage};
use crate::web::App;
use crate::wording::bytes;

/// A page waits this long for the GPUs' readings. Its next refresh shows one that took longer.
const GPU_TIMEOUT: Duration = Duration::from_millis(20);

#[derive(Template)]
#[template(path = "gauges.html")]
pub struct Gauges {
    gauges: Vec<Gauge>,
}

struct Gauge {
    label: String,
    text: String,
    share: f64,
}

impl Gauge {
    fn new(label: String, level: Option<Usage>) -> Gauge {
        let text = level.map_or("–".to_owned(), |level| {
            format!("{} / {}", bytes(level.used), bytes(level.total))
        });
        Gauge {
            label,
            text,
            share: level.map_or(0.0, |level| level.used as f64 / level.total.max(1) as f64),
        }
    }
}

impl Gauges {
    pub async fn read(app: &App, lang: Lang) -> Gauges {
        let gpus = app.gpus.read(GPU_TIMEOUT).await.into_iter().map(|gpu| {
            let busy = gpu.busy_percent.map(|percent| {
                format!(" · {}", msg!("gauge-busy", percent = percent).render(lang))
            });
            Gauge::new(
                format!("GPU {} · {}{}", gpu.index, gpu.name, busy.unwrap_or_default()),
                gpu.memory,
            )
        });
        let host =
            [("gauge-memory", gauges::memory()), ("gauge-disk", gauges::disk(&app.queue.data_dir))];
        Gauges {
            gauges: gpus
                .chain(host.map(|(key, level)| Gauge::new(lang.text(key), level)))
                .collect(),
        }
    }
}
