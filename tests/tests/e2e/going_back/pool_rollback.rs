//! A whole pool returns to its last good image, from what is still on its hosts' disks.

use crate::{failures::groups::*, going_back::way_back::*, support::*};

const OUTAGE: RegistryFault = RegistryFault::Status(http::StatusCode::SERVICE_UNAVAILABLE);

async fn push_for_two_platforms(s: &Scenario, name: &str) -> Result<Image> {
    s.registry().push(&two_platforms(name)).await
}

fn two_platforms(name: &str) -> ImageSpec {
    ImageSpec::new(name).multi_arch(&["amd64", "arm64"])
}

/// `n-1` on amd64 and `n-2` on arm64, installed from one index.
fn mixed_nodes() -> Options {
    let mut options = Options { images: vec![two_platforms(FIRST_IMAGE)], ..groups(&[("n", 2)]) };
    options.nodes[1].host.architecture = "arm64".into();
    options
}

async fn ensure_spec_untouched(s: &Scenario, before: &Object) -> Result<()> {
    let now = s.get(Kind::Pool, before.name()).await?;
    ensure!(now["spec"] == before["spec"] && now["metadata"]["generation"] == before["metadata"]["generation"]);
    Ok(())
}

#[test]
fn a_rejected_digest_sends_the_pool_back_without_a_registry_until_the_tag_moves_on() {
    scenario(mixed_nodes(), async |s| {
        let move_tag = async |name| {
            let image = push_for_two_platforms(s, name).await?;
            s.registry().set_tag("stable", &image).await.map(|()| image)
        };
        let v1 = move_tag(FIRST_IMAGE).await?;
        let created = s.create_pool(&s.registry().tagged("stable"), json!({})).await?;
        s.wait_rolled_out(POOL, &v1).await?;
        let v2 = move_tag("v2").await?;
        s.wait_rolled_out(POOL, &v2).await?;

        s.registry().fail(OUTAGE);
        s.annotate(Kind::Pool, POOL, "bootc.dev/rejected", Some(&v2.digest)).await?;
        for node in ["n-1", "n-2"] {
            wait_back_in_service(s, node, "RunsLastGoodImage").await?;
        }
        assert_eq!(wait_halted(s, POOL, "bootc.dev/rejected").await?["status"]["lastGoodImage"], v1.reference());

        s.registry().heal();
        s.wait_rolled_out(POOL, &move_tag("v3").await?).await?;
        let history = s.history().await?;
        for node in ["n-1", "n-2"] {
            assert_eq!(
                (s.booted(node)?.as_str(), history.reboots(node), toggles(&history, node)),
                ("v3", 3, 1),
                "{node}"
            );
        }
        ensure_spec_untouched(s, &created).await
    });
}

/// The pool starts on the bad image, so it knows the good one only from its nodes.
#[test]
fn a_halt_sends_updated_nodes_back_without_a_registry_until_a_new_digest() {
    scenario(mixed_nodes(), async |s| {
        let (v2, v3) = (push_for_two_platforms(s, "v2").await?, push_for_two_platforms(s, "v3").await?);
        set_faults(s, "n-2", |faults| faults.hold_pulls = true)?;
        s.create_pool(&v2.reference(), json!({"rollback": {"pool": true}, "rollout": {"maxFailures": 1}})).await?;
        wait_updated(s, "n-1", &v2).await?;

        // A power cut in place of a clean shutdown loses the staged image, so the second node fails.
        set_faults(s, "n-2", |faults| (faults.hold_pulls, faults.ignore_reboot) = (false, true))?;
        until("a request to reboot", async || Ok(!commands(&s.history().await?, "n-2", "reboot").is_empty())).await?;
        let before = s.get(Kind::Pool, POOL).await?;
        s.registry().fail(OUTAGE);
        s.machine("n-2")?.power_off().await?;
        set_faults(s, "n-2", |faults| faults.ignore_reboot = false)?;
        s.machine("n-2")?.power_on().await?;

        wait_back_in_service(s, "n-2", "BootedOldImage").await?;
        wait_back_in_service(s, "n-1", "RunsLastGoodImage").await?;
        assert_eq!(failures(&wait_halted(s, POOL, "maxFailures (1)").await?), [("n-2", "BootedOldImage")]);
        assert!(s.wait_condition(POOL, "Degraded", "RolloutHalted").await?.contains("Nodes return to"));
        assert_eq!(s.history().await?.reboots("n-1"), 2);
        ensure_spec_untouched(s, &before).await?;

        s.registry().heal();
        s.edit_pool(json!({"image": {"ref": v3.reference()}})).await?;
        assert!(s.wait_rolled_out(POOL, &v3).await?["status"]["haltReason"].is_null());
        Ok(())
    });
}
