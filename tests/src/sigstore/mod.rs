//! Real cosign, with stand-ins for Sigstore's certificate authority and its logs.

mod authority;
mod log;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::routing::post;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::StatusCode;
use http::header::{CONTENT_TYPE, ETAG};
use serde_json::json;
use tempfile::TempDir;
use tokio::runtime::Handle;

use self::authority::Authority;
use self::log::Log;
use crate::net;
use crate::tools::{Tools, run_confined};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignatureFormat {
    /// cosign 3's default: a bundle, attached as a referrer.
    Bundle,
    /// The older one, under a tag that ends in `.sig`.
    Tag,
}

#[derive(Clone, Copy, Debug)]
pub enum SignedBy<'a> {
    /// The name that [`Cosign::new_key`] was given.
    Key(&'a str),
    Identity {
        issuer: &'a str,
        subject: &'a str,
    },
}

pub struct Cosign {
    program: PathBuf,
    dir: TempDir,
    /// Of the authority and the log.
    url: String,
}

impl Cosign {
    /// Each has an authority and a log of its own, which last as long as the runtime.
    pub async fn start() -> Result<Self> {
        let (dir, authority, log) = (TempDir::with_prefix("bootc-cosign-")?, Authority::new()?, Log::new()?);
        fs::write(dir.path().join("authority.pem"), authority.certificate())?;
        fs::write(dir.path().join("certificates.pub"), authority.log_key())?;
        fs::write(dir.path().join("log.pub"), log.key())?;
        let (v1, log) = (Arc::new(authority), Arc::new(log));
        let v2 = v1.clone();
        let router = Router::new()
            .route(
                "/api/v1/signingCert",
                post(async move |headers, body: String| reply(StatusCode::CREATED, v1.answer_v1(&headers, &body))),
            )
            .route(
                "/api/v2/signingCert",
                post(async move |headers, body: String| reply(StatusCode::OK, v2.answer_v2(&headers, &body))),
            )
            .route(
                "/api/v1/log/entries",
                post(async move |body: String| {
                    let entry = log.append(&body);
                    let id = entry.as_ref().map(|(id, _)| id.clone()).unwrap_or_default();
                    ([(ETAG, id)], reply(StatusCode::CREATED, entry.map(|(_, entry)| entry)))
                }),
            );
        let url = format!("http://{}", net::serve(&Handle::current(), router)?);
        let cosign = Self { program: Tools::cosign().await?, dir, url };

        let (url, since) = (&cosign.url, "start-time=2020-01-01T00:00:00Z");
        cosign
            .run(&format!(
                "trusted-root create --out root.json --fulcio url={url},certificate-chain=authority.pem,{since} \
                 --ctfe url={url},public-key=certificates.pub,{since} --rekor url={url},public-key=log.pub,{since}"
            ))
            .await?;
        let service = format!("url={url},api-version=1,{since},operator=testbed");
        cosign.run("signing-config create --out keyed.json").await?;
        let keyless = format!("--fulcio {service} --oidc-provider {service} --rekor {service} --rekor-config ANY");
        cosign.run(&format!("signing-config create --out keyless.json {keyless}")).await?;
        Ok(cosign)
    }

    pub fn trusted_root(&self) -> PathBuf {
        self.dir.path().join("root.json")
    }

    /// Returns the public key.
    pub async fn new_key(&self, name: &str) -> Result<String> {
        self.run(&format!("generate-key-pair --output-key-prefix {name}")).await?;
        Ok(fs::read_to_string(self.dir.path().join(format!("{name}.pub")))?)
    }

    pub async fn sign(&self, reference: &str, by: SignedBy<'_>, format: SignatureFormat) -> Result<()> {
        let (url, older) = (&self.url, "--new-bundle-format=false --use-signing-config=false");
        if let SignedBy::Identity { issuer, subject } = by {
            fs::write(self.dir.path().join("token"), token(issuer, subject))?;
        }
        let how = match (by, format) {
            (SignedBy::Key(name), SignatureFormat::Bundle) => format!("--key {name}.key --signing-config keyed.json"),
            (SignedBy::Key(name), SignatureFormat::Tag) => format!("--key {name}.key {older} --tlog-upload=false"),
            (SignedBy::Identity { .. }, SignatureFormat::Bundle) => {
                "--identity-token token --signing-config keyless.json".to_owned()
            }
            (SignedBy::Identity { .. }, SignatureFormat::Tag) => {
                let services = format!("--fulcio-url {url} --rekor-url {url} --insecure-skip-verify");
                format!("--identity-token token {older} {services}")
            }
        };
        self.run(&format!("sign --yes --trusted-root root.json {how} {reference}")).await.map(drop)
    }

    /// Attaches a signed statement that is no signature.
    pub async fn attest(&self, reference: &str, key: &str) -> Result<()> {
        fs::write(self.dir.path().join("scan.json"), r#"{"passed": false}"#)?;
        let statement = "--type https://scanner.example/v1 --predicate scan.json";
        let how = format!("--key {key}.key --signing-config keyed.json --trusted-root root.json");
        self.run(&format!("attest --yes {statement} {how} {reference}")).await.map(drop)
    }

    /// cosign's own verdict, with every check on, which holds the stand-ins to what the real services answer.
    pub async fn verify_keyless(&self, reference: &str, issuer: &str, subject: &str) -> Result<()> {
        let identity = format!("--certificate-oidc-issuer {issuer} --certificate-identity {subject}");
        self.run(&format!("verify --trusted-root root.json {identity} {reference}")).await.map(drop)
    }

    async fn run(&self, args: &str) -> Result<String> {
        run_confined(&self.program, self.dir.path(), &Vec::from_iter(args.split_whitespace())).await
    }
}

/// The authority believes it, so it needs no real signature.
fn token(issuer: &str, subject: &str) -> String {
    let parts = [json!({"alg": "ES256"}), json!({"iss": issuer, "sub": subject, "aud": "sigstore"}), json!(0)];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
}

fn reply(success: StatusCode, answer: Result<String>) -> impl axum::response::IntoResponse {
    let (status, body) =
        answer.map_or_else(|error| (StatusCode::BAD_REQUEST, format!("{error:#}")), |body| (success, body));
    (status, [(CONTENT_TYPE, "application/json")], body)
}
