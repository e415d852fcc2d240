//! Describes what becomes of the keys that have no parameter in Nibble.

/// These values switch a feature off.
pub const OFF: &str = "false no 0 none";

/// The keys change only speed, logs or files, and so nothing that is learnt.
pub const IDLE: &str = "import-idle";
/// The keys would have no effect on this job in their own tool either.
pub const UNUSED: &str = "import-unused";
pub const SHARDING: &str = "import-sharding";
pub const SECRETS: &str = "import-secrets";
pub const ORDER: &str = "import-order";
pub const STREAMING: &str = "import-streaming";
pub const RENDERING: &str = "import-rendering";
pub const FLOAT32: &str = "import-float32";

#[derive(Clone, Copy)]
pub enum Effect {
    /// The key is listed in the note that has this locale key.
    Note(&'static str),
    /// The job is refused for want of a feature, which is a name or a locale key that begins with
    /// `lack-`.
    Lack(&'static str),
}

/// Of the rules that cover a key, the first that does not honour its value decides.
pub struct Rule {
    /// These keys are separated by spaces. A final `*` stands for any ending.
    keys: &'static str,
    /// These values, which are separated by spaces, ask for what Nibble does anyway.
    honoured: &'static str,
    pub effect: Effect,
}

pub const fn lacks(feature: &'static str, keys: &'static str, honoured: &'static str) -> Rule {
    Rule { keys, honoured, effect: Effect::Lack(feature) }
}

pub const fn noted(note: &'static str, keys: &'static str, honoured: &'static str) -> Rule {
    Rule { keys, honoured, effect: Effect::Note(note) }
}

impl Rule {
    pub fn covers(&self, key: &str) -> bool {
        self.keys.split_whitespace().any(|known| match known.strip_suffix('*') {
            Some(start) => key.starts_with(start),
            None => key == known,
        })
    }

    pub fn honours(&self, value: &str) -> bool {
        let number = value.parse::<f64>().ok();
        self.honoured.split_whitespace().any(|known| {
            known.eq_ignore_ascii_case(value)
                || (number.is_some() && known.parse::<f64>().ok() == number)
        })
    }
}
