//! When nodes had their turns, and why they are still waiting for one.

use jiff::Timestamp;
use promises::History;

use crate::{failures::groups::*, support::*};

/// Like [`groups`], for stories that are told at once: the leader keeps its Lease however busy they make the machine.
pub fn busy_groups(sizes: &[(&str, usize)]) -> Options {
    Options { coordinator_args: vec!["--leader-lease-duration=30s".into()], ..groups(sizes) }
}

pub fn first_grant(history: &History, node: &str) -> Result<Timestamp> {
    Ok(grants(history, node).first().with_context(|| format!("{node} never had a slot"))?.0)
}

pub async fn ensure_no_grant(s: &Scenario, node: &str) -> Result<()> {
    ensure!(grants(&s.history().await?, node).is_empty(), "{node} was granted a slot");
    Ok(())
}

/// Waits until the node has staged the image, and gives this reason for not going on.
pub async fn wait_held(s: &Scenario, node: &str, image: &Image, reason: &str) -> Result<Object> {
    let held = |node: &Object| {
        ["phase", "reason", "staged-image"].map(|key| node.ours(key)) == ["Staged", reason, &image.reference()]
    };
    s.wait(Kind::Node, node, &format!("Staged/{reason}"), held).await
}

pub fn time(value: &Value) -> Result<Timestamp> {
    Ok(value.as_str().with_context(|| format!("{value} is not a time"))?.parse()?)
}

/// Waits for the canary's soak to begin, and says when it did.
pub async fn wait_soak(s: &Scenario, pool: &str) -> Result<Timestamp> {
    let pool =
        s.wait(Kind::Pool, pool, "the soak", |pool| pool["status"]["canary"]["soakingSince"].is_string()).await?;
    time(&pool["status"]["canary"]["soakingSince"])
}

#[track_caller]
pub fn assert_says(node: &Object, words: &str) {
    assert!(node.ours("message").contains(words), "{} says {:?}", node.name(), node.ours("message"));
}
