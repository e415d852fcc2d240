//! Saving and deleting presets.

use nibble::msg;
use nibble::params::{Filing, Request, Values};
use nibble::util::error::Findings;

use super::Queue;
use crate::accounts::Visitor;
use crate::refusal::Refusal;
use crate::store::Preset;

const MAX_NAME_CHARS: usize = 60;

impl Queue {
    pub async fn preset(&self, id: i64) -> Result<Preset, Refusal> {
        let preset = self.store.presets().await?.into_iter().find(|preset| preset.id == id);
        preset.ok_or(Refusal::NotFound(msg!("preset-not-found")))
    }

    /// It need name no model or data, and no file is looked at. `field` is where the name was given.
    pub async fn save_preset(
        &self,
        visitor: &Visitor,
        [field, name]: [&str; 2],
        mut values: Values,
    ) -> Result<Preset, Refusal> {
        Filing::take(&mut values, &mut Findings::default());
        let (params, mut findings) = Request::new(values).resolve();
        findings.errors.retain(|fault| fault.message.key != "param-required");
        let name = name.trim();
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control) {
            findings.error(field, msg!("preset-bad-name", limit = MAX_NAME_CHARS));
        }
        if !findings.errors.is_empty() {
            return Err(Refusal::Invalid(findings));
        }
        self.preset(self.store.save_preset(visitor.id, name, &params.chosen()).await?).await
    }

    pub async fn delete_preset(&self, id: i64, visitor: &Visitor) -> Result<(), Refusal> {
        visitor.must_own(self.preset(id).await?.owner_id)?;
        Ok(self.store.delete_preset(id).await?)
    }
}
