//! A coordinator that runs in one cluster and manages another, as in a hosted control plane.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;

use crate::support::*;

/// The name of the coordinator's ServiceAccount, and of its leader Lease.
const COORDINATOR: &str = "bootc-coordinator";
const HOSTING_NAMESPACE: &str = "hosted-cluster";

async fn wait_readiness(coordinator: &Daemon, ready: bool) -> Result<()> {
    until(&format!("the coordinator's readiness to be {ready}"), async || {
        coordinator.check()?;
        Ok(coordinator.probe("/readyz").await?.is_success() == ready)
    })
    .await?;
    ensure!(coordinator.probe("/healthz").await?.is_success(), "the kubelet would restart the coordinator");
    Ok(())
}

/// Makes every token of the coordinator worthless: a token names its account by UID.
async fn revoke_tokens(s: &Scenario) -> Result<()> {
    let accounts = Api::<ServiceAccount>::namespaced(s.client(), NAMESPACE);
    accounts.delete(COORDINATOR, &Default::default()).await?;
    s.apply(&format!(
        "{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {COORDINATOR}, namespace: {NAMESPACE}}}}}"
    ))
    .await
}

#[test]
fn a_coordinator_outside_follows_its_cluster_from_before_its_start_to_after_its_end() {
    scenario(Options { coordinator: false, own_api_server: true, ..Options::with_nodes(1) }, async |s| {
        let managed = s.control_plane();
        let management = ControlPlane::borrow(&s.dir().join("management")).await?;
        let namespace = format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {HOSTING_NAMESPACE}}}}}");
        apply(&management.client()?, &namespace).await?;
        let leases = Api::<Lease>::namespaced(management.client()?, HOSTING_NAMESPACE);
        let leader = async || -> Result<Option<String>> {
            Ok(leases.get_opt(COORDINATOR).await?.and_then(|lease| lease.spec?.holder_identity))
        };

        // It is elected before the managed API is up.
        managed.stop_api_server();
        let election = [
            format!("--leader-election-kubeconfig={}", management.kubeconfig().display()),
            format!("--leader-election-namespace={HOSTING_NAMESPACE}"),
        ];
        let coordinator = s.coordinator().spawn_rival(&[&election[0], &election[1]], None)?;
        coordinator.started().await?;
        eventually("a leader", leader).await?;
        wait_readiness(&coordinator, false).await?;

        managed.start_api_server().await?;
        until("pools to be served", async || Ok(s.list(Kind::Pool).await.is_ok())).await?;
        wait_readiness(&coordinator, true).await?;
        let v1 = s.push("v1").await?;
        s.create_pool(&v1.reference(), json!({})).await?;
        s.wait_rolled_out(POOL, &v1).await?;

        // The same process goes on with a rotated kubeconfig.
        revoke_tokens(s).await?;
        wait_readiness(&coordinator, false).await?;
        let kubeconfig = s.dir().join("control-plane/coordinator-2.kubeconfig");
        ensure!(kubeconfig.exists(), "the testbed keeps the coordinator's kubeconfig elsewhere");
        managed
            .endpoint()?
            .write_kubeconfig(&kubeconfig, &service_account_token(&s.client(), COORDINATOR, None).await?)?;
        wait_readiness(&coordinator, true).await?;
        let v2 = s.push("v2").await?;
        s.edit_pool(json!({"image": {"ref": v2.reference()}})).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        assert_eq!(s.booted("node-1")?, "v2");

        // Each cluster has its own part, and nothing of the other's.
        assert_eq!(s.find(Kind::Slot, COORDINATOR).await?, None);
        assert!(Kind::Crd.api(management.client()?).list(&Default::default()).await?.items.is_empty());
        assert_eq!(leases.list(&Default::default()).await?.items.len(), 1);

        managed.stop_api_server();
        wait_readiness(&coordinator, false).await?;
        let exit = coordinator.terminate().await?;
        assert!(exit.success(), "it did not stop by itself on SIGTERM: {exit}");
        assert_eq!(leader().await?, None, "it kept the leader Lease");

        // The promise checker needs the API.
        managed.start_api_server().await
    });
}
