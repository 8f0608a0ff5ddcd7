//! Installing, confining, upgrading and removing the product, and its neighbours.

#[path = "../support/mod.rs"]
mod support;

mod admission_policies;
mod chart;
mod cleanup;
mod helm_release;
mod neighbours;
mod newer_formats;
mod shell;
