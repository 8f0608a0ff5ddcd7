//! Nodes that join, parties that are gone, and a coordinator outside its cluster.

mod admission;
mod held_rollout;
mod join_lane;
mod join_timeout;
pub mod joining;
mod management_side;
mod pool_deletion;
mod provisioning;
mod rescue;
