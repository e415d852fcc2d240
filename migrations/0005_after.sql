-- A job does not start while this one is active. It is cleared when the job starts.
ALTER TABLE jobs ADD COLUMN after_id INTEGER;

DROP INDEX jobs_by_status;
CREATE INDEX jobs_by_status ON jobs (status, position, owner_id, device, is_pinned, processes, slurm_profile, after_id);
