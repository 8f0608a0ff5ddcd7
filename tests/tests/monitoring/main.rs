//! Metrics, Events, the alert rules and the dashboard.

#[path = "../support/mod.rs"]
mod support;

mod monitoring_files;
mod observed_rollout;
mod scraper;
