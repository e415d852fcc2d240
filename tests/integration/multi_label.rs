//! Tests text classification where a row has several labels.
