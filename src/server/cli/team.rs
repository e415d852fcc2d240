//! `nibble user`, `token` and `allow` edit the database. A running server follows their changes at
//! once.

use std::io::IsTerminal;
use std::path::Path;

use clap::Subcommand;
use nibble::msg;
use nibble::util::i18n::{Lang, Message};
use serde_json::json;

use super::print_json;
use crate::accounts::{Accounts, Principal};
use crate::allowances;
use crate::error::ServiceError;
use crate::store::{Allowed, Change, FILE_NAME, Store};
use crate::wording::timestamp;

#[derive(Subcommand)]
pub enum UserCommand {
    /// Creates an account. The password comes from a prompt or standard input
    Add {
        name: String,
        /// Lets the user change every job, and manage the accounts and what jobs may reach
        #[arg(long)]
        admin: bool,
    },
    /// Sets a new password, and logs the user out everywhere
    Password { name: String },
    /// Makes an account an admin or a member, or disables or enables it
    Set { name: String, change: Change },
    /// Prints the accounts as JSON
    List,
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Prints a new API token for an account, once
    Create {
        /// Names the account
        name: String,
        /// Says what the token is for
        #[arg(long, default_value = "", hide_default_value = true)]
        label: String,
    },
    /// Prints each token's id, owner and last use as JSON
    List,
    /// Revokes a token
    Revoke { id: i64 },
}

#[derive(clap::Args)]
pub struct Allowance {
    kind: Allowed,
    /// Names the folder or address. Without one, the allowed ones are printed
    value: Option<String>,
    /// Removes the permission
    #[arg(long, requires = "value")]
    remove: bool,
}

/// Opens a data folder that already exists, so that a mistyped `--data-dir` does not start a new
/// one.
async fn existing(data_dir: &Path) -> Result<Store, ServiceError> {
    if !data_dir.join(FILE_NAME).is_file() {
        return Err(ServiceError::NotFound(msg!("no-data-folder", path = data_dir)));
    }
    Ok(Store::open(data_dir).await?)
}

fn read_password(lang: Lang) -> Result<String, ServiceError> {
    if !std::io::stdin().is_terminal() {
        return Ok(std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default());
    }
    let password = rpassword::prompt_password(lang.text("cli-password"))?;
    if password != rpassword::prompt_password(lang.text("cli-password-again"))? {
        return Err(ServiceError::at("password", msg!("password-mismatch")));
    }
    Ok(password)
}

pub async fn user(command: UserCommand, data_dir: &Path, lang: Lang) -> Result<(), ServiceError> {
    let may_be_first = matches!(command, UserCommand::Add { .. });
    let store =
        if may_be_first { Store::open(data_dir).await? } else { existing(data_dir).await? };
    let accounts = Accounts::new(store.clone());
    let say = |message: Message| eprintln!("{}", message.render(lang));
    match command {
        UserCommand::Add { name, admin } => {
            accounts.check_new_name(&name).await?;
            accounts.add(&name, &read_password(lang)?, admin).await?;
            say(msg!("cli-user-added", name = &name, path = data_dir));
            if !store.users().await?.iter().any(|user| user.is_admin) {
                say(msg!("cli-no-admin", name = name));
            }
        }
        UserCommand::Password { name } => {
            accounts.set_password(&accounts.user(&name).await?, &read_password(lang)?).await?
        }
        UserCommand::Set { name, change } => {
            accounts.change(&accounts.user(&name).await?, change).await?
        }
        UserCommand::List => {
            let users = store.users().await?.into_iter().map(|user| {
                json!({"name": user.name, "admin": user.is_admin, "disabled": user.is_disabled})
            });
            print_json(&Vec::from_iter(users))?;
        }
    }
    Ok(())
}

pub async fn token(command: TokenCommand, data_dir: &Path) -> Result<(), ServiceError> {
    let store = existing(data_dir).await?;
    let accounts = Accounts::new(store.clone());
    match command {
        TokenCommand::Create { name, label } => {
            println!("{}", accounts.create_token(&accounts.user(&name).await?, &label).await?)
        }
        TokenCommand::Revoke { id } => accounts.revoke_token(id, &Principal::LOCAL).await?,
        TokenCommand::List => {
            let tokens = store.tokens().await?.into_iter().map(|token| {
                json!({
                    "id": token.id,
                    "user": token.user,
                    "label": token.label,
                    "created_at": timestamp(token.created_at),
                    "last_used_at": token.last_used_at.map(timestamp),
                })
            });
            print_json(&Vec::from_iter(tokens))?;
        }
    }
    Ok(())
}

pub async fn allow(
    Allowance { kind, value, remove }: Allowance,
    data_dir: &Path,
) -> Result<(), ServiceError> {
    let store = existing(data_dir).await?;
    match value.map(|typed| (allowances::settle(kind, &typed), typed)) {
        // A folder that is gone can still be withdrawn.
        Some((settled, typed)) if remove => {
            let was_allowed = store.disallow(kind, &settled.unwrap_or(typed)).await?;
            was_allowed.then_some(()).ok_or(ServiceError::NotFound(msg!("allow-not-listed")))?
        }
        Some((settled, _)) => store.allow(kind, &settled?).await?,
        None => {}
    }
    Ok(print_json(&store.allowed(kind).await?)?)
}
