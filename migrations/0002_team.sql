CREATE TABLE users (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    name          TEXT    NOT NULL UNIQUE COLLATE NOCASE,
    -- Argon2id, as a PHC string.
    password_hash TEXT    NOT NULL,
    is_admin      INTEGER NOT NULL,
    -- An account is never deleted: its jobs keep their owner, and a server with accounts never opens up again.
    is_disabled   INTEGER NOT NULL DEFAULT 0
) STRICT;

-- What proves who is asking: a browser's session, or a script's token.
CREATE TABLE credentials (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    kind         TEXT    NOT NULL CHECK (kind IN ('session', 'token')),
    -- SHA-256 of the secret.
    hash         TEXT    NOT NULL UNIQUE,
    user_id      INTEGER NOT NULL REFERENCES users,
    label        TEXT    NOT NULL DEFAULT '',
    created_at   INTEGER NOT NULL DEFAULT (unixepoch()),
    expires_at   INTEGER,
    last_used_at INTEGER
) STRICT;

-- The folders that jobs may read, and the addresses that webhooks may go to.
CREATE TABLE allowed (
    kind  TEXT NOT NULL CHECK (kind IN ('folder', 'webhook')),
    value TEXT NOT NULL,
    PRIMARY KEY (kind, value)
) STRICT;

-- In the tables below, owner 0 is whoever used the server before it had accounts.

CREATE TABLE presets (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    owner_id INTEGER NOT NULL,
    name     TEXT    NOT NULL,
    params   TEXT    NOT NULL,
    UNIQUE (owner_id, name)
) STRICT;

CREATE TABLE upload_owners (
    upload_id TEXT    PRIMARY KEY,
    owner_id  INTEGER NOT NULL
) STRICT;

ALTER TABLE jobs ADD COLUMN owner_id    INTEGER NOT NULL DEFAULT 0;
-- An admin or a restart has put it ahead of the users' turns.
ALTER TABLE jobs ADD COLUMN is_pinned   INTEGER NOT NULL DEFAULT 0;
-- The GPU that it was last given.
ALTER TABLE jobs ADD COLUMN gpu         INTEGER;
-- JSON.
ALTER TABLE jobs ADD COLUMN tags        TEXT    NOT NULL DEFAULT '[]';
ALTER TABLE jobs ADD COLUMN notes       TEXT    NOT NULL DEFAULT '';
-- Of its run folder, and of the part that a clean-up would remove. Null until measured.
ALTER TABLE jobs ADD COLUMN disk_bytes  INTEGER;
ALTER TABLE jobs ADD COLUMN spare_bytes INTEGER;
-- Copies from `params`, so that the queue and a search read an index and parse nothing.
ALTER TABLE jobs ADD COLUMN device      TEXT    NOT NULL DEFAULT 'auto';
ALTER TABLE jobs ADD COLUMN words       TEXT    NOT NULL DEFAULT '';

UPDATE jobs SET
    device = params ->> 'device',
    words = concat_ws(' ', params ->> 'name', params ->> 'task', params ->> 'model', params ->> 'data_path');

DROP INDEX jobs_by_status;
CREATE INDEX jobs_by_status ON jobs (status, position, owner_id, device, is_pinned);
CREATE INDEX jobs_listed ON jobs (id, status, owner_id, disk_bytes, spare_bytes, tags, words, notes);

-- When each owner last had a job started, counted in starts.
CREATE TABLE turns (
    owner_id INTEGER PRIMARY KEY,
    turn     INTEGER NOT NULL
) STRICT;

-- Goes up with whatever can change the order of the queue, which is worked out anew only then.
CREATE TABLE queue_version (version INTEGER NOT NULL) STRICT;
INSERT INTO queue_version VALUES (1);

CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    UPDATE queue_version SET version = version + 1;
END;
CREATE TRIGGER job_deleted AFTER DELETE ON jobs BEGIN
    UPDATE queue_version SET version = version + 1;
END;
CREATE TRIGGER job_moved AFTER UPDATE OF status, position, is_pinned ON jobs BEGIN
    UPDATE queue_version SET version = version + 1;
END;

CREATE TABLE webhooks (
    job_id       INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    url          TEXT    NOT NULL,
    -- When to call next, if a call is owed.
    due_at       INTEGER,
    tries        INTEGER NOT NULL DEFAULT 0,
    is_delivered INTEGER NOT NULL DEFAULT 0,
    -- JSON: why the last try failed.
    failure      TEXT
) STRICT;

CREATE INDEX webhooks_due ON webhooks (due_at) WHERE due_at IS NOT NULL;

-- In the statement that ends the job, so that no crash can come between the two.
CREATE TRIGGER webhook_owed AFTER UPDATE OF status ON jobs BEGIN
    UPDATE webhooks
    SET due_at = iif(new.status IN ('stopped', 'succeeded', 'failed'), unixepoch(), NULL),
        tries = 0, is_delivered = 0, failure = NULL
    WHERE job_id = new.id;
END;
