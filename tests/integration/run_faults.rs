//! Tests what happens when a run folder is damaged, contested or removed.
