//! Bad images: what they cost, and how nodes and pools go back from them.

#[expect(dead_code, reason = "this program uses a part of it")]
#[path = "../failures/groups.rs"]
mod groups;
#[path = "../support/mod.rs"]
mod support;

mod bad_images;
mod host_watchdog;
mod node_rollback;
mod pool_rollback;
mod unhealthy_canary;
mod way_back;
