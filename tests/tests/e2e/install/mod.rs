//! Installing, confining, upgrading and removing the product, and its neighbours.

mod admission_policies;
mod chart;
mod cleanup;
pub mod helm_release;
mod neighbours;
mod newer_formats;
mod released;
pub mod shell;
