//! Stores users, and the hashes of their passwords, sessions and tokens.

use nibble::msg;
use nibble::util::i18n::excerpt;
use sqlx::types::Json;
use sqlx::{query, query_as, query_scalar};

use super::Store;
use super::case_folding::any_case;

pub type UserId = i64;

/// This id owns what was made before the server had accounts.
pub const NO_OWNER: UserId = 0;

#[derive(Clone, sqlx::FromRow)]
pub struct User {
    pub id: UserId,
    pub name: String,
    pub password_hash: String,
    pub is_admin: bool,
    pub is_disabled: bool,
}

#[derive(Clone, Copy, PartialEq, sqlx::Type)]
#[sqlx(rename_all = "lowercase")]
pub enum Credential {
    Session,
    Token,
}

#[derive(sqlx::FromRow)]
pub struct Token {
    pub id: i64,
    pub user_id: UserId,
    pub user: String,
    pub label: String,
    pub created_at: i64,
    pub last_used_at: Option<i64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Change {
    Admin,
    Member,
    Disabled,
    Enabled,
}

impl Store {
    pub async fn has_users(&self) -> sqlx::Result<bool> {
        query_scalar("SELECT EXISTS (SELECT 1 FROM users)").fetch_one(&self.readers).await
    }

    pub async fn users(&self) -> sqlx::Result<Vec<User>> {
        query_as("SELECT * FROM users ORDER BY is_disabled, name").fetch_all(&self.readers).await
    }

    /// Finds a user by name, in any letter case. Earlier releases allowed names that differ only in the
    /// case of letters outside ASCII, so the closest match comes first.
    pub async fn user_named(&self, name: &str) -> sqlx::Result<Option<User>> {
        let found: Option<User> =
            query_as("SELECT * FROM users WHERE name GLOB ? ORDER BY name = ? DESC, id LIMIT 1")
                .bind(any_case(&excerpt(name)))
                .bind(name)
                .fetch_optional(&self.readers)
                .await?;
        // The pattern ends at a NUL, and so may match a name that is not the same.
        Ok(found.filter(|user| user.name.to_lowercase() == name.to_lowercase()))
    }

    /// Adds a user, or returns false if the name is taken.
    pub async fn add_user(
        &self,
        name: &str,
        password_hash: &str,
        is_admin: bool,
    ) -> sqlx::Result<bool> {
        let insert = query(
            "INSERT INTO users (name, password_hash, is_admin) SELECT ?, ?, ?
             WHERE NOT EXISTS (SELECT 1 FROM users WHERE name GLOB ?)",
        );
        Ok(insert
            .bind(name)
            .bind(password_hash)
            .bind(is_admin)
            .bind(any_case(name))
            .execute(&self.writer)
            .await?
            .rows_affected()
            > 0)
    }

    /// Sets the password and ends the user's sessions.
    pub async fn set_password(&self, id: UserId, password_hash: &str) -> sqlx::Result<()> {
        let mut transaction = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        let update =
            query("UPDATE users SET password_hash = ? WHERE id = ?").bind(password_hash).bind(id);
        update.execute(&mut *transaction).await?;
        query("DELETE FROM credentials WHERE user_id = ? AND kind = 'session'")
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await
    }

    /// Applies the change, or returns false if that would take the last admin away. A disabled account
    /// loses its sessions and tokens for good, and its jobs that wait here or on a cluster are stopped.
    pub async fn change_user(&self, id: UserId, change: Change) -> sqlx::Result<bool> {
        let (is_admin, is_disabled) = match change {
            Change::Admin => (Some(true), None),
            Change::Member => (Some(false), None),
            Change::Disabled => (None, Some(true)),
            Change::Enabled => (None, Some(false)),
        };
        let mut transaction = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        // This comes before the update too, for an account that an earlier release has disabled.
        let revoke = || {
            let delete = "DELETE FROM credentials WHERE user_id = (SELECT id FROM users WHERE id = ? AND is_disabled)";
            query(delete).bind(id)
        };
        revoke().execute(&mut *transaction).await?;
        let update = query(
            "UPDATE users SET is_admin = coalesce(?1, is_admin),
                 is_disabled = coalesce(?2, is_disabled)
             WHERE id = ?3 AND (?1 IS 1 OR ?2 IS 0 OR NOT is_admin OR is_disabled
                 OR EXISTS (SELECT 1 FROM users WHERE id != ?3 AND is_admin AND NOT is_disabled))",
        );
        let updated = update.bind(is_admin).bind(is_disabled).bind(id).execute(&mut *transaction);
        let is_changed = updated.await?.rows_affected() > 0;
        if is_changed && is_disabled == Some(true) {
            revoke().execute(&mut *transaction).await?;
            let stop = query(
                "UPDATE jobs SET status = iif(status = 'queued', 'stopped', 'stopping'),
                     finished_at = iif(status = 'queued', unixepoch(), NULL), error = ?
                 WHERE owner_id = ? AND (status = 'queued' OR status = 'running'
                     AND slurm_profile IS NOT NULL AND state ->> '$.progress.phase' IS NULL)",
            );
            stop.bind(Json(msg!("job-owner-disabled"))).bind(id).execute(&mut *transaction).await?;
        }
        transaction.commit().await.map(|()| is_changed)
    }

    /// Adds a session, but only while the password is still the one that was checked.
    pub async fn add_session(&self, user: &User, hash: &str, seconds: i64) -> sqlx::Result<()> {
        let insert = || {
            let insert = query(
                "INSERT INTO credentials (kind, hash, user_id, expires_at)
                     SELECT 'session', ?, id, unixepoch() + ?
                     FROM users WHERE id = ? AND password_hash = ?;
                 DELETE FROM credentials WHERE expires_at < unixepoch()",
            );
            insert
                .bind(hash)
                .bind(seconds)
                .bind(user.id)
                .bind(&user.password_hash)
                .execute(&self.writer)
        };
        self.reserve.retry_with_reserve(insert).await.map(drop)
    }

    pub async fn add_token(&self, user: UserId, hash: &str, label: &str) -> sqlx::Result<()> {
        let insert =
            query("INSERT INTO credentials (kind, hash, user_id, label) VALUES ('token', ?, ?, ?)");
        insert.bind(hash).bind(user).bind(label).execute(&self.writer).await.map(drop)
    }

    /// Returns the user who holds a credential, and whether its use was noted in the last minute.
    pub async fn holder(&self, kind: Credential, hash: &str) -> sqlx::Result<Option<(User, bool)>> {
        #[derive(sqlx::FromRow)]
        struct Holder {
            #[sqlx(flatten)]
            user: User,
            is_recent: bool,
        }
        let holder = query_as::<_, Holder>(
            "SELECT users.*, coalesce(last_used_at, 0) > unixepoch() - 60 AS is_recent
             FROM credentials JOIN users ON users.id = user_id
             WHERE kind = ? AND hash = ? AND NOT is_disabled
                 AND (expires_at IS NULL OR expires_at > unixepoch())",
        );
        let holder = holder.bind(kind).bind(hash).fetch_optional(&self.readers).await?;
        Ok(holder.map(|holder| (holder.user, holder.is_recent)))
    }

    pub async fn note_use(&self, hash: &str) -> sqlx::Result<()> {
        let update = query("UPDATE credentials SET last_used_at = unixepoch() WHERE hash = ?");
        update.bind(hash).execute(&self.writer).await.map(drop)
    }

    pub async fn end_session(&self, hash: &str) -> sqlx::Result<()> {
        let delete = || {
            query("DELETE FROM credentials WHERE kind = 'session' AND hash = ?")
                .bind(hash)
                .execute(&self.writer)
        };
        self.reserve.retry_with_reserve(delete).await.map(drop)
    }

    /// Returns every API token, newest first.
    pub async fn tokens(&self) -> sqlx::Result<Vec<Token>> {
        let tokens = query_as(
            "SELECT credentials.*, name AS user FROM credentials JOIN users ON users.id = user_id
             WHERE kind = 'token' ORDER BY credentials.id DESC",
        );
        tokens.fetch_all(&self.readers).await
    }

    pub async fn revoke_token(&self, id: i64) -> sqlx::Result<()> {
        let delete = || {
            query("DELETE FROM credentials WHERE kind = 'token' AND id = ?")
                .bind(id)
                .execute(&self.writer)
        };
        self.reserve.retry_with_reserve(delete).await.map(drop)
    }
}
