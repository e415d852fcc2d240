//! Tests that whatever a row holds reaches the model, or is named in a warning.
