//! Metrics, Events, the alert rules and the dashboard.

mod monitoring_files;
mod observed_rollout;
mod scraper;
