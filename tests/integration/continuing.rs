//! Tests starting from, and exporting, an earlier run.
