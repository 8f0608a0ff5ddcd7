//! The doctor's findings.

use serde::Serialize;

use crate::output::{Page, Render, Tone};

#[derive(Serialize)]
pub struct Checkup {
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub result: Grade,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    Warning,
    Failed,
    Unknown,
}

impl Render for Checkup {
    fn render(&self, page: &mut Page) {
        for Check { name, result, message } in &self.checks {
            let (tone, word) = match result {
                Grade::Ok => (Tone::Good, "ok"),
                Grade::Warning => (Tone::Warning, "WARNING"),
                Grade::Failed => (Tone::Bad, "FAILED"),
                Grade::Unknown => (Tone::Plain, "unknown"),
            };
            page.say(0, tone, &format!("[{word}] {name}: {message}"));
        }
    }
}
