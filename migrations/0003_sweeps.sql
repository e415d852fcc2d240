-- Jobs that were queued together to be compared. One lasts as long as any of its jobs.
CREATE TABLE sweeps (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    is_ladder INTEGER NOT NULL
) STRICT;

ALTER TABLE jobs ADD COLUMN sweep_id INTEGER REFERENCES sweeps;
CREATE INDEX jobs_by_sweep ON jobs (sweep_id) WHERE sweep_id IS NOT NULL;

CREATE TRIGGER sweep_emptied AFTER DELETE ON jobs WHEN old.sweep_id IS NOT NULL BEGIN
    DELETE FROM sweeps WHERE id = old.sweep_id AND NOT EXISTS (SELECT 1 FROM jobs WHERE sweep_id = old.sweep_id);
END;
