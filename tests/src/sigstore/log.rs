//! A stand-in for Rekor's first API. Each entry is the only leaf of a tree of its own.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::names::sha256;

pub struct Log(KeyPair);

impl Log {
    pub fn new() -> Result<Self> {
        Ok(Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?))
    }

    pub fn key(&self) -> String {
        self.0.public_key_pem()
    }

    /// Returns the entry's name, and the answer.
    pub fn append(&self, proposal: &str) -> Result<(String, String)> {
        let body = canonical(stored(serde_json::from_str(proposal)?)?);
        let (id, leaf) =
            (Sha256::digest(self.0.subject_public_key_info()), Sha256::digest([&[0], body.as_bytes()].concat()));
        let mut entry = json!({
            "body": BASE64_STANDARD.encode(body), "integratedTime": Timestamp::now().as_second(),
            "logID": format!("{id:x}"), "logIndex": 0,
        });
        let note = format!("testbed - 1\n1\n{}\n", BASE64_STANDARD.encode(leaf));
        let witness = BASE64_STANDARD.encode([&id[..4], &self.0.sign(note.as_bytes())?].concat());
        entry["verification"] = json!({
            "signedEntryTimestamp": BASE64_STANDARD.encode(self.0.sign(canonical(entry.clone()).as_bytes())?),
            "inclusionProof": {
                "checkpoint": format!("{note}\n— testbed {witness}\n"),
                "hashes": [], "logIndex": 0, "rootHash": format!("{leaf:x}"), "treeSize": 1,
            },
        });
        Ok((format!("{leaf:x}"), json!({format!("{leaf:x}"): entry}).to_string()))
    }
}

/// Of an envelope, the log keeps only hashes and signatures.
fn stored(mut entry: Value) -> Result<Value> {
    let proposed = entry["spec"]["proposedContent"].clone();
    let Some(text) = proposed["envelope"].as_str() else { return Ok(entry) };
    let envelope: Value = serde_json::from_str(text)?;
    let payload = BASE64_STANDARD.decode(envelope["payload"].as_str().context("no payload")?)?;
    entry["spec"] = json!({
        "envelopeHash": {"algorithm": "sha256", "value": sha256(text)},
        "payloadHash": {"algorithm": "sha256", "value": sha256(payload)},
        "signatures": [{"signature": envelope["signatures"][0]["sig"], "verifier": proposed["verifiers"][0]}],
    });
    Ok(entry)
}

fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}
