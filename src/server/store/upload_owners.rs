//! Stores who first sent each upload.

use std::collections::HashMap;

use sqlx::{query, query_as};

use super::{Store, UserId};

impl Store {
    pub async fn upload_owners(&self) -> sqlx::Result<HashMap<String, UserId>> {
        Ok(query_as("SELECT * FROM upload_owners")
            .fetch_all(&self.readers)
            .await?
            .into_iter()
            .collect())
    }

    pub async fn set_upload_owner(&self, upload: &str, owner: UserId) -> sqlx::Result<()> {
        query("REPLACE INTO upload_owners VALUES (?, ?)")
            .bind(upload)
            .bind(owner)
            .execute(&self.writer)
            .await
            .map(drop)
    }
}
