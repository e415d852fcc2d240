-- A sweep was queued with this many jobs, so that its page can tell when some have been deleted.
ALTER TABLE sweeps ADD COLUMN size INTEGER NOT NULL DEFAULT 0;

UPDATE sweeps SET size = (SELECT count(*) FROM jobs WHERE sweep_id = sweeps.id);
