//! Writes the files from which transformers loads a multimodal checkpoint's processor.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nibble::data::tokenize::ChatTokenizer;
use nibble::io::files::write_json;
use nibble::model::{BaseModel, PREPROCESSOR};
use nibble::params::Task;
use serde_json::{Value, json};

const PROCESSOR: &str = "processor_config.json";
const PROCESSOR_FILES: [&str; 3] = [PREPROCESSOR, PROCESSOR, "video_preprocessor_config.json"];

/// Writes the processor with the template that training used. A text model has none.
pub fn write_processor(
    folder: &Path,
    base: &BaseModel,
    tokenizer: &ChatTokenizer,
    task: Task,
) -> Result<()> {
    if base.config.wrapper.is_none() {
        return Ok(());
    }
    let own_template = (!task.is_chat()).then_some("chat_template.json");
    for name in PROCESSOR_FILES.into_iter().chain(own_template) {
        if let Some(path) = base.source.optional(name)? {
            fs::write(folder.join(name), fs::read(path)?)?;
        }
    }
    // transformers is to bring an image to the sizes that training did.
    if let Some(processor) = tokenizer.image_processor() {
        let class = json!({"processor_class": tokenizer.settings["processor_class"]});
        let mut whole =
            Some(base.source.json(PROCESSOR)?).filter(Value::is_object).unwrap_or(class);
        whole.as_object_mut().map(|whole| whole.shift_remove("image_processor"));
        let mut settings =
            Some(base.source.preprocessor()?).filter(Value::is_object).unwrap_or_default();
        processor.save_sizes(&mut settings, &mut whole);
        write_json(&folder.join(PREPROCESSOR), &settings)?;
        write_json(&folder.join(PROCESSOR), &whole)?;
    }
    if task.is_chat() {
        fs::write(folder.join("chat_template.jinja"), tokenizer.template_source())?;
    }
    Ok(())
}
