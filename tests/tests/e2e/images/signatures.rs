//! `image.verify`, against what real cosign makes.

use SignatureFormat::{Bundle, Tag};

use super::{ensure_unpublished, wait_refused};
use crate::{rollout::evidence::*, support::*};

const ISSUER: &str = "https://issuer.example";
const OURS: SignedBy = SignedBy::Identity { issuer: ISSUER, subject: "https://git.example/ops/os/build" };

/// Pushes a new image, has it signed, and moves the tag to it.
async fn offer(s: &Scenario, cosign: &Cosign, name: &str, by: SignedBy<'_>, format: SignatureFormat) -> Result<Image> {
    let image = s.registry().push(&ImageSpec::new(name).multi_arch(&["amd64", "arm64"])).await?;
    cosign.sign(&s.registry().direct_reference(&image), by, format).await?;
    s.registry().set_tag("stable", &image).await?;
    Ok(image)
}

async fn copy_signatures(s: &Scenario, from: &Image, to: &Image, format: SignatureFormat) -> Result<()> {
    let tag = |image: &Image| image.digest.replace(':', "-") + if format == Tag { ".sig" } else { "" };
    s.registry().copy_tag(&tag(from), &tag(to)).await
}

#[test]
fn only_a_signature_by_the_key_and_for_the_digest_lets_an_image_in() {
    scenario(Options::with_nodes(0), async |s| {
        let (cosign, registry) = (Cosign::start().await?, s.registry());
        let (spare, key, _) =
            (cosign.new_key("spare").await?, cosign.new_key("ours").await?, cosign.new_key("other").await?);
        let first = s.push("first").await?;
        registry.set_tag("stable", &first).await?;
        let verify = json!([{"publicKey": spare}, {"publicKey": key.replace('\n', "\r\n")}]);
        s.create_pool(&registry.tagged("stable"), json!({"image": {"verify": verify}})).await?;
        wait_refused(s, POOL, &first, "Signature", "has no cosign signature").await?;
        cosign.attest(&registry.direct_reference(&first), "ours").await?;

        for (name, format, has_api) in [("fallback", Bundle, false), ("referrers", Bundle, true), ("older", Tag, true)]
        {
            registry.serve_referrers(has_api);
            let image = offer(s, &cosign, name, SignedBy::Key("other"), format).await?;
            wait_refused(s, POOL, &image, "Signature", "not made with a key of image.verify").await?;
            ensure_unpublished(s, &[&image]).await?;
            cosign.sign(&registry.direct_reference(&image), SignedBy::Key("ours"), format).await?;
            wait_target(s, POOL, &image).await?;

            let forged = s.push(&format!("forged-{name}")).await?;
            copy_signatures(s, &image, &forged, format).await?;
            registry.set_tag("stable", &forged).await?;
            let pool = wait_refused(s, POOL, &forged, "Signature", "is for another digest").await?;
            assert_eq!(pool["status"]["targetDigest"], image.digest);
            ensure_unpublished(s, &[&forged]).await?;
        }

        registry.set_tag("stable", &first).await?;
        wait_refused(s, POOL, &first, "Signature", "has no cosign signature").await?;
        // A digest needs no registry, unless it has to be verified.
        registry.fail(RegistryFault::Status(StatusCode::SERVICE_UNAVAILABLE));
        s.edit_pool(json!({"image": {"ref": first.reference()}})).await?;
        wait_refused(s, POOL, &first, "Signature", "503").await?;
        ensure_unpublished(s, &[&first]).await?;
        s.edit_pool(json!({"image": {"verify": null}})).await?;
        wait_target(s, POOL, &first).await.map(drop)
    });
}

#[test]
fn a_keyless_signature_needs_the_authority_the_issuer_and_the_subject() {
    let root = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&root, r#"{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}"#).unwrap();
    let coordinator_args = vec![format!("--sigstore-trusted-root={}", root.path().display())];
    scenario(Options { coordinator_args, ..Options::with_nodes(0) }, async |s| {
        let (cosign, stranger) = (Cosign::start().await?, Cosign::start().await?);
        std::fs::copy(cosign.trusted_root(), &root)?;
        let verify = json!([{"keyless": {"issuer": ISSUER, "subjectRegExp": r"^https://git\.example/ops/os/"}}]);
        s.create_pool(&s.registry().tagged("stable"), json!({"image": {"verify": verify}})).await?;
        for format in [Bundle, Tag] {
            let other_subject = SignedBy::Identity { issuer: ISSUER, subject: "https://git.example/ops/osx/build" };
            let other_issuer =
                SignedBy::Identity { issuer: "https://other.example", subject: "https://git.example/ops/os/build" };
            for (name, cosign, by, words) in [
                ("subject", &cosign, other_subject, "is by https://git.example/ops/osx/build"),
                ("issuer", &cosign, other_issuer, "of the issuer https://other.example"),
                ("authority", &stranger, OURS, "does not hold"),
            ] {
                let image = offer(s, cosign, &format!("{name}-{format:?}"), by, format).await?;
                wait_refused(s, POOL, &image, "Signature", words).await?;
                ensure_unpublished(s, &[&image]).await?;
            }
            let image = offer(s, &cosign, &format!("ours-{format:?}"), OURS, format).await?;
            cosign
                .verify_keyless(&s.registry().direct_reference(&image), ISSUER, "https://git.example/ops/os/build")
                .await?;
            wait_target(s, POOL, &image).await?;

            let forged = s.push(&format!("forged-{format:?}")).await?;
            copy_signatures(s, &image, &forged, format).await?;
            s.registry().set_tag("stable", &forged).await?;
            wait_refused(s, POOL, &forged, "Signature", "is for another digest").await?;
        }
        Ok(())
    });
}

#[test]
fn what_a_pool_runs_stays_usable_when_it_begins_to_verify() {
    scenario(Options::with_nodes(1), async |s| {
        let (cosign, v2, v3) = (Cosign::start().await?, s.push("v2").await?, s.push("v3").await?);
        s.registry().set_tag("stable", &v2).await?;
        s.create_pool(&s.registry().tagged("stable"), json!({})).await?;
        s.wait_rolled_out(POOL, &v2).await?;
        s.edit_pool(json!({"image": {"verify": [{"publicKey": cosign.new_key("ours").await?}]}})).await?;
        wait_says(
            s,
            POOL,
            "Ready",
            "AllUpdated",
            &format!("Not verified, but in use because the pool has run it or also accepts it: {}", v2.digest),
        )
        .await?;

        s.registry().set_tag("stable", &v3).await?;
        wait_refused(s, POOL, &v3, "Signature", "has no cosign signature").await?;
        s.machines().add(NodeSpec::new("late").gated()).await?;
        s.wait_node("late", "UpToDate", "RunsTarget").await?;
        assert_eq!(s.booted("late")?, "v2");

        cosign.sign(&s.registry().direct_reference(&v3), SignedBy::Key("ours"), Bundle).await?;
        s.wait_rolled_out(POOL, &v3).await?;
        s.wait(Kind::Pool, POOL, "nothing unverified", |pool| pool["status"]["waitingFor"].is_null()).await.map(drop)
    });
}
