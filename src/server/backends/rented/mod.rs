//! The backend that rents a machine for each attempt, from any provider.
//!
//! A run has one trainer at most: its record names the machine before that is asked for, is removed
//! only once the machine is released, and no other machine is rented while it exists.

mod follower;
mod lease;
mod record;
mod status;

use nibble::msg;
use nibble::params::Params;
use nibble::protocol::RunFolder;
use nibble::protocol::cluster::RentedMachines;
use nibble::util::i18n::{ErrorKind, Message};
use tokio::task::block_in_place;

use super::{Attempt, Backend, BackendError, BackendFuture, Host, Remote, shared_folder};
use crate::store::Job;
use follower::Follower;
use record::Record;

pub struct Rented;

fn attach(folder: &RunFolder) -> Result<Option<Box<dyn Attempt>>, BackendError> {
    // A machine may well be running, so a record that cannot be read must not fail the job.
    let transient = |error: Message| BackendError::Transient(error.to_string());
    let Some(mut record) = Record::read(folder).map_err(transient)? else { return Ok(None) };
    // Of two servers that follow one machine, the first to see its end would delete the repository
    // before the other has the result.
    if record.belongs_to_original_of(folder) {
        Record::remove(folder).map_err(transient)?;
        return Err(BackendError::Permanent(msg!("rented-by-original", path = record.folder)));
    }
    record.folder = folder.path().display().to_string();
    // A backup's record may list files that arrived while the backup was being made.
    record.held.retain(|name, _| folder.path().join(name).exists());
    Ok(Some(Follower::start(folder, record)))
}

fn submit(
    folder: &RunFolder,
    params: Params,
    offer: Option<&RentedMachines>,
) -> Result<Box<dyn Attempt>, Message> {
    let not_offered = || msg!("rented-not-offered", backend = params.job.backend.to_string());
    let (offer, rental) = offer.zip(params.job.backend.rental()).ok_or_else(not_offered)?;
    let mut machines = offer.machines(rental).into_iter();
    let machine = machines.find(|machine| Some(machine.name) == params.job.pool());
    let machine = machine.ok_or_else(not_offered)?;
    let record = Record::new(folder, offer, rental, machine);
    shared_folder::prepare(folder, params, &offer.profile(machine))?;
    record.write(folder)?;
    Ok(Follower::start(folder, record))
}

impl Backend for Rented {
    fn attach<'a>(
        &self,
        folder: &'a RunFolder,
        _: &'a Job,
        _: Host<'a>,
    ) -> BackendFuture<'a, Option<Box<dyn Attempt>>> {
        Box::pin(async move { block_in_place(|| attach(folder)) })
    }

    fn submit<'a>(
        &self,
        folder: &'a RunFolder,
        job: Job,
        host: Host<'a>,
    ) -> BackendFuture<'a, Box<dyn Attempt>> {
        let offer = host.clusters.rented.as_ref();
        Box::pin(async move {
            block_in_place(|| submit(folder, job.params, offer)).map_err(BackendError::Permanent)
        })
    }

    fn restart_limit_error(&self) -> Message {
        msg!("trainer-rented-no-progress").with_kind(ErrorKind::Unavailable)
    }

    fn remote(&self) -> Option<&dyn Remote> {
        Some(self)
    }
}
