//! The end-to-end tests. They are one program, so that they are linked once.

mod autoscalers;
mod failures;
mod gate;
mod going_back;
mod hosts;
mod images;
mod install;
mod monitoring;
mod plugin;
mod policy;
mod rollout;
mod support;
mod workloads;
