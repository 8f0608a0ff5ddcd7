//! A tag moves to an image that nobody has signed: the coordinator refuses it, and no node hears of it.

use std::time::Duration;

use anyhow::{Context, Result};
use promises::Kind;
use serde_json::Value;
use testbed::{Cosign, FIRST_IMAGE, ImageSpec, Options, SignatureFormat, SignedBy, Testbed};

use crate::evidence::{Finding, most_down, rows};
use crate::live::Live;
use crate::plugin::Plugin;
use crate::screen::Screen;

const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
const TAG: &str = "stable";

pub fn options() -> Options {
    Options::with_nodes(NODES.len())
}

pub async fn play(testbed: &Testbed, screen: Screen) -> Result<Vec<Finding>> {
    let (registry, cosign, plugin) = (testbed.registry(), Cosign::start().await?, Plugin::new(testbed, screen)?);
    let (good, key) = (registry.push(&ImageSpec::new(FIRST_IMAGE)).await?, cosign.new_key("ops").await?);
    cosign.sign(&registry.direct_reference(&good), SignedBy::Key("ops"), SignatureFormat::Bundle).await?;
    registry.set_tag(TAG, &good).await?;
    let pool = pool(&registry.tagged(TAG), &key);
    screen.line(&format!("Three nodes run {FIRST_IMAGE}, which real cosign has signed. Their pool names the key:\n"));
    pool.lines().for_each(|line| screen.line(&format!("  {line}")));
    testbed.apply(&pool).await?;
    Live::new(testbed, screen)?.list_once_serving(NODES.len(), FIRST_IMAGE).await?;
    plugin.wait().await?;

    screen.heading(&format!("The tag os:{TAG} moves to v2, which nobody has signed"));
    let unsigned = registry.push(&ImageSpec::new("v2").layer(2, 3 << 20)).await?;
    registry.set_tag(TAG, &unsigned).await?;
    let status =
        tokio::time::timeout(Duration::from_secs(60), refused(testbed)).await.context("nothing was refused")??;
    screen.wrapped(status["refused"]["message"].as_str().unwrap_or_default());
    plugin.show(&["diff", "workers"]).await?;
    plugin.status().await?;

    let history = testbed.history().await?;
    let mut published = history.versions(Kind::Targets).map(|(_, targets, _)| targets.to_string());
    let is_untouched = |node: &&str| {
        history.reboots(node) == 0
            && most_down(&history, &[node]) == 0
            && rows(&history, node).iter().all(|row| ["-", "UpToDate"].contains(&row.phase.as_str()))
    };
    Ok(vec![
        Finding::new(
            status["refused"]["digest"] == unsigned.digest && status["refused"]["check"] == "Signature",
            "the pool says that v2 is refused for want of a signature",
        ),
        Finding::new(
            status["targetDigest"] == good.digest && !published.any(|targets| targets.contains(&unsigned.digest)),
            format!("its target is still {FIRST_IMAGE}, and the agents were never told of v2"),
        ),
        Finding::new(NODES.iter().all(is_untouched), "no node pulled, was cordoned or rebooted"),
    ])
}

async fn refused(testbed: &Testbed) -> Result<Value> {
    loop {
        let history = testbed.history().await?;
        let pool = history.versions(Kind::Pool).last().map(|(_, pool, _)| &pool["status"]);
        if let Some(status) = pool.filter(|status| status["refused"].is_object()) {
            return Ok(status.clone());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn pool(reference: &str, key: &str) -> String {
    let key = key.trim_end().replace('\n', "\n          ");
    format!(
        "\
apiVersion: node.bootc.dev/v1alpha1
kind: BootcNodePool
metadata: {{name: workers}}
spec:
  nodeSelector: {{matchLabels: {{role: worker}}}}
  image:
    ref: \"{reference}\"
    verify:
      - publicKey: |
          {key}
"
    )
}
