//! Asks where a language model will run, while the form's method is one that does not train for a
//! program's format. An answer switches the job to `qat` in that format.

use askama::Template;
use nibble::params::{self, Params, QuantFormat, QuantMethod};
use nibble::util::i18n::Lang;
use serde_json::{Value, json};

#[derive(Template)]
#[template(path = "format-question.html")]
pub struct FormatQuestion {
    lang: Lang,

    applies: bool,
    /// Each answer has a label, and the changes that it makes to the form.
    answers: Vec<(String, Value)>,
}

impl FormatQuestion {
    pub fn new(job: &Params, lang: Lang) -> FormatQuestion {
        let methods = [QuantMethod::Bnb, QuantMethod::Hqq];
        let widths = QuantMethod::Qat.bit_widths();

        let field = params::field("quant_format").expect("the parameter exists");
        let answer = |format: &QuantFormat| {
            let label = field.wording(lang, &format!("choice-{format}")).unwrap_or_default();
            (label, json!({"quant_method": QuantMethod::Qat, "quant_format": format}))
        };
        let settings = &job.quantization;
        FormatQuestion {
            lang,
            applies: job.job.task.is_text_causal()
                && settings.quant_method.is_some_and(|method| methods.contains(&method))
                && widths.contains(&settings.quant_bits),
            answers: QuantFormat::ALL.iter().map(answer).collect(),
        }
    }
}
