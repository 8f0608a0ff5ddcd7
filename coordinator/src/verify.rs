//! Whether a cosign signature is for a digest, and by someone whom the pool trusts.

use std::path::{Path, PathBuf};

use bootc_model::{
    image::Digest,
    pool::Signer,
    text::{one_line, with_causes},
};
use bootc_registry::{SIGNING_PREDICATE, Signature};
use serde_json::{Value, json};
use sigstore_verify::{
    VerificationPolicy, Verifier,
    crypto::{SigningScheme, VerificationKey, sha256},
    trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot},
    types::{Artifact, Bundle, DerCertificate, DerPublicKey, Sha256Hash, SignatureBytes, SignatureContent},
};

const TAGGED_TYPE: &str = "cosign container image signature";

/// For the flag, so that a wrong file stops the start.
pub fn trusted_root(path: &str) -> Result<PathBuf, String> {
    verifier(Some(Path::new(path))).map(|_| path.into())
}

/// The file is read each time, so a new one needs no restart.
fn verifier(root: Option<&Path>) -> Result<Verifier, String> {
    let unusable = |error: &dyn std::error::Error| format!("the trusted root is unusable: {}", with_causes(error));
    let text = root.map_or(Ok(SIGSTORE_PRODUCTION_TRUSTED_ROOT.into()), std::fs::read_to_string);
    let text = text.map_err(|error| unusable(&error))?;
    let root = TrustedRoot::from_json(text.trim_start_matches('\u{feff}')).map_err(|error| unusable(&error))?;
    Verifier::new(&root).map_err(|error| unusable(&error))
}

/// The error follows "its signature", and is `None` for what is no signature at all.
pub fn check(
    signature: &Signature,
    digest: &Digest,
    signers: &[Signer],
    root: Option<&Path>,
) -> Result<(), Option<String>> {
    let signed = match signature {
        Signature::Bundle(json) => in_bundle(json),
        Signature::Tagged { payload, signature, certificate, log_entry } => {
            tagged(payload, signature, certificate.as_deref().zip(log_entry.as_deref()))
        }
    };
    let signed = signed.ok_or(None)?;
    if !signed.digests.contains(&digest.to_string()) {
        return Err(Some("is for another digest".into()));
    }
    let by_key = |signer: &Signer| {
        let Signer::Key(der) = signer else { return false };
        let der = DerPublicKey::new(der.clone());
        // For the older format, cosign hashes with SHA-256 whatever the curve.
        let keys = [
            VerificationKey::from_spki(&der),
            VerificationKey::from_spki_with_scheme(&der, SigningScheme::EcdsaP384Sha256),
        ];
        keys.into_iter().flatten().any(|key| key.verify(&signed.message, &signed.signature).is_ok())
    };
    if signers.iter().any(by_key) {
        return Ok(());
    }
    let asks_keyless = signers.iter().any(|signer| matches!(signer, Signer::Keyless(_)));
    match signed.bundle.as_ref().filter(|bundle| bundle.signing_certificate().is_some()) {
        Some(bundle) if asks_keyless => keyless(&signed, bundle, digest, signers, root).map_err(Some),
        Some(_) => Err(Some("is keyless, and image.verify has only keys".into())),
        None => Err(Some("was not made with a key of image.verify".into())),
    }
}

/// What both formats come to.
struct Signed {
    message: Vec<u8>,
    signature: SignatureBytes,
    /// The images that the message names.
    digests: Vec<String>,
    bundle: Option<Bundle>,
}

fn in_bundle(json: &[u8]) -> Option<Signed> {
    let bundle = Bundle::from_json(str::from_utf8(json).ok()?).ok()?;
    let SignatureContent::DsseEnvelope(envelope) = &bundle.content else { return None };
    let statement: Value = serde_json::from_slice(envelope.payload.as_bytes()).ok()?;
    if envelope.payload_type != "application/vnd.in-toto+json" || statement["predicateType"] != SIGNING_PREDICATE {
        return None;
    }
    let hashes = statement["subject"].as_array()?.iter().filter_map(|subject| subject["digest"].as_object()).flatten();
    let digests = hashes.filter_map(|(algorithm, hex)| Some(format!("{algorithm}:{}", hex.as_str()?))).collect();
    Some(Signed { message: envelope.pae(), signature: envelope.signature.sig.clone(), digests, bundle: Some(bundle) })
}

fn tagged(payload: &[u8], signature: &str, keyless: Option<(&str, &str)>) -> Option<Signed> {
    let claim = serde_json::from_slice::<Value>(payload).ok().filter(|it| it["critical"]["type"] == TAGGED_TYPE)?;
    Some(Signed {
        message: payload.to_vec(),
        signature: SignatureBytes::from_base64(signature).ok()?,
        digests: vec![claim["critical"]["image"]["docker-manifest-digest"].as_str()?.to_owned()],
        bundle: keyless.and_then(|(certificate, log_entry)| as_bundle(payload, signature, certificate, log_entry)),
    })
}

/// The first bundle format holds the same things as the annotations: a certificate, and the log's promise.
fn as_bundle(payload: &[u8], signature: &str, certificate: &str, log_entry: &str) -> Option<Bundle> {
    let entry: Value = serde_json::from_str(log_entry).ok()?;
    let logged = &entry["Payload"];
    let bundle = json!({
        "mediaType": "application/vnd.dev.sigstore.bundle+json;version=0.1",
        "verificationMaterial": {
            "x509CertificateChain": {"certificates": [{"rawBytes": DerCertificate::from_pem(certificate).ok()?}]},
            "tlogEntries": [{
                "logIndex": logged["logIndex"].to_string(),
                "logId": {"keyId": Sha256Hash::from_hex(logged["logID"].as_str()?).ok()?.to_base64()},
                "kindVersion": {"kind": "hashedrekord", "version": "0.0.1"},
                "integratedTime": logged["integratedTime"].to_string(),
                "inclusionPromise": {"signedEntryTimestamp": entry["SignedEntryTimestamp"]},
                "canonicalizedBody": logged["body"],
            }],
        },
        "messageSignature": {
            "messageDigest": {"algorithm": "SHA2_256", "digest": sha256(payload).to_base64()},
            "signature": signature,
        },
    });
    Bundle::from_json(&bundle.to_string()).ok()
}

/// The certificate's chain and its timestamp, the log's entry and the signature, and only then whose it is.
fn keyless(
    signed: &Signed,
    bundle: &Bundle,
    digest: &Digest,
    signers: &[Signer],
    root: Option<&Path>,
) -> Result<(), String> {
    let invalid = |error: &dyn std::error::Error| format!("does not hold: {}", one_line(&with_causes(error), 300));
    let artifact: Artifact = match bundle.content {
        SignatureContent::DsseEnvelope(_) => {
            Sha256Hash::from_hex(digest.to_string().trim_start_matches("sha256:")).map_err(|it| invalid(&it))?.into()
        }
        _ => signed.message.as_slice().into(),
    };
    let verifier = verifier(root).map_err(|why| format!("cannot be checked, since {why}"))?;
    let found = verifier.verify(artifact, bundle, &VerificationPolicy::any_identity()).map_err(|it| invalid(&it))?;
    let (subject, issuer) = (found.identity().map_or("", |it| it.as_str()), found.issuer().unwrap_or_default());
    let is_theirs =
        |signer: &Signer| matches!(signer, Signer::Keyless(it) if it.issuer == issuer && it.has_subject(subject));
    if signers.iter().any(is_theirs) {
        return Ok(());
    }
    Err(format!(
        "is by {} of the issuer {}, whom image.verify does not name",
        one_line(subject, 200),
        one_line(issuer, 200)
    ))
}
