//! `status.change` and `kubectl bootc diff`.

use std::fs;

use crate::{plugin::user::User, rollout::evidence::*, support::*};

/// Has real syft list a tree with these packages, and real oras attach that to the image.
async fn attach_sbom(s: &Scenario, image: &Image, format: &str, packages: &[(&str, &str)]) -> Result<()> {
    let (tools, dir) = (Tools::for_sboms().await?, tempfile::tempdir()?);
    let entry = |(name, version): &(&str, &str)| {
        format!("Package: {name}\nStatus: install ok installed\nArchitecture: amd64\nVersion: {version}\n\n")
    };
    fs::create_dir_all(dir.path().join("root/var/lib/dpkg"))?;
    fs::write(dir.path().join("root/var/lib/dpkg/status"), String::from_iter(packages.iter().map(entry)))?;
    run_confined(&tools.path("syft"), dir.path(), &["dir:root", "--output", &format!("{format}-json=sbom.json")])
        .await?;
    let kind = if format == "spdx" { "application/spdx+json" } else { "application/vnd.cyclonedx+json" };
    let attach =
        ["attach", "--plain-http", "--artifact-type", kind, &s.registry().direct_reference(image), "sbom.json"];
    run_confined(&tools.path("oras"), dir.path(), &attach).await.map(drop)
}

#[test]
fn a_pool_says_what_its_update_changes_without_pulling_a_layer() {
    let old = ImageSpec::new("v1").kernel("6.12.1").layer(1, 5000).layer(2, 7000);
    scenario(Options { images: vec![old.clone()], ..Options::with_nodes(1) }, async |s| {
        let (user, registry) = (User::of(s), s.registry());
        let built = "2027-02-03T04:05:06Z";
        let new = ImageSpec::new("v2").kernel("6.12.2").layer(1, 5000).layer(3, 3072);
        let (v1, v2) =
            (registry.push(&old).await?, registry.push(&new.label("org.opencontainers.image.created", built)).await?);
        attach_sbom(s, &v1, "spdx", &[("bash", "5.2"), ("openssl", "3.1"), ("telnet", "1")]).await?;
        attach_sbom(s, &v2, "cyclonedx", &[("bash", "5.2"), ("openssl", "3.2"), ("jq", "1.7")]).await?;
        s.create_pool(&v1.reference(), json!({"rollout": {"approval": "Manual"}})).await?;
        s.wait_rolled_out(POOL, &v1).await?;
        s.edit_pool(json!({"image": {"ref": v2.reference()}})).await?;

        let pool =
            s.wait(Kind::Pool, POOL, "a change", |pool| pool["status"]["change"]["toDigest"] == v2.digest).await?;
        let change = json!({
            "fromDigest": v1.digest, "toDigest": v2.digest, "architecture": "amd64", "fromVersion": "v1", "toVersion": "v2",
            "toCreated": built, "fromKernel": "6.12.1", "toKernel": "6.12.2", "pullBytes": 3072, "totalBytes": 9096,
            "packages": {
                "source": "SBOM", "addedCount": 1, "removedCount": 1, "changedCount": 1,
                "added": [{"name": "jq", "to": "1.7"}], "removed": [{"name": "telnet", "from": "1"}],
                "changed": [{"name": "openssl", "from": "3.1", "to": "3.2"}],
            },
        });
        assert_eq!(pool["status"]["change"], change);
        for args in ["workers".to_owned(), format!("{} {}", registry.tagged("v1"), v2.reference())] {
            assert_eq!(
                serde_json::from_str::<Value>(&user.bootc(&format!("diff {args} -o json"), 0, &[]).await?)?,
                change
            );
        }
        let lines = ["v1 → v2", built, "6.12.1 → 6.12.2", "3.0 KiB of 8.9 KiB", "+  jq", "-  telnet", "3.1 → 3.2"];
        user.bootc("diff workers", 0, &lines).await?;
        user.bootc(&format!("diff {} {}", registry.tagged("typo"), v2.reference()), 1, &["no such image"]).await?;
        let summary = "version v1 → v2; kernel 6.12.1 → 6.12.2; 3.0 KiB to download; packages 1 added, 1 removed";
        user.bootc("plan", 0, &[summary]).await?;
        wait_staged(s, "node-1", &v2).await?;
        registry.fail(RegistryFault::Status(StatusCode::FORBIDDEN));
        user.bootc("diff workers", 0, &["status.change", "3.1 → 3.2"]).await?;
        user.bootc("approve workers", 0, &[summary]).await?;
        registry.heal();
        assert_eq!(s.wait_rolled_out(POOL, &v2).await?["status"]["change"], change);

        let layer = format!("{:x}", <sha2::Sha256 as sha2::Digest>::digest([3; 3072]));
        assert!(registry.requests().iter().all(|request| !request.path.contains(&layer)));
        user.verdict()
    });
}

#[test]
fn an_images_text_reaches_nobody_as_anything_but_text() {
    const NASTY: &str = "\u{9b}31m\u{202e}\u{1b}[2J\u{2066}";
    let with = |name: &str, packages: Value| {
        let info = json!({"version": 2, "packages": packages}).to_string();
        let spec = ImageSpec::new(name).label("dev.hhd.rechunk.info", &info).kernel(&format!("{name}{NASTY}"));
        spec.label("org.opencontainers.image.version", &format!("{name}{NASTY}"))
    };
    let old = with("v1", json!({"podman": "5.1"}));
    scenario(Options { images: vec![old.clone()], ..Options::with_nodes(1) }, async |s| {
        let (user, registry) = (User::of(s), s.registry());
        let v1 = registry.push(&old).await?;
        let v2 = registry.push(&with("v2", json!({"podman": format!("5.2{NASTY}"), NASTY: "1"}))).await?;
        s.create_pool(&v1.reference(), json!({})).await?;
        s.wait_rolled_out(POOL, &v1).await?;
        s.edit_pool(json!({"image": {"ref": v2.reference()}})).await?;
        s.wait(Kind::Pool, POOL, "a change", |pool| pool["status"]["change"]["packages"]["source"] == "rechunk")
            .await?;
        s.wait_rolled_out(POOL, &v2).await?;

        let mut said = user.bootc("diff workers", 0, &["1 added, 0 removed, 1 changed"]).await?;
        for args in ["diff workers -o json", "diff workers -o yaml", "status -o wide", "approve workers"] {
            said += &user.bootc(args, 0, &["v2"]).await?;
        }
        let plain = s.push("plain").await?.reference();
        said += &user.bootc(&format!("diff {} {plain}", v2.reference()), 0, &["Packages are unknown"]).await?;
        for log in [s.machine("node-1")?.agent_log_file(), s.coordinator().log_file()] {
            said += &fs::read_to_string(log)?;
        }
        let history = s.history().await?;
        for kind in [promises::Kind::Node, promises::Kind::Pool, promises::Kind::Targets] {
            said.extend(history.versions(kind).map(|(_, object, _)| object.to_string()));
        }
        assert!(!said.contains(['\u{9b}', '\u{202e}', '\u{1b}', '\u{2066}']) && !said.contains("\\u001b"));
        user.verdict()
    });
}
