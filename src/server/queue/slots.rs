//! Where jobs can run: a process on each GPU, a set number on the CPU, and a set number of jobs for each Slurm profile.

use std::collections::HashMap;
use std::ops::Range;

use nibble::params::{Device, DeviceChoice};
use nibble::protocol::Gpu;
use nibble::protocol::cluster::Cluster;

use super::turns::Turns;
use crate::backends;
use crate::store::{JobId, Pool, QueueSnapshot, ResourceRequest, Running, Waiting};

#[derive(Clone, Copy)]
pub struct Slots<'a> {
    pub cpu: usize,
    pub gpus: &'a [Gpu],
    pub cluster: &'a Cluster,
}

impl Slots<'_> {
    /// A pool that is gone has no limit, so that its jobs start and their backend says why they fail.
    fn pool_capacity(self, pool: &Pool) -> usize {
        let remote = backends::of(pool.backend).remote();
        let capacity = remote.and_then(|remote| remote.pool_capacity(&pool.name, self.cluster));
        capacity.map_or(usize::MAX, |jobs| jobs as usize)
    }

    /// The GPUs that would do. Those that are gone give none: the job's trainer then says so.
    fn gpus_for(self, need: &ResourceRequest) -> Range<usize> {
        let gpus = match Device::parse(&need.device) {
            _ if need.pool.is_some() => 0..0,
            _ if need.device == "cuda" => 0..self.gpus.len(),
            Some(DeviceChoice::Auto) => 0..self.gpus.len(),
            Some(DeviceChoice::Cuda(index)) => index..index.saturating_add(need.processes),
            _ => 0..0,
        };
        if gpus.end <= self.gpus.len() && gpus.len() >= need.processes { gpus } else { 0..0 }
    }

    /// The first of enough free GPUs in a row, or `None` for free slots elsewhere; otherwise the jobs in the way.
    pub fn find(
        self,
        need: &ResourceRequest,
        running: &[Running],
    ) -> Result<Option<usize>, Vec<JobId>> {
        let gpus = self.gpus_for(need);
        let is_rival = |job: &&Running| match job.gpu {
            Some(_) => gpus.clone().any(|gpu| job.holds(gpu)),
            None => gpus.is_empty() && job.need.pool == need.pool,
        };
        let rivals = Vec::from_iter(running.iter().filter(is_rival));
        let is_free = |gpu: usize| !rivals.iter().any(|job| job.holds(gpu));
        let found = match &need.pool {
            Some(pool) => (rivals.len() < self.pool_capacity(pool)).then_some(None),
            // The server may have fewer slots now than when it took the job.
            None if gpus.is_empty() => {
                let taken: usize = rivals.iter().map(|job| job.need.processes).sum();
                (taken + need.processes.min(self.cpu) <= self.cpu).then_some(None)
            }
            None => {
                let firsts = gpus.start..=gpus.end - need.processes;
                let cards_from = |first: usize| first..first + need.processes;
                // A job waits for cards that have kernels. Where there are none it starts, and its trainer says why it fails.
                let has_kernels = |first: usize| {
                    self.gpus[cards_from(first)].iter().all(|gpu| !gpu.lacks_kernels)
                };
                let any_has_kernels = firsts.clone().any(has_kernels);
                let free = firsts.filter(|&first| {
                    cards_from(first).all(is_free) && (has_kernels(first) || !any_has_kernels)
                });
                Gpu::first_free(self.gpus, free, need.processes).map(Some)
            }
        };
        found.ok_or_else(|| rivals.iter().map(|job| job.id).collect())
    }

    /// The job to start now, with its first GPU. One that waits for several slots keeps those behind it from taking them.
    pub fn next_job(self, snapshot: &QueueSnapshot) -> Option<(&Waiting, Option<usize>)> {
        let (mut found, mut kept) = (HashMap::new(), Vec::<Range<usize>>::new());
        for job in &snapshot.waiting {
            found.entry(&job.need).or_insert_with(|| self.find(&job.need, &snapshot.running).ok());
        }
        let is_wide = |need: &ResourceRequest| need.processes > 1 && need.pool.is_none();
        let contenders =
            snapshot.waiting.iter().filter(|job| found[&job.need].is_some() || is_wide(&job.need));
        Turns::among(contenders, snapshot).find_map(|job| {
            let Some(first) = found[&job.need] else {
                kept.push(self.gpus_for(&job.need));
                return None;
            };
            let is_kept = |gpus: &Range<usize>| match first {
                Some(first) => (first..first + job.need.processes).any(|gpu| gpus.contains(&gpu)),
                None => gpus.is_empty() && job.need.pool.is_none(),
            };
            (!kept.iter().any(is_kept)).then_some((job, first))
        })
    }
}

#[cfg(test)]
mod tests {
    use nibble::params::Backend;

    use super::*;

    fn need(device: &str, processes: usize) -> ResourceRequest {
        ResourceRequest { device: device.into(), processes, pool: None }
    }

    /// Of two CPU slots and four GPUs: the index of the waiting job that starts, and its first GPU.
    fn next(
        running: &[(ResourceRequest, Option<usize>)],
        waiting: &[ResourceRequest],
    ) -> Option<(JobId, Option<usize>)> {
        let waits = |(need, id): (&ResourceRequest, _)| Waiting {
            id,
            owner: 0,
            need: need.clone(),
            position: id,
            is_pinned: false,
        };
        let snapshot = QueueSnapshot {
            running: running
                .iter()
                .cloned()
                .map(|(need, gpu)| Running { id: 9, owner: 0, need, gpu })
                .collect(),
            waiting: waiting.iter().zip(0..).map(waits).collect(),
            ..QueueSnapshot::default()
        };
        Slots { cpu: 2, gpus: &vec![Gpu::default(); 4], cluster: &Cluster::default() }
            .next_job(&snapshot)
            .map(|(job, gpu)| (job.id, gpu))
    }

    #[test]
    fn a_job_takes_a_slot_for_each_process() {
        assert_eq!(next(&[(need("auto", 1), Some(1))], &[need("auto", 2)]), Some((0, Some(2))));
        assert_eq!(
            next(&[(need("auto", 3), Some(0))], &[need("cuda:2", 1), need("auto", 1)]),
            Some((1, Some(3)))
        );
        assert_eq!(next(&[(need("cpu", 2), None)], &[need("cpu", 1)]), None);
        assert_eq!(next(&[], &[need("cpu", 5)]), Some((0, None)));
    }

    #[test]
    fn a_job_avoids_another_programs_card_and_waits_for_one_that_has_kernels() {
        let gpus = [
            Gpu { lacks_kernels: true, ..Gpu::default() },
            Gpu { used_mib: 9000, ..Gpu::default() },
            Gpu::default(),
        ];
        let find = |taken: &[usize]| {
            let job =
                |&gpu: &usize| Running { id: 9, owner: 0, need: need("auto", 1), gpu: Some(gpu) };
            let slots = Slots { cpu: 1, gpus: &gpus, cluster: &Cluster::default() };
            slots.find(&need("auto", 1), &Vec::from_iter(taken.iter().map(job))).ok()
        };
        assert_eq!([find(&[]), find(&[2]), find(&[1, 2])], [Some(Some(2)), Some(Some(1)), None]);
    }

    #[test]
    fn small_jobs_cannot_starve_one_that_needs_several_slots() {
        let pool = Pool { backend: Backend::Slurm, name: "any".into() };
        let remote = ResourceRequest { pool: Some(pool), ..need("auto", 8) };
        let running = [(need("auto", 1), Some(0)), (need("cpu", 1), None)];
        assert_eq!(
            next(&running, &[need("auto", 4), need("auto", 1), need("cpu", 1)]),
            Some((2, None))
        );
        assert_eq!(
            next(&running, &[need("cpu", 2), need("cpu", 1), need("auto", 1)]),
            Some((2, Some(1)))
        );
        assert_eq!(next(&running, &[need("cpu", 2), need("auto", 4), remote]), Some((2, None)));
    }
}
