//! Saves and deletes presets.

use nibble::msg;
use nibble::params::{JobMetadata, Request, Values};
use nibble::util::error::Diagnostics;

use super::Queue;
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::store::Preset;

const MAX_NAME_CHARS: usize = 60;

impl Queue {
    pub async fn preset(&self, id: i64) -> Result<Preset, ServiceError> {
        let preset = self.store.presets().await?.into_iter().find(|preset| preset.id == id);
        preset.ok_or(ServiceError::NotFound(msg!("preset-not-found")))
    }

    /// Saves a preset, which need name no model or data, and looks at no file. `field` is the field
    /// in which the name was given.
    pub async fn save_preset(
        &self,
        principal: &Principal,
        [field, name]: [&str; 2],
        mut values: Values,
    ) -> Result<Preset, ServiceError> {
        JobMetadata::take(&mut values, &mut Diagnostics::default());
        let request = Request::new(values);
        let names_width = request.given("quant_bits").is_some();
        let (params, mut diagnostics) = request.resolve();
        diagnostics.errors.retain(|error| error.message.key != "param-required");
        let name = name.trim();
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control)
        {
            diagnostics.error(field, msg!("preset-bad-name", limit = MAX_NAME_CHARS));
        }
        if !diagnostics.errors.is_empty() {
            return Err(ServiceError::Invalid(diagnostics));
        }
        let mut chosen = params.chosen();
        // A stored width of 0 would keep the job from inheriting one through `init_from`.
        chosen.retain(|name, value| name != "quant_bits" || names_width || *value != 0);
        self.preset(self.store.save_preset(principal.id, name, &chosen).await?).await
    }

    pub async fn delete_preset(&self, id: i64, principal: &Principal) -> Result<(), ServiceError> {
        principal.must_own(self.preset(id).await?.owner_id)?;
        Ok(self.store.delete_preset(id).await?)
    }
}
