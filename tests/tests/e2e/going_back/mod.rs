//! Bad images: what they cost, and how nodes and pools go back from them.

mod bad_images;
mod host_watchdog;
mod node_rollback;
mod pool_rollback;
mod unhealthy_canary;
pub mod way_back;
