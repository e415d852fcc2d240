//! Tests files as spreadsheets and dataset libraries write them.
