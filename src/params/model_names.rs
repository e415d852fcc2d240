//! Tells what can be known of a model from its name alone, before any of its files is read.

pub const BUILT_IN: &[&str] = &["lenet5", "resnet20", "vgg-small"];
/// Idefics3 and SmolVLM keep their vision encoder and its connector under these module paths.
pub const IDEFICS3_TOWER: [&str; 2] = ["model.vision_model", "model.connector"];
/// Qwen's vision-language models keep theirs under this one.
pub const QWEN_TOWER: [&str; 1] = ["model.visual"];

pub fn is_in_vision_tower(path: &str) -> bool {
    IDEFICS3_TOWER.iter().chain(&QWEN_TOWER).any(|root| path.starts_with(root))
}

pub fn is_built_in(model: &str) -> bool {
    BUILT_IN.contains(&model)
}

/// Guesses from its name whether a model is a ViT, for defaults that are needed before its files
/// are at hand.
pub fn is_named_vit(model: &str) -> bool {
    model.to_lowercase().split(|c: char| !c.is_alphanumeric()).any(|word| word == "vit")
}
