//! Limits how much of something each user holds at once, so that no user can take all of it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Principal;
use crate::store::UserId;

/// A semaphore for each user.
pub struct Shares {
    pub per_user: usize,
    semaphores: Mutex<HashMap<UserId, Arc<Semaphore>>>,
}

impl Shares {
    pub fn new(per_user: usize) -> Shares {
        Shares { per_user, semaphores: Mutex::default() }
    }

    fn of(&self, user: &Principal) -> Arc<Semaphore> {
        let mut semaphores = self.semaphores.lock().expect("no holder panics");
        let new = || Arc::new(Semaphore::new(self.per_user));
        Arc::clone(semaphores.entry(user.id).or_insert_with(new))
    }

    /// Waits until the user holds less than their share.
    pub async fn acquire(&self, user: &Principal) -> OwnedSemaphorePermit {
        self.of(user).acquire_owned().await.expect("it is never closed")
    }

    /// Returns `None` if the user holds their whole share.
    pub fn try_acquire(&self, user: &Principal) -> Option<OwnedSemaphorePermit> {
        self.of(user).try_acquire_owned().ok()
    }
}
