-- Copies from `params`, as `device` is. A job on GPUs holds `gpu` and those that follow, one for each process.
ALTER TABLE jobs ADD COLUMN processes     INTEGER NOT NULL DEFAULT 1;
-- Null for a job on the server's own machine.
ALTER TABLE jobs ADD COLUMN slurm_profile TEXT;

DROP INDEX jobs_by_status;
CREATE INDEX jobs_by_status ON jobs (status, position, owner_id, device, is_pinned, processes, slurm_profile);
