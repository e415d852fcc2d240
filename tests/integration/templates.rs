//! Tests that the trained tokens are what the saved chat template renders.
