//! The rules that states are made of. One that may have to be waited for breaks with what is pending, and one that
//! only takes a step gives that step, or nothing once it is done.

pub mod admission;
pub mod approach;
pub mod blockers;
pub mod credentials;
pub mod daemon_pods;
pub mod drain_timeout;
pub mod eviction;
pub mod health;
pub mod membership;
pub mod offer;
pub mod own_updates;
pub mod protection;
pub mod pull;
pub mod shutdown;
pub mod staging;
pub mod stand_down;
pub mod verification;
pub mod warnings;
pub mod watchdog;
pub mod workloads;
