//! Feeds seeded, mutated inputs to the project's own parsers.
