-- With this, the job that `after_id` names must have succeeded. Without it, that job need only have ended.
ALTER TABLE jobs ADD COLUMN needs_success INTEGER NOT NULL DEFAULT 0;
