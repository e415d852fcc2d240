//! Writes the files from which transformers loads a multimodal checkpoint's processor.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nibble::data::tokenize::ChatTokenizer;
use nibble::io::files::write_json;
use nibble::model::{BaseModel, PREPROCESSOR};
use nibble::params::Task;
use serde_json::json;

const PROCESSOR_FILES: [&str; 3] =
    [PREPROCESSOR, "processor_config.json", "video_preprocessor_config.json"];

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
    if let Some(vision_encoder) = &base.config.vision_encoder {
        // Under these settings transformers, too, scales an image once and does not tile it.
        let mut settings = base.source.preprocessor()?;
        settings["do_image_splitting"] = false.into();
        settings["do_resize"] = false.into();
        write_json(&folder.join(PREPROCESSOR), &settings)?;
        let processor = json!({
            "image_seq_len": vision_encoder.tokens,
            "processor_class": tokenizer.settings["processor_class"],
        });
        write_json(&folder.join("processor_config.json"), &processor)?;
    } else {
        let own_template = (!task.is_chat()).then_some("chat_template.json");
        for name in PROCESSOR_FILES.into_iter().chain(own_template) {
            if let Some(path) = base.source.optional(name)? {
                fs::write(folder.join(name), fs::read(path)?)?;
            }
        }
    }
    if task.is_chat() {
        fs::write(folder.join("chat_template.jinja"), tokenizer.template_source())?;
    }
    Ok(())
}
