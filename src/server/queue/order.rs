//! Gives each waiting job its place in the queue and its reason to wait, and moves jobs.

use std::collections::HashMap;
use std::sync::Arc;

use nibble::msg;
use nibble::util::i18n::Message;

use super::{Queue, fair_share, format_ids};
use crate::accounts::Principal;
use crate::backends;
use crate::error::ServiceError;
use crate::store::{Job, JobId, QueueSnapshot, ResourceRequest, Status};

#[derive(Default)]
pub struct Order {
    pub snapshot: QueueSnapshot,
    /// This counts the jobs ahead of each job, and how many of those are other users'.
    ahead: HashMap<JobId, (u32, u32)>,
}

impl Order {
    fn new(snapshot: QueueSnapshot) -> Order {
        let mut ahead = HashMap::new();
        let mut own_ahead = HashMap::new();
        for (job, all) in fair_share::forecast(&snapshot).into_iter().zip(0..) {
            let own = own_ahead.entry(job.owner).or_insert(0);
            ahead.insert(job.id, (all, all - *own));
            *own += 1;
        }
        Order { snapshot, ahead }
    }
}

impl Queue {
    pub(super) async fn order(&self) -> Result<Arc<Order>, ServiceError> {
        let version = self.store.queue_version().await?;
        let mut known = self.order.lock().await;
        if known.snapshot.version < version {
            *known = Arc::new(Order::new(self.store.queue_snapshot().await?));
        }
        Ok(Arc::clone(&known))
    }

    pub(super) async fn fill_queue_positions(&self, jobs: &mut [Job]) -> Result<(), ServiceError> {
        if jobs.iter().any(|job| job.status == Status::Queued) {
            let order = self.order().await?;
            for job in jobs.iter_mut().filter(|job| job.status == Status::Queued) {
                // It may have started since it was read.
                let (all, others) = order.ahead.get(&job.id).copied().unwrap_or_default();
                job.waiting = Some((all + 1, self.reason(job, &order.snapshot, all, others)));
            }
        }
        Ok(())
    }

    fn reason(&self, job: &Job, snapshot: &QueueSnapshot, ahead: u32, of_others: u32) -> Message {
        if let Some(reason) = self.blocked_reason.borrow().clone() {
            return reason;
        }
        // Only a job that has an `after_id` is looked for, since the queue may be long.
        let own = job.after_id.and_then(|_| snapshot.waiting.iter().find(|own| own.id == job.id));
        if let Some(earlier) = own.and_then(|own| own.after) {
            return match job.needs_success {
                true => msg!("waits-for-success", job = earlier as u64),
                false => msg!("waits-for-tuning", job = earlier as u64),
            };
        }
        let request = ResourceRequest::of(&job.params);
        let device = &request.device;
        let remote = backends::of(job.params.job.backend).remote();
        let competitors =
            self.known_slots().and_then(|slots| slots.find(&request, &snapshot.running).err());
        match (competitors.map(format_ids), ahead, of_others) {
            (None, 0, _) => msg!("waits-to-start"),
            (Some(jobs), 0, _) if let Some(remote) = remote => {
                msg!(remote.labels().pool_is_full, jobs = jobs)
            }
            (Some(jobs), 0, _) if request.processes > 1 => {
                msg!("waits-for-slots", count = request.processes, jobs = jobs)
            }
            (Some(jobs), ..) if device.starts_with("cuda:") => {
                msg!("waits-for-gpu", device = device, jobs = jobs)
            }
            (Some(jobs), 0, _) => msg!("waits-for-slot", jobs = jobs),
            (_, _, 0) => msg!("waits-behind", count = ahead),
            _ if snapshot.waiting.iter().any(|other| other.is_pinned && other.id != job.id) => {
                msg!("waits-behind-placed", count = ahead)
            }
            _ => msg!("waits-for-turn", count = ahead, others = of_others),
        }
    }

    /// Returns whether the user could move a job forward, and whether back. Only a waiting job can move.
    pub async fn possible_moves(
        &self,
        job: &Job,
        mover: &Principal,
    ) -> Result<[bool; 2], ServiceError> {
        let Some(place) = job.queue_position() else { return Ok([false; 2]) };
        let order = self.order().await?;
        let forecast = fair_share::forecast(&order.snapshot);
        let changes_order = |to: usize| {
            let changes = fair_share::moved(&forecast, job.id, to, mover.is_admin);
            changes.is_some_and(|changes| !changes.is_empty())
        };
        Ok([0, place as usize].map(changes_order))
    }

    /// Moves a waiting job to `place`, which counts from 1. Only an admin moves a job past other
    /// users' turns.
    pub async fn move_to(
        &self,
        id: JobId,
        place: u32,
        mover: &Principal,
    ) -> Result<Job, ServiceError> {
        let _turn = self.moving.lock().await;
        let order = self.order().await?;
        let changes = fair_share::moved(
            &fair_share::forecast(&order.snapshot),
            id,
            place as usize - 1,
            mover.is_admin,
        );
        if let Some(changes) = &changes {
            self.store.reposition(changes).await?;
        }
        self.job_after_change(id, changes.is_some(), msg!("job-not-waiting")).await
    }
}
