//! The BootcNodePool as an API: what it takes, what it refuses, and who installs it.

use std::path::Path;

use crate::{rollout::evidence::*, support::*};

const CRD: &str = "bootcnodepools.node.bootc.dev";
const REVISION: &str = "bootc.dev/crd-revision";

#[test]
fn a_spec_reads_back_as_written_and_a_bad_one_is_refused_or_reported() {
    scenario(Options::with_nodes(0), async |s| {
        let v2 = s.push("v2").await?;
        let spec = json!({
            "nodeSelector": {"matchExpressions": [{"key": "role", "operator": "In", "values": ["worker"]}]},
            "image": {"ref": v2.reference(), "alsoAccept": [ImageSpec::new("twin").digest()]},
            "pullSecretRef": {"name": "pull", "namespace": NAMESPACE},
            "disruption": {"rebootPolicy": "AllowSoftReboot"},
            "rollout": {
                "maxUnavailable": "25%", "paused": false, "drainTimeoutSeconds": 0, "rebootTimeoutSeconds": 0,
                "countOtherOutages": false, "stagingSpread": "1h30m", "maxFailures": 3,
            },
            "drain": {"blockingPods": {"matchLabels": {"job": "training"}}},
            "join": {"maxConcurrent": 2, "timeout": "30m", "onTimeout": "Admit"},
        });
        s.create(Kind::Secret, json!({"metadata": {"name": "pull"}, "stringData": {"other": ""}})).await?;
        s.create(Kind::Pool, json!({"metadata": {"name": POOL}, "spec": spec})).await?;
        wait_says(s, POOL, "Degraded", "SecretError", ".dockerconfigjson").await?;
        s.delete(Kind::Secret, "pull").await?;
        put_secret(s, "pull", &Credentials::new("user", "password")).await?;

        // A pool with no nodes is up to date.
        let pool = s.wait_rolled_out(POOL, &v2).await?;
        assert_eq!(pool["spec"], spec);
        assert_eq!(pool["metadata"]["finalizers"], json!(["bootc.dev/pool-cleanup"]));
        for omitted in ["nodeCount", "updatedCount", "updateAvailable", "nextTagResolutionTime", "lastGoodImage"] {
            assert_eq!(pool["status"][omitted], Value::Null, "{omitted}");
        }

        for (refused, field) in [
            (json!({"disruption": {"rebootPolicy": "Never"}}), "rebootPolicy"),
            (json!({"image": {"ref": ""}}), "image.ref"),
            (json!({"nodeSelector": null}), "nodeSelector"),
            (json!({"pullSecretRef": {"namespace": null}}), "namespace"),
            (json!({"rollout": {"drainTimeoutSeconds": -1}}), "drainTimeoutSeconds"),
            (json!({"rollout": {"maxUnavailable": -1}}), "maxUnavailable"),
            (json!({"rollout": {"maxUnavailable": "101%"}}), "maxUnavailable"),
            (json!({"rollout": {"maxUnavailible": 1}}), "maxUnavailible"),
        ] {
            let error = s.edit_pool(refused).await.err().with_context(|| format!("a bad {field} was stored"))?;
            assert!(format!("{error:#}").contains(field), "{error:#}");
        }
        s.edit_pool(json!({"rollout": {"maxUnavailable": "half"}})).await?;
        wait_says(s, POOL, "Degraded", "InvalidSpec", "maxUnavailable: \"half\"").await?;
        s.edit_pool(json!({"rollout": {"maxUnavailable": 1}})).await?;
        s.wait_condition(POOL, "Degraded", "Healthy").await.map(drop)
    });
}

/// They name public registries, so they are never stored.
async fn dry_run(s: &Scenario, manifest: &Path) -> Result<Value> {
    let arguments = ["create", "--dry-run=server", "--validate=strict", "--output=json", "--filename"];
    Ok(serde_json::from_str(&output_of(s.kubectl().args(arguments).arg(manifest)).await?)?)
}

#[test]
fn the_sample_pools_of_bootc_operator_pass_strict_validation() {
    let samples = ["bootc_v1alpha1_bootcnodepool.yaml", "architecture_example_bootcnodepool.yaml"];
    let upstream = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/bootc-operator");
    assert!(upstream.exists(), "this test needs ../shared/data/bootc-operator");
    let [sample, example] = samples.map(|name| upstream.join(name));
    scenario(Options::with_nodes(0), async |s| {
        // The sample has its optional fields in comments.
        let in_full = s.dir().join("sample-in-full.yaml");
        std::fs::write(&in_full, std::fs::read_to_string(&sample)?.replace("\n  # ", "\n  "))?;
        for manifest in [&sample, &example, &in_full] {
            let written: Value = serde_saphyr::from_str(&std::fs::read_to_string(manifest)?)?;
            assert_eq!(dry_run(s, manifest).await?["spec"], written["spec"], "{}", manifest.display());
        }
        assert_eq!(s.list(Kind::Pool).await?, []);
        Ok(())
    });
}

#[test]
fn the_coordinator_upgrades_an_older_crd_and_leaves_a_newer_one_alone() {
    scenario(Options::with_nodes(0), async |s| {
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        let ours = s.get(Kind::Crd, CRD).await?;
        let revision: u32 = ours.annotation(REVISION).context("the CRD has no revision")?.parse()?;

        // Another release's CRD, which lacks one of our fields and has one that we lack.
        let mut versions = ours["spec"]["versions"].clone();
        let fields = &mut versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
        fields.as_object_mut().and_then(|fields| fields.remove("join")).context("the CRD has no `join`")?;
        fields["unknown"] = json!({"type": "string"});

        for (index, (found, upgraded)) in
            [(None, true), (Some(revision - 1), true), (Some(revision + 1), false)].into_iter().enumerate()
        {
            s.coordinator().stop().await?;
            let annotations = json!({REVISION: found.map(|revision| revision.to_string())});
            let other = json!({"metadata": {"annotations": annotations}, "spec": {"versions": versions}});
            let other = s.patch(Kind::Crd, CRD, other).await?;
            let image = s.push(&format!("next-{index}")).await?;
            s.edit_pool(json!({"image": {"ref": image.reference()}})).await?;
            s.coordinator().start().await?;
            s.wait_rolled_out(POOL, &image).await?;

            let (now, expected) = (s.get(Kind::Crd, CRD).await?, if upgraded { &ours } else { &other });
            assert_eq!(now.annotation(REVISION), expected.annotation(REVISION), "from {found:?}");
            assert!(now["spec"] == expected["spec"] && now.uid() == ours.uid(), "from {found:?}");
        }
        Ok(())
    });
}
