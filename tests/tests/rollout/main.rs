//! Rollouts that go well, and the input that they take.

#[path = "../support/mod.rs"]
mod support;

mod one_update;
