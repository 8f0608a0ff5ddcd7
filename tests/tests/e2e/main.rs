//! The end-to-end tests. They are one program, so that their testbeds keep every core busy to the end.

mod autoscalers;
mod failures;
mod gate;
mod going_back;
mod install;
mod monitoring;
mod plugin;
mod policy;
mod rollout;
mod support;
