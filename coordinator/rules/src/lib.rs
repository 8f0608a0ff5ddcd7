//! The planner: a pure function from the world to the writes that it calls for, and to a report on each pool.
//!
//! Begin with `pipeline`, which has the steps for one pool in their order. `plan` runs it for each.

mod after;
mod cache;
mod canary;
mod comparison;
mod context;
mod draft;
mod events;
mod failures;
mod findings;
mod fleet;
mod forecast;
mod good_images;
mod health;
mod holders;
mod holds;
mod member;
mod memory;
mod node_events;
mod pipeline;
mod plan;
mod profile;
mod queue;
mod recovery;
mod report;
mod rollout;
mod roster;
mod stall;
mod stand_in;
mod status;
mod step;
mod survey;
#[cfg(test)]
mod tests;
mod timers;
mod vetting;
mod way_back;
mod world;

pub use cache::Cache;
pub use comparison::Comparison;
pub use events::{Event, Transition, of_pool};
pub use forecast::{suppose, suppose_answers, waves};
pub use memory::Memory;
pub use node_events::of_change;
pub use plan::{Plan, plan};
pub use report::{Down, NodeReport, PoolReport, Progress, Turn, Wait};
pub use roster::Roster;
pub use step::{Freed, Step, Trial, Work};
pub use survey::survey;
pub use timers::Timers;
pub use world::{Input, Lookup, QueryResult, World};
