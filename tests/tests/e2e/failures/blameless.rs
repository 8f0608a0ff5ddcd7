//! A good image, and a cluster that keeps the node from saying so in time.

use std::net::TcpListener;

use crate::{failures::groups::*, support::*};

/// Its node has committed, and its host is held off.
async fn reboot_held(s: &Scenario, spec: Value) -> Result<Image> {
    set_faults(s, "n-1", |faults| faults.hold_boot = true)?;
    let v2 = s.push("v2").await?;
    roll_out(s, "n", &v2, spec).await?;
    wait_off(s, "n-1").await.map(|()| v2)
}

#[test]
fn the_watchdog_rolls_back_in_an_outage_of_the_api_server_and_the_image_is_excused() {
    scenario(Options { own_api_server: true, ..groups(&[("n", 1)]) }, async |s| {
        let v2 = reboot_held(s, json!({"rollout": {"rebootTimeoutSeconds": 20, "maxFailures": 1}})).await?;
        s.machine("n-1")?.hold_status(true);
        s.control_plane().stop_api_server();
        release_boot(s, "n-1").await?;
        assert_eq!(s.booted("n-1")?, "v2");
        until("the watchdog", async || Ok(s.booted("n-1").is_ok_and(|image| image == "v1"))).await?;

        s.control_plane().start_api_server().await?;
        s.recorder().start_over().await?;
        s.machine("n-1")?.hold_status(false);
        s.wait_rolled_out("n", &v2).await?;
        assert_eq!(s.history().await?.reboots("n-1"), 3);
        Ok(())
    });
}

#[test]
fn a_webhook_that_refuses_every_change_of_the_node_halts_nothing_for_good() {
    // The webhook stays out of the API servers that other tests borrow.
    scenario(Options { own_api_server: true, ..groups(&[("n", 2)]) }, async |s| {
        let v2 = reboot_held(s, json!({"rollout": {"rebootTimeoutSeconds": 20}})).await?;
        let down = TcpListener::bind("127.0.0.1:0")?;
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]});
        let webhook = json!({
            "name": "down.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
            "failurePolicy": "Fail", "timeoutSeconds": 1,
            "clientConfig": {"url": format!("https://{}", down.local_addr()?)},
        });
        let mut configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "down"}, "webhooks": [webhook],
        });
        s.apply(&configuration.to_string()).await?;
        until("the webhook", async || Ok(s.annotate(Kind::Node, "n-2", "probe", Some("1")).await.is_err())).await?;
        // Waiting for the kubelet would wait for a taint that nobody can lift.
        s.machine("n-1")?.hold_status(true);
        release_boot(s, "n-1").await?;
        s.machine("n-1")?.hold_status(false);
        s.wait_condition("n", "Degraded", "RolloutHalted").await?;
        let armed = s.machine("n-1")?.host().root().join("var/lib/bootc-rollout/armed");
        until("the watchdog to be disarmed", async || Ok(!armed.exists())).await?;

        configuration["webhooks"] = json!([]);
        s.apply(&configuration.to_string()).await?;
        assert_eq!(failures(&s.wait_rolled_out("n", &v2).await?), []);
        assert_eq!(s.history().await?.reboots("n-1"), 1);
        Ok(())
    });
}
