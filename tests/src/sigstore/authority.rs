//! A stand-in for Fulcio and its certificate log: a ten-minute certificate for whomever a token names.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderMap;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DistinguishedName, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SignatureAlgorithm, SigningKey,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const ISSUER_OID: &[u64] = &[1, 3, 6, 1, 4, 1, 57264, 1, 8];
const OLDER_ISSUER_OID: &[u64] = &[1, 3, 6, 1, 4, 1, 57264, 1, 1];
const TIMESTAMPS_OID: &[u64] = &[1, 3, 6, 1, 4, 1, 11129, 2, 4, 2];

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    log_key: KeyPair,
}

/// A point on P-256, which is what cosign makes.
struct Applicant(Vec<u8>);

impl PublicKeyData for Applicant {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        (params.is_ca, params.key_usages) =
            (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
        let log_key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Self { issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, log_key })
    }

    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    pub fn log_key(&self) -> String {
        self.log_key.public_key_pem()
    }

    pub fn answer_v1(&self, headers: &HeaderMap, body: &str) -> Result<String> {
        let request: Value = serde_json::from_str(body)?;
        let key = BASE64_STANDARD.decode(request["publicKey"]["content"].as_str().context("no key")?)?;
        Ok(self.issue(headers, &String::from_utf8(key)?)? + &self.certificate())
    }

    pub fn answer_v2(&self, headers: &HeaderMap, body: &str) -> Result<String> {
        let request: Value = serde_json::from_str(body)?;
        let key = request["publicKeyRequest"]["publicKey"]["content"].as_str().context("no key")?;
        let chain = [self.issue(headers, key)?, self.certificate()];
        Ok(json!({"signedCertificateEmbeddedSct": {"chain": {"certificates": chain}}}).to_string())
    }

    fn issue(&self, headers: &HeaderMap, key_pem: &str) -> Result<String> {
        let token = headers.get("authorization").context("no token")?.to_str()?;
        let claims: Value =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).context("no claims")?)?)?;
        let (issuer, subject) = claims["iss"].as_str().zip(claims["sub"].as_str()).context("no identity")?;
        let key = BASE64_STANDARD.decode(String::from_iter(key_pem.lines().filter(|line| !line.starts_with('-'))))?;
        let applicant = Applicant(key.last_chunk::<65>().context("a short key")?.to_vec());

        let (now, mut params) = (Timestamp::now(), CertificateParams::default());
        params.not_before = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_second().try_into()?);
        params.not_after = params.not_before + Duration::from_secs(600);
        params.distinguished_name = DistinguishedName::new();
        params.subject_alt_names = vec![SanType::URI(subject.try_into()?)];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
        params.use_authority_key_identifier_extension = true;
        params.custom_extensions.push(CustomExtension::from_oid_content(ISSUER_OID, der(0x0c, issuer.as_bytes())));
        params.custom_extensions.push(CustomExtension::from_oid_content(OLDER_ISSUER_OID, issuer.into()));
        let timestamps = self.timestamps(params.signed_by(&applicant, &self.issuer)?.der(), now)?;
        params.custom_extensions.push(CustomExtension::from_oid_content(TIMESTAMPS_OID, der(0x04, &timestamps)));
        Ok(params.signed_by(&applicant, &self.issuer)?.pem())
    }

    /// RFC 6962's list of one signed certificate timestamp, for a certificate that does not have it yet.
    fn timestamps(&self, certificate: &[u8], now: Timestamp) -> Result<Vec<u8>> {
        // Both the certificate and its signed part begin with a tag and three bytes of length.
        let to_be_signed = &certificate[4..8 + usize::from(u16::from_be_bytes([certificate[6], certificate[7]]))];
        let time = now.as_millisecond().to_be_bytes();
        let issuer = Sha256::digest(self.issuer.key().subject_public_key_info());
        let signature =
            self.log_key.sign(&[&[0, 0], &time[..], &[0, 1], &issuer, &sized(3, to_be_signed), &[0, 0]].concat())?;
        let log = Sha256::digest(self.log_key.subject_public_key_info());
        Ok(sized(2, &sized(2, &[&[0], &log[..], &time, &[0, 0, 4, 3], &sized(2, &signature)].concat())))
    }
}

/// After its length in so many bytes.
fn sized(bytes: usize, content: &[u8]) -> Vec<u8> {
    [&(content.len() as u64).to_be_bytes()[8 - bytes..], content].concat()
}

/// For up to 255 bytes.
fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let head = if content.len() < 128 { vec![tag] } else { vec![tag, 0x81] };
    [head, sized(1, content)].concat()
}
