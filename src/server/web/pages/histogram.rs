//! Draws the data preview's histogram of row lengths in tokens.

use askama::Template;
use nibble::msg;
use nibble::plan::preview::Tokens;
use nibble::util::i18n::Lang;

use crate::wording::count;

// These four constants give the plot area in SVG units.
const LEFT: f64 = 12.0;
const WIDTH: f64 = 456.0;
const BOTTOM: f64 = 130.0;
const HEIGHT: f64 = 110.0;

#[derive(Template)]
#[template(path = "histogram.html")]
pub struct Histogram {
    title: String,
    summary: String,
    limit_label: String,
    bars: Vec<Bar>,
    bar_width: f64,
    /// Each tick has its x coordinate and its label.
    ticks: Vec<(f64, String)>,
    /// The x coordinate of `max_length`, if any row is longer.
    limit: Option<f64>,
}

struct Bar {
    x: f64,
    height: f64,
    title: String,
    is_cut: bool,
}

fn percent(share: f64) -> String {
    format!("{:.1}", 100.0 * share)
}

impl Histogram {
    /// Draws the histogram. `rows` counts all the data's rows, of which `tokens` may cover a
    /// sample.
    pub fn new(tokens: &Tokens, rows: usize, lang: Lang) -> Histogram {
        let bins = &tokens.histogram;
        let step = WIDTH / bins.len().max(1) as f64;
        let edge = |at: usize| (10.0 * (LEFT + step * at as f64)).round() / 10.0;
        let tallest = bins.iter().map(|bin| bin.rows).max().unwrap_or(0).max(1) as f64;
        let first_cut =
            bins.iter().position(|bin| bin.to > tokens.max_length).filter(|_| tokens.cut_rows > 0);
        let bars = bins.iter().enumerate().map(|(at, bin)| Bar {
            x: edge(at),
            height: (HEIGHT * bin.rows as f64 / tallest).ceil(),
            title: format!("{}–{}: {}", bin.from, bin.to, bin.rows),
            is_cut: first_cut.is_some_and(|first| at >= first),
        });
        let every = bins.len().div_ceil(8).max(1);
        let ticks = bins
            .iter()
            .enumerate()
            .rev()
            .step_by(every)
            .map(|(at, bin)| (edge(at + 1), bin.to.to_string()));
        let [median, longest] = [tokens.median, tokens.longest].map(|length| count(length as u64));
        let sentences = [
            Some(msg!(
                "lengths-summary",
                median = median,
                longest = longest,
                trained = percent(tokens.trained_share)
            )),
            Some(match tokens.cut_rows {
                0 => msg!("lengths-none-cut", limit = tokens.max_length),
                _ if tokens.cut_share < 0.001 => {
                    msg!("lengths-cut", share = "<0.1", limit = tokens.max_length)
                }
                _ => msg!(
                    "lengths-cut",
                    share = percent(tokens.cut_share),
                    limit = tokens.max_length
                ),
            }),
            (tokens.rows < rows).then(|| msg!("lengths-sampled", rows = count(tokens.rows as u64))),
        ];
        Histogram {
            title: lang.text("lengths-title"),
            limit_label: lang.text("param-max_length"),
            summary: Vec::from_iter(
                sentences.iter().flatten().map(|sentence| sentence.render(lang)),
            )
            .join(" "),
            bars: bars.collect(),
            bar_width: (step - 1.5).floor(),
            ticks: ticks.collect(),
            limit: first_cut.map(edge),
        }
    }
}
