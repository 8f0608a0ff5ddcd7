//! What is known of an image before any node pulls it.

mod changes;
mod checks;
mod logins;
mod signatures;

use crate::support::*;

/// Waits until the pool has refused the image, by this check and with these words.
async fn wait_refused(s: &Scenario, pool: &str, image: &Image, check: &str, words: &str) -> Result<Object> {
    s.wait(Kind::Pool, pool, &format!("a refusal by {check}: {words}"), |pool| {
        let (refused, degraded) = (&pool["status"]["refused"], pool.condition("Degraded"));
        pool.is_observed()
            && (refused["digest"] == image.digest && refused["check"] == check && degraded["reason"] == "ImageRefused")
            && degraded["message"].as_str().is_some_and(|message| message.contains(words))
    })
    .await
}

/// Fails if the agents were ever told of one of them.
async fn ensure_unpublished(s: &Scenario, images: &[&Image]) -> Result<()> {
    for (_, targets, _) in s.history().await?.versions(promises::Kind::Targets) {
        ensure!(images.iter().all(|image| !targets.to_string().contains(&image.digest)), "published: {targets}");
    }
    Ok(())
}
