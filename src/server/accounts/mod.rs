//! Manages accounts, sessions and API tokens, for both the pages and the command line.

mod passwords;
mod shares;
mod throttle;

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use nibble::msg;
use nibble::util::i18n::excerpt;
use sha2::{Digest, Sha256};

use crate::error::ServiceError;
use crate::store::{Change, Credential, NO_OWNER, Store, User, UserId};
pub use shares::Shares;
use throttle::Throttle;

pub const SESSION_SECONDS: i64 = 30 * 86_400;
const MAX_NAME_CHARS: usize = 40;
const MAX_LABEL_CHARS: usize = 80;

pub struct Accounts {
    store: Store,
    throttle: Throttle,
}

#[derive(Clone)]
pub struct Principal {
    pub id: UserId,
    /// This is `None` on a server with no accounts.
    pub name: Option<String>,
    pub is_admin: bool,
}

pub enum Login {
    Accepted(User),
    Wrong,
    /// The client must wait this many seconds.
    Throttled(u64),
}

impl Principal {
    /// This stands for whoever can reach a server that has no accounts.
    pub const LOCAL: Principal = Principal { id: NO_OWNER, name: None, is_admin: true };

    pub fn may_change(&self, owner: UserId) -> bool {
        self.is_admin || self.id == owner
    }

    pub fn must_own(&self, owner: UserId) -> Result<(), ServiceError> {
        if self.may_change(owner) {
            Ok(())
        } else {
            Err(ServiceError::Forbidden(msg!("not-yours")))
        }
    }
}

/// Hashes a token or a session's secret for storage. A secret of 256 random bits needs no slow
/// hash.
fn digest(secret: &str) -> String {
    nibble::io::files::hex(Sha256::new().chain_update(secret))
}

fn new_secret() -> Result<String, ServiceError> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("no random bytes: {error}"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

impl Accounts {
    pub fn new(store: Store) -> Accounts {
        Accounts { store, throttle: Throttle::default() }
    }

    pub async fn user(&self, name: &str) -> Result<User, ServiceError> {
        let user = self.store.user_named(name.trim()).await?;
        user.ok_or_else(|| ServiceError::NotFound(msg!("user-not-found", name = excerpt(name))))
    }

    /// Refuses a name that no new account can have.
    pub async fn check_new_name(&self, name: &str) -> Result<(), ServiceError> {
        let is_plain = |c: char| c.is_alphanumeric() || "._-@".contains(c);
        if !name.starts_with(char::is_alphanumeric)
            || !name.chars().all(is_plain)
            || name.chars().count() > MAX_NAME_CHARS
        {
            return Err(ServiceError::at("name", msg!("user-bad-name", limit = MAX_NAME_CHARS)));
        }
        match self.store.user_named(name).await? {
            Some(_) => Err(ServiceError::Conflict(msg!("user-exists", name = name))),
            None => Ok(()),
        }
    }

    pub async fn add(
        &self,
        name: &str,
        password: &str,
        is_admin: bool,
    ) -> Result<(), ServiceError> {
        self.check_new_name(name).await?;
        let is_added =
            self.store.add_user(name, &passwords::hash(password).await?, is_admin).await?;
        if is_added {
            Ok(())
        } else {
            Err(ServiceError::Conflict(msg!("user-exists", name = name)))
        }
    }

    /// Sets the password and ends the user's sessions. API tokens stay valid.
    pub async fn set_password(&self, user: &User, password: &str) -> Result<(), ServiceError> {
        Ok(self.store.set_password(user.id, &passwords::hash(password).await?).await?)
    }

    pub async fn change(&self, user: &User, change: Change) -> Result<(), ServiceError> {
        let is_changed = self.store.change_user(user.id, change).await?;
        if is_changed {
            Ok(())
        } else {
            Err(ServiceError::Conflict(msg!("user-last-admin", name = &user.name)))
        }
    }

    /// Checks a login. An unknown name takes as long, and gets the same answer, as a wrong
    /// password.
    pub async fn check_password(
        &self,
        name: &str,
        password: &str,
        from: IpAddr,
    ) -> Result<Login, ServiceError> {
        let name = name.trim();
        let user = self.store.user_named(name).await?.filter(|user| !user.is_disabled);
        // Attempts count against the password that they guess at. So a reset lifts a lockout, even one
        // that is made from the command line.
        let target =
            user.as_ref().map_or_else(|| excerpt(name), |user| digest(&user.password_hash));
        if let Err(wait) = self.throttle.count(&target, from) {
            return Ok(Login::Throttled(wait.as_secs() + 1));
        }
        let is_right =
            passwords::verify(password, user.as_ref().map(|user| &*user.password_hash)).await?;
        Ok(user.filter(|_| is_right).map_or(Login::Wrong, |user| {
            self.throttle.forgive(&target, from);
            Login::Accepted(user)
        }))
    }

    /// Starts a session and returns its secret, which is the cookie's value.
    pub async fn begin_session(&self, user: &User) -> Result<String, ServiceError> {
        let secret = new_secret()?;
        self.store.add_session(user, &digest(&secret), SESSION_SECONDS).await?;
        Ok(secret)
    }

    pub async fn end_session(&self, secret: &str) -> Result<(), ServiceError> {
        Ok(self.store.end_session(&digest(secret)).await?)
    }

    /// Creates an API token. Only its hash is stored, so it cannot be shown again.
    pub async fn create_token(&self, user: &User, label: &str) -> Result<String, ServiceError> {
        if label.chars().count() > MAX_LABEL_CHARS {
            return Err(ServiceError::at("label", msg!("value-too-long", limit = MAX_LABEL_CHARS)));
        }
        // The prefix lets secret scanners and people recognise a token.
        let token = format!("nib_{}", new_secret()?);
        self.store
            .add_token(user.id, &digest(&token), label.replace(char::is_control, " ").trim())
            .await?;
        Ok(token)
    }

    pub async fn revoke_token(&self, id: i64, principal: &Principal) -> Result<(), ServiceError> {
        let token = self.store.tokens().await?.into_iter().find(|token| token.id == id);
        principal
            .must_own(token.ok_or(ServiceError::NotFound(msg!("token-not-found")))?.user_id)?;
        Ok(self.store.revoke_token(id).await?)
    }

    /// Authenticates a credential, and returns `None` if it belongs to nobody. Nothing is cached,
    /// so a change from the command line takes effect at once.
    pub async fn identify(
        &self,
        credential: Option<&(Credential, String)>,
    ) -> Result<Option<Principal>, ServiceError> {
        if let Some((kind, secret)) = credential
            && let Some((user, use_is_noted)) = self.store.holder(*kind, &digest(secret)).await?
        {
            if *kind == Credential::Token && !use_is_noted {
                let store = self.store.clone();
                let hash = digest(secret);
                tokio::spawn(async move { store.note_use(&hash).await });
            }
            return Ok(Some(Principal {
                id: user.id,
                name: Some(user.name),
                is_admin: user.is_admin,
            }));
        }
        Ok((!self.store.has_users().await?).then_some(Principal::LOCAL))
    }
}
