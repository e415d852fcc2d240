//! Orders the queue by fair share. The next turn is that of the user with the fewest jobs running,
//! and among those, of the one who has waited longest since their last turn.

use std::collections::VecDeque;

use crate::store::{JobId, QueueSnapshot, UserId, Waiting};

/// An iterator that yields the waiting jobs in turn, as if each one started.
pub struct FairShare<'a> {
    pinned: VecDeque<&'a Waiting>,
    owners: Vec<Owner<'a>>,
    running: VecDeque<UserId>,
    turn: i64,
}

struct Owner<'a> {
    id: UserId,
    running: usize,
    last_turn: i64,
    jobs: VecDeque<&'a Waiting>,
}

impl<'a> FairShare<'a> {
    /// Orders `jobs`, which are some of the snapshot's waiting jobs.
    pub fn among(
        jobs: impl IntoIterator<Item = &'a Waiting>,
        snapshot: &QueueSnapshot,
    ) -> FairShare<'a> {
        let running = VecDeque::from_iter(snapshot.running.iter().map(|job| job.owner));
        let mut pinned = VecDeque::new();
        let mut owners = Vec::<Owner>::new();
        for job in jobs {
            let at = owners.iter().position(|owner| owner.id == job.owner).unwrap_or_else(|| {
                owners.push(Owner {
                    id: job.owner,
                    running: running.iter().filter(|&&id| id == job.owner).count(),
                    last_turn: snapshot.last_turns.get(&job.owner).copied().unwrap_or(0),
                    jobs: VecDeque::new(),
                });
                owners.len() - 1
            });
            if job.is_pinned { &mut pinned } else { &mut owners[at].jobs }.push_back(job);
        }
        FairShare {
            pinned,
            owners,
            running,
            turn: snapshot.last_turns.values().copied().max().unwrap_or(0),
        }
    }

    fn owner(&mut self, id: UserId) -> Option<&mut Owner<'a>> {
        self.owners.iter_mut().find(|owner| owner.id == id)
    }

    fn end_oldest(&mut self) {
        if let Some(owner) = self.running.pop_front().and_then(|id| self.owner(id)) {
            owner.running -= 1;
        }
    }
}

impl<'a> Iterator for FairShare<'a> {
    type Item = &'a Waiting;

    fn next(&mut self) -> Option<&'a Waiting> {
        let job = self.pinned.pop_front().or_else(|| {
            let waiting = self.owners.iter_mut().filter(|owner| !owner.jobs.is_empty());
            waiting
                .min_by_key(|owner| (owner.running, owner.last_turn, owner.jobs[0].position))?
                .jobs
                .pop_front()
        })?;
        self.turn += 1;
        self.running.push_back(job.owner);
        let turn = self.turn;
        let owner = self.owner(job.owner)?;
        owner.running += 1;
        owner.last_turn = turn;
        Some(job)
    }
}

/// Returns the order in which the jobs will start, if jobs end in the order in which they started.
pub fn forecast(snapshot: &QueueSnapshot) -> Vec<&Waiting> {
    let mut turns = FairShare::among(&snapshot.waiting, snapshot);
    Vec::from_iter(std::iter::from_fn(|| {
        turns.end_oldest();
        turns.next()
    }))
}

/// Returns the changes that bring a job to `place`, counted from 0, or `None` if it is not waiting.
///
/// It takes its owner's nearest turn from there on. With `may_pass_others`, it gets that very
/// place, and the order up to it is pinned.
pub fn moved(
    order: &[&Waiting],
    id: JobId,
    place: usize,
    may_pass_others: bool,
) -> Option<Vec<Waiting>> {
    let from = order.iter().position(|job| job.id == id)?;
    let place = place.min(order.len() - 1);
    let owner = order[from].owner;
    if may_pass_others && order[place].owner != owner {
        let first = order.iter().map(|job| job.position).min()? - order.len() as i64;
        let mut jobs = order.to_vec();
        jobs.remove(from);
        let pinned = jobs.iter().take_while(|job| job.is_pinned).count();
        jobs.insert(place, order[from]);
        let ahead = jobs.into_iter().take(place.max(pinned) + 1).zip(first..);
        return Some(
            ahead
                .map(|(job, position)| Waiting { position, is_pinned: true, ..job.clone() })
                .collect(),
        );
    }
    let turns = Vec::from_iter((0..order.len()).filter(|&at| order[at].owner == owner));
    let mut jobs = Vec::from_iter(turns.iter().filter(|&&at| at != from).map(|&at| order[at]));
    jobs.insert(turns.partition_point(|&at| at < place).min(jobs.len()), order[from]);
    let changed = jobs
        .into_iter()
        .zip(turns.iter().map(|&at| order[at]))
        .filter(|(job, turn)| job.id != turn.id);
    Some(
        changed
            .map(|(job, turn)| Waiting {
                position: turn.position,
                is_pinned: turn.is_pinned,
                ..job.clone()
            })
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{ResourceRequest, Running};

    /// A job's owner is its id divided by ten. The running jobs took the last turns.
    fn snapshot(running: &[JobId], waiting: &[JobId]) -> QueueSnapshot {
        let waits = |(&id, position)| Waiting {
            id,
            owner: id / 10,
            request: ResourceRequest::default(),
            position,
            is_pinned: false,
            after: None,
        };
        QueueSnapshot {
            version: 0,
            waiting: waiting.iter().zip(1..).map(waits).collect(),
            running: running
                .iter()
                .map(|&id| Running {
                    id,
                    owner: id / 10,
                    request: ResourceRequest::default(),
                    gpu: None,
                })
                .collect(),
            last_turns: running.iter().map(|id| id / 10).zip(1..).collect(),
        }
    }

    fn ids(snapshot: &QueueSnapshot) -> Vec<JobId> {
        forecast(snapshot).iter().map(|job| job.id).collect()
    }

    fn after_move(
        snapshot: &mut QueueSnapshot,
        id: JobId,
        place: usize,
        may_pass_others: bool,
    ) -> Vec<JobId> {
        for change in moved(&forecast(snapshot), id, place, may_pass_others).unwrap() {
            *snapshot.waiting.iter_mut().find(|job| job.id == change.id).unwrap() = change.clone();
        }
        snapshot.waiting.sort_by_key(|job| job.position);
        ids(snapshot)
    }

    #[test]
    fn users_take_turns_however_many_jobs_they_queue() {
        assert_eq!(
            ids(&snapshot(&[10], &[11, 12, 13, 14, 21, 22, 31])),
            [21, 31, 11, 22, 12, 13, 14]
        );
    }

    #[test]
    fn a_free_slot_goes_to_the_user_who_holds_none() {
        let mut snapshot = snapshot(&[10], &[11, 21]);
        snapshot.last_turns.insert(2, 9);
        assert_eq!(FairShare::among(&snapshot.waiting, &snapshot).next().unwrap().id, 21);
    }

    #[test]
    fn a_member_moves_among_their_own_turns_and_an_admin_anywhere() {
        let mut snapshot = snapshot(&[10], &[11, 12, 13, 21, 22]);
        assert_eq!(after_move(&mut snapshot, 13, 0, false), [21, 13, 22, 11, 12]);
        assert_eq!(after_move(&mut snapshot, 21, 99, false), [22, 13, 21, 11, 12]);
        for (id, place) in [(12, 0), (21, 1), (12, 3), (22, 4), (11, 0), (13, 2)] {
            assert_eq!(after_move(&mut snapshot, id, place, true)[place], id);
        }
    }
}
