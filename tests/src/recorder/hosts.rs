//! A simulated host's event log, in the checker's terms.

use anyhow::{Context, Result};
use promises::{Entry, Event};
use simhost::Host;

pub(super) fn entries(node: &str, host: &Host) -> Result<Vec<Entry>> {
    let events = host.events().with_context(|| format!("reading the events of {node}"))?;
    let entries = events.into_iter().map(|event| {
        // Neither crate depends on the other; they share the serialised form.
        let what = serde_json::from_value(serde_json::to_value(event.kind)?)?;
        Ok(Entry { at: event.at, event: Event::Host { node: node.to_owned(), what } })
    });
    entries.collect()
}
