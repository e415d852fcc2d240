//! Stores presets, which are parameters saved under a name for the whole team.

use nibble::params::Values;
use schemars::JsonSchema;
use serde::Serialize;
use sqlx::types::Json;
use sqlx::{query, query_as, query_scalar};

use super::{Store, UserId};

#[derive(Serialize, JsonSchema, sqlx::FromRow)]
pub struct Preset {
    pub id: i64,
    pub name: String,
    #[serde(skip)]
    pub owner_id: UserId,
    pub owner: Option<String>,
    /// These are the parameters that differ from the defaults. `POST /jobs` takes them as they are.
    #[sqlx(json)]
    pub params: Values,
}

impl Store {
    /// Returns every preset, sorted by name.
    pub async fn presets(&self) -> sqlx::Result<Vec<Preset>> {
        let presets = "SELECT *, (SELECT name FROM users WHERE users.id = owner_id) AS owner
             FROM presets ORDER BY name, id";
        query_as(presets).fetch_all(&self.readers).await
    }

    /// Saves a preset in place of the owner's preset of that name, and returns its id.
    pub async fn save_preset(
        &self,
        owner: UserId,
        name: &str,
        params: &Values,
    ) -> sqlx::Result<i64> {
        let saved = query_scalar(
            "INSERT INTO presets (owner_id, name, params) VALUES (?, ?, ?)
             ON CONFLICT DO UPDATE SET params = excluded.params RETURNING id",
        );
        let mut ids =
            saved.bind(owner).bind(name).bind(Json(params)).fetch_all(&self.writer).await?;
        ids.pop().ok_or(sqlx::Error::RowNotFound)
    }

    pub async fn delete_preset(&self, id: i64) -> sqlx::Result<()> {
        query("DELETE FROM presets WHERE id = ?").bind(id).execute(&self.writer).await.map(drop)
    }
}
