//! One node's state machine: a pure function from what the agent sees to the one thing that it does next.
//!
//! Begin with `machine`. `states` has a file for each state, and `goals` the rules that states share.

mod context;
mod decision;
mod draft;
mod evictions;
mod gate;
mod goals;
pub mod host;
mod machine;
mod memory;
mod reads;
mod recall;
mod rivals;
mod seen;
mod state;
mod states;
mod timers;
mod transition;
mod upkeep;

pub use decision::{Decision, Effect, NodeChange, Purpose};
pub use evictions::Evictions;
pub use machine::decide;
pub use memory::Memory;
pub use reads::{Freshness, Reads, needs_budgets, needs_pods, units_to_check};
pub use recall::recall;
pub use rivals::rivals_among;
pub use seen::Seen;
pub use timers::Timers;
