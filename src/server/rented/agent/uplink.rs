//! Uploads the changes of a machine's run folder, and deletes what the repository no longer needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use nibble::io::files::unwritable;
use nibble::protocol::RunFolder;
use nibble::util::i18n::Message;

use crate::rented::exchange::{Ending, Exchange, Order, Report};
use crate::rented::job_files;
use crate::rented::transfer::{BLOB_FOLDER, BlobRange, Packed, Sources, Stamp};

pub struct Uplink<'a> {
    exchange: &'a Exchange,
    order: &'a Order,
    /// This is the last report that was committed.
    pub report: Report,
    /// The files of that report had these stamps. There are none until the run folder is set up.
    stamps: Option<BTreeMap<String, Stamp>>,
    /// Whether the last report has dropped a file, whose blob the next commit deletes.
    has_dropped: bool,
}

fn stamps_of(files: &Sources) -> BTreeMap<String, Stamp> {
    files.iter().filter_map(|(name, path)| Some((name.clone(), Stamp::of(path)?))).collect()
}

impl<'a> Uplink<'a> {
    pub fn new(exchange: &'a Exchange, order: &'a Order, stops_at: jiff::Timestamp) -> Uplink<'a> {
        let report = Report { stops_at, run: order.run.clone(), ending: None };
        Uplink { exchange, order, report, stamps: None, has_dropped: false }
    }

    /// Notes that the run folder holds the files of the order, which need no upload.
    pub fn note_received(&mut self, run: &RunFolder) {
        self.stamps = Some(stamps_of(&job_files::of_run(run)));
    }

    /// Commits a report with the files that have changed. Without an `ending`, the trainer may still
    /// be at work.
    pub fn sync(&mut self, run: &RunFolder, ending: Option<Ending>) -> Result<(), Message> {
        // If the run folder was never set up, an empty manifest would make the server delete its files.
        let Some(earlier) = &self.stamps else {
            return self.exchange.write(&Report { ending, ..self.report.clone() });
        };
        let mut files = job_files::of_run(run);
        if ending != Some(Ending::Finished) {
            files.retain(|_, path| !path.starts_with(run.model()) && *path != run.summary());
        }
        let stamps = stamps_of(&files);
        if stamps == *earlier && ending.is_none() {
            return Ok(());
        }
        files.retain(|name, _| stamps.get(name).is_some_and(|now| earlier.get(name) != Some(now)));
        let cannot_write = |error| unwritable(run.path(), error);
        let scratch = tempfile::tempdir_in(run.path()).map_err(cannot_write)?;
        for (number, path) in files.values_mut().enumerate() {
            // The files must not change during the upload. The trainer appends to its logs, so those
            // are copied. It may delete weights but never rewrites them, so a hard link suffices.
            let frozen = scratch.path().join(number.to_string());
            match path.extension().is_some_and(|extension| extension == "safetensors") {
                true => fs::hard_link(&path, &frozen).map_err(cannot_write)?,
                false => fs::copy(&path, &frozen).map(drop).map_err(cannot_write)?,
            }
            *path = frozen;
        }
        let Packed { manifest, blobs } = Packed::of(&files, scratch.path(), &mut |_, _| Ok(()))?;
        let mut report = Report { ending, ..self.report.clone() };
        report.run.retain(|name, _| stamps.contains_key(name));
        let has_dropped = report.run.len() < self.report.run.len();
        report.run.extend(manifest);
        self.exchange.commit(&report, blobs, &self.unused_blobs(&report)?, &mut |_, _| Ok(()))?;
        self.report = report;
        self.stamps = Some(stamps);
        if std::mem::replace(&mut self.has_dropped, has_dropped) {
            // The history would keep the storage of every checkpoint that was pruned.
            self.exchange.api.squash(self.exchange.repo(), "Drop pruned checkpoints").ok();
        }
        Ok(())
    }

    /// Lists the blobs that can be deleted. Those of the last report stay, since the server may be
    /// reading them.
    fn unused_blobs(&self, next: &Report) -> Result<Vec<String>, Message> {
        let manifests = [&self.order.inputs, &self.report.run, &next.run];
        let used =
            BTreeSet::from_iter(manifests.iter().flat_map(|own| own.values()).map(BlobRange::blob));
        let repo = self.exchange.api.info(self.exchange.repo())?;
        let mut names = repo.ok_or_else(|| self.exchange.gone())?.files;
        names.retain(|name| name.starts_with(BLOB_FOLDER) && !used.contains(name));
        Ok(names)
    }
}
