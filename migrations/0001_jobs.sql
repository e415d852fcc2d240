CREATE TABLE jobs (
    -- AUTOINCREMENT: a deleted job's id, and so its run folder's name, is never given out again.
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    status          TEXT    NOT NULL
        CHECK (status IN ('queued', 'running', 'stopping', 'stopped', 'succeeded', 'failed')),
    -- Queued jobs start in this order.
    position        INTEGER NOT NULL,
    -- Trainers started in place of one that died, since the job last got further.
    restarts        INTEGER NOT NULL DEFAULT 0,

    -- JSON. `state` and `summary` are copies of what the run folder says.
    params          TEXT    NOT NULL,
    warnings        TEXT    NOT NULL,
    state           TEXT    NOT NULL DEFAULT '{}',
    summary         TEXT,
    error           TEXT,

    idempotency_key TEXT UNIQUE,
    request_hash    TEXT,

    -- Seconds since 1970.
    created_at      INTEGER NOT NULL DEFAULT (unixepoch()),
    started_at      INTEGER,
    finished_at     INTEGER
) STRICT;

CREATE INDEX jobs_by_status ON jobs (status, position);
