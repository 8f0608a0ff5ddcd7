//! The checker on made-up histories: those that keep the promises, and those that break each.

mod broken;
mod kept;
mod policies;
mod story;
mod workloads;
