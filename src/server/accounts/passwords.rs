//! Hashes passwords with Argon2id, at the crate's default cost of 19 MiB and two passes.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use nibble::msg;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::ServiceError;

const CHARS: RangeInclusive<usize> = 8..=256;

/// Runs `work` on the one hashing thread, so that a flood of logins takes one core and one hash's
/// memory.
async fn on_hashing_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ServiceError> {
    static THREAD: LazyLock<ThreadPool> = LazyLock::new(|| {
        ThreadPoolBuilder::new().num_threads(1).build().expect("a thread can be started")
    });
    let (answer, answered) = tokio::sync::oneshot::channel();
    THREAD.spawn_fifo(move || drop(answer.send(work())));
    Ok(answered.await?)
}

pub async fn hash(password: &str) -> Result<String, ServiceError> {
    if !CHARS.contains(&password.chars().count()) {
        return Err(ServiceError::at(
            "password",
            msg!("password-length", least = *CHARS.start(), most = *CHARS.end()),
        ));
    }
    let password = password.to_owned();
    let hash = on_hashing_thread(move || {
        Argon2::default().hash_password(password.as_bytes()).map(|hash| hash.to_string())
    })
    .await?;
    Ok(hash.map_err(|error| anyhow::anyhow!("cannot hash a password: {error}"))?)
}

/// Checks a password. With no hash, it does the same work and returns false, so that timing reveals
/// nothing.
pub async fn verify(password: &str, hash: Option<&str>) -> Result<bool, ServiceError> {
    let password = password.to_owned();
    let hash = hash.and_then(|hash| PasswordHash::new(hash).ok());
    on_hashing_thread(move || match hash {
        Some(hash) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
        None => {
            std::hint::black_box(Argon2::default().hash_password(password.as_bytes())).ok();
            false
        }
    })
    .await
}
