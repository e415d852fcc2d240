//! The processes that train one job together. Each holds the whole model; rank 0, the leader, alone writes.
//!
//! Every use of the group starts with an exchange, in which a rank can say that it is ending instead. So a stop or a
//! failure anywhere reaches all the others at their next use, whatever that is.

mod forming;
mod link;

use std::cell::{Cell, RefCell};
use std::time::Instant;

use anyhow::Result;
use nibble::util::i18n::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tch::{Device, Kind, Tensor};

use crate::ffi::{self, Collectives};
use crate::runtime::failure::{catching_panics, rank_lost};
pub use forming::{follow, lead, start_followers, take_own_threads};
use link::Link;

/// Small tensors travel together, up to this many elements.
const BUCKET: usize = 1 << 23;

/// Which of some numbered pieces of work are one rank's.
#[derive(Clone, Copy)]
pub struct RankShard {
    pub rank: usize,
    pub size: usize,
}

impl RankShard {
    pub fn takes(self, piece: usize) -> bool {
        piece % self.size == self.rank
    }
}

/// A number that keeps its value on the way, even one that JSON has no word for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ExactF64(u64);

impl ExactF64 {
    pub fn new(number: f64) -> ExactF64 {
        ExactF64(number.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

pub struct ProcessGroup {
    pub share: RankShard,
    /// How many of its processes are on this machine.
    pub local_size: usize,
    /// `None` once the group has ended, and for a process that is alone.
    link: RefCell<Option<Link>>,
    /// Whether it ended with all ranks knowing so.
    has_parted: Cell<bool>,
}

fn lost(detail: String) -> Message {
    tracing::warn!("{}", detail.split("Exception raised from").next().unwrap_or_default().trim());
    rank_lost()
}

impl ProcessGroup {
    pub fn alone() -> ProcessGroup {
        ProcessGroup {
            share: RankShard { rank: 0, size: 1 },
            local_size: 1,
            link: None.into(),
            has_parted: false.into(),
        }
    }

    pub fn is_leader(&self) -> bool {
        self.share.rank == 0
    }

    pub fn is_alone(&self) -> bool {
        self.link.borrow().is_none()
    }

    /// Every rank's value, in the order of the ranks.
    pub fn all_gather_values<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        if self.is_alone() { Ok(vec![own]) } else { self.say(Ok(own)) }
    }

    pub fn broadcast<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<T> {
        Ok(self.all_gather_values(own)?.swap_remove(0))
    }

    /// Does `work` on each chunk of the rows in one rank, and gives all ranks all the results, in order. `work` is also
    /// told how many rows come before the chunk.
    pub fn map_sharded<Row, T: Serialize + DeserializeOwned>(
        &self,
        rows: &[Row],
        chunk_size: usize,
        mut work: impl FnMut(usize, &[Row]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let size = self.broadcast(chunk_size)?;
        let own = rows.chunks(size).enumerate().filter(|(index, _)| self.share.takes(*index));
        let own = own
            .map(|(index, chunk)| Ok((index, work(index * size, chunk)?)))
            .collect::<Result<Vec<_>>>()?;
        let mut all = Vec::from_iter(self.all_gather_values(own)?.into_iter().flatten());
        all.sort_by_key(|(index, _)| *index);
        Ok(all.into_iter().map(|(_, result)| result).collect())
    }

    /// Replaces each tensor by its sum over the ranks. It may follow only an exchange, and on a GPU the sums can be
    /// trusted only after [`Self::download`].
    pub fn sum(&self, tensors: &[Tensor]) -> Result<()> {
        self.in_buckets(tensors, Collectives::all_reduce_sum)
    }

    /// Replaces each tensor by the leader's. Only straight after an exchange.
    pub fn broadcast_tensors(&self, tensors: &[Tensor]) -> Result<()> {
        self.in_buckets(tensors, Collectives::broadcast)?;
        self.wait_for_cards()
    }

    /// Copies a tensor to the host. Unlike `Tensor::to`, it fails and does not hang if a rank is lost during a collective
    /// that is queued before the copy. Every rank must call it.
    pub fn download(&self, tensor: &Tensor) -> Result<Tensor> {
        if self.is_alone() || !tensor.device().is_cuda() {
            return Ok(tensor.to(Device::Cpu));
        }
        let on_host = ffi::start_download(tensor);
        self.wait_for_cards()?;
        Ok(on_host)
    }

    /// Waits until the queued collectives are done. The ranks' messages meanwhile show whether one of them has died.
    fn wait_for_cards(&self) -> Result<()> {
        let started = Instant::now();
        while self.link.borrow().as_ref().is_some_and(|link| link.device.is_cuda()) {
            let (is_done, can_exchange) =
                self.with_link(|link| Ok((link.poll_card(started)?, link.has_message_group())))?;
            let everyone =
                if can_exchange { self.all_gather_values(is_done)? } else { vec![is_done] };
            if !everyone.contains(&false) {
                break;
            }
        }
        Ok(())
    }

    /// Ends the group once every rank has come this far. The leader goes on alone.
    pub fn part(&self) -> Result<()> {
        match self.all_gather_values(()) {
            // Nothing more is needed of it.
            Err(error) if error.downcast_ref() == Some(&rank_lost()) => {}
            other => drop(other?),
        }
        self.leave();
        Ok(())
    }

    /// Ends the group, and tells the others why if it still can.
    pub fn abandon(&self, reason: Message) {
        if !self.is_alone() {
            catching_panics(|| self.say::<()>(Err(reason))).ok();
        }
    }

    pub fn has_parted(&self) -> bool {
        self.has_parted.get()
    }

    fn leave(&self) {
        self.link.take().into_iter().for_each(Link::leave);
        self.has_parted.set(true);
    }

    fn say<T: Serialize + DeserializeOwned>(&self, own: Result<T, Message>) -> Result<Vec<T>> {
        let bytes = serde_json::to_vec(&own)?;
        let lengths = self.gather(&Tensor::from_slice(&[bytes.len() as i64]))?;
        // JSON allows spaces after a value.
        let padding = vec![b' '; lengths.max().int64_value(&[]) as usize - bytes.len()];
        let said = Vec::<Vec<u8>>::try_from(
            self.gather(&Tensor::from_slice(&[bytes, padding].concat()))?,
        )?;
        // The reasons first: a rank that is ending has not said what the others expect.
        let reason =
            |bytes: &Vec<u8>| serde_json::from_slice::<Result<(), Message>>(bytes).ok()?.err();
        if let Some(reason) = said.iter().find_map(reason) {
            self.leave();
            return Err(reason.into());
        }
        said.iter().map(|bytes| Ok(serde_json::from_slice::<Result<T, Message>>(bytes)??)).collect()
    }

    /// On the host, a row for each rank.
    fn gather(&self, own: &Tensor) -> Result<Tensor> {
        self.with_link(|link| link.all_gather(own, self.share.size))
    }

    fn in_buckets(
        &self,
        mut tensors: &[Tensor],
        apply: fn(&Collectives, &Tensor) -> Result<(), String>,
    ) -> Result<()> {
        if self.is_alone() {
            return Ok(());
        }
        let _no_grad = tch::no_grad_guard();
        self.with_link(|link| {
            while let Some(first) = tensors.first() {
                let (kind, mut elements): (Kind, _) = (first.kind(), 0);
                let fits = |tensor: &&Tensor| {
                    elements += tensor.numel();
                    tensor.kind() == kind && elements <= BUCKET
                };
                let bucket;
                (bucket, tensors) =
                    tensors.split_at(tensors.iter().take_while(fits).count().max(1));
                let mut flats = Vec::from_iter(
                    bucket.iter().map(|tensor| tensor.reshape([-1]).to(link.device)),
                );
                // A large one is not copied.
                let flat = if flats.len() == 1 {
                    flats.remove(0).contiguous()
                } else {
                    Tensor::cat(&flats, 0)
                };
                apply(&link.tensors, &flat)?;
                let parts = flat.split_with_sizes(
                    Vec::from_iter(bucket.iter().map(|tensor| tensor.numel() as i64)),
                    0,
                );
                for (tensor, part) in bucket
                    .iter()
                    .zip(parts)
                    .filter(|(tensor, part)| tensor.data_ptr() != part.data_ptr())
                {
                    tensor.shallow_clone().copy_(&part.view_as(tensor));
                }
            }
            Ok(())
        })
    }

    /// After an error or a panic in `call` the ranks are out of step, and the link is not used again.
    fn with_link<T>(&self, call: impl FnOnce(&Link) -> Result<T, String>) -> Result<T> {
        let link = self.link.take().ok_or_else(rank_lost)?;
        match call(&link) {
            Ok(result) => {
                self.link.replace(Some(link));
                Ok(result)
            }
            Err(detail) => {
                link.abort();
                Err(lost(detail).into())
            }
        }
    }
}
