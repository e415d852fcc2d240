//! Tests that no input and no client can take the server down.
