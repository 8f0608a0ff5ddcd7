//! Whose signature a pool asks for.

use base64::{Engine, prelude::BASE64_STANDARD};
use regex_lite::{Regex, RegexBuilder};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::spec::{KeylessSpec, VerifySpec};
use crate::text::one_line;

#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
pub enum Signer {
    /// A SubjectPublicKeyInfo, in DER.
    Key(Vec<u8>),
    Keyless(Identity),
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
pub struct Identity {
    pub issuer: String,
    subject: String,
}

impl Identity {
    /// From its start, so that `^a|b` has no branch that anyone's name could match.
    pub fn has_subject(&self, subject: &str) -> bool {
        pattern(&self.subject).is_ok_and(|it| it.find(subject).is_some_and(|found| found.start() == 0))
    }
}

/// Tells whether a verdict was reached for these very signers.
pub fn fingerprint(signers: &[Signer]) -> String {
    format!("{:x}", Sha256::digest(serde_json::json!(signers).to_string()))
}

pub fn signers(specs: Option<Vec<VerifySpec>>) -> Result<Vec<Signer>, String> {
    if specs.as_ref().is_some_and(Vec::is_empty) {
        return Err("image.verify: the list is empty, so no image could pass; name a signer, or remove it".into());
    }
    let signer = |(index, spec): (usize, VerifySpec)| {
        match (spec.public_key, spec.keyless) {
            (Some(pem), None) => key(&pem),
            (None, Some(keyless)) => identity(keyless),
            _ => Err(": give either publicKey or keyless".into()),
        }
        .map_err(|problem| format!("image.verify[{index}]{problem}"))
    };
    specs.into_iter().flatten().enumerate().map(signer).collect()
}

/// YAML folds and indents a key's lines, so only its base64 counts. The text is never quoted: it may be a private key.
fn key(pem: &str) -> Result<Signer, String> {
    let Some((body, rest)) =
        pem.split_once("-----BEGIN PUBLIC KEY-----").and_then(|(_, rest)| rest.split_once("-----END PUBLIC KEY-----"))
    else {
        let what = if pem.contains("PRIVATE KEY") { "is a private key" } else { "is not a public key in PEM" };
        return Err(format!(".publicKey {what}; paste all of cosign.pub"));
    };
    if rest.contains("-----BEGIN") {
        return Err(".publicKey has several keys; give each an entry of its own".into());
    }
    let der = BASE64_STANDARD.decode(String::from_iter(body.replace("\\n", "").split_whitespace())).unwrap_or_default();
    // A DER sequence gives its own length, which shows a line that was lost.
    let length = match der[..] {
        [0x30, 0x82, high, low, ..] => Some(4 + usize::from(u16::from_be_bytes([high, low]))),
        [0x30, 0x81, length, ..] => Some(3 + usize::from(length)),
        [0x30, length, ..] => Some(2 + usize::from(length)),
        _ => None,
    };
    if length != Some(der.len()) {
        return Err(".publicKey is damaged or cut short; paste all of cosign.pub".into());
    }
    Ok(Signer::Key(der))
}

fn identity(KeylessSpec { issuer, subject_reg_exp }: KeylessSpec) -> Result<Signer, String> {
    let (issuer, subject) = (issuer.trim().to_owned(), subject_reg_exp.trim().to_owned());
    if issuer.is_empty() {
        return Err(".keyless.issuer is empty; write it like https://issuer.example".into());
    }
    if !subject.starts_with('^') {
        return Err(".keyless.subjectRegExp must start with ^, or anyone could put it in their own name".into());
    }
    pattern(&subject).map_err(|error| format!(".keyless.subjectRegExp: {}", one_line(&error.to_string(), 200)))?;
    Ok(Signer::Keyless(Identity { issuer, subject }))
}

fn pattern(text: &str) -> Result<Regex, regex_lite::Error> {
    RegexBuilder::new(text).size_limit(256 << 10).build()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(entry: Value) -> Result<Signer, String> {
        Ok(signers(serde_json::from_value(json!([entry])).unwrap())?.remove(0))
    }

    #[test]
    fn a_key_is_read_as_people_paste_it() {
        let der = [&[0x30, 89][..], &[7; 89]].concat();
        let text = BASE64_STANDARD.encode(&der);
        let pem = format!("-----BEGIN PUBLIC KEY-----\n{}\n{}\n-----END PUBLIC KEY-----\n", &text[..64], &text[64..]);
        for newline in ["\n", "\r\n", " ", "\n    ", "\\n", ""] {
            let typed = format!("\u{feff}{}", pem.replace('\n', newline));
            assert_eq!(parse(json!({"publicKey": typed})), Ok(Signer::Key(der.clone())), "{newline:?}");
        }
        for (typed, problem) in [
            (pem.replace(&text[64..], ""), "cut short"),
            (pem.repeat(2), "several keys"),
            (pem.replace("PUBLIC", "ENCRYPTED SIGSTORE PRIVATE"), "is a private key"),
            ("cosign.pub".to_owned(), "not a public key"),
        ] {
            let error = parse(json!({"publicKey": typed})).unwrap_err();
            assert!(error.contains(problem) && !error.contains(&text[..8]), "{error}");
        }
    }

    #[test]
    fn a_subject_matches_from_its_start_in_every_branch() {
        let keyless = |pattern| parse(json!({"keyless": {"issuer": "https://i.example", "subjectRegExp": pattern}}));
        let Ok(Signer::Keyless(identity)) = keyless("^ops/|dev/") else { panic!() };
        assert_eq!(["ops/os", "dev/os", "evil/dev/os"].map(|it| identity.has_subject(it)), [true, true, false]);
        for (refused, problem) in [
            (keyless("ops/"), "must start with ^"),
            (keyless("^("), "subjectRegExp: "),
            (parse(json!({})), "either"),
            (signers(Some(Vec::new())).map(|mut it| it.remove(0)), "empty"),
        ] {
            assert!(refused.unwrap_err().contains(problem), "{problem}");
        }
    }
}
