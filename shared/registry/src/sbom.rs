//! An image's packages, from its SBOM or from rechunk's label. An OS's SBOM lists every file, so it is never held whole.

use std::{
    fmt,
    io::{self, BufReader, Read},
};

use bootc_model::{
    image::{Digest, Packages},
    text::one_line,
};
use reqwest::Method;
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use sha2::{Digest as _, Sha256};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::{
    answer::{LookupError, successful},
    referrers::{layers, referrers},
    repository::Repository,
};

const LARGEST_SBOM: u64 = 128 << 20;
/// The parser holds one string at a time.
const LONGEST_STRING: usize = 1 << 20;
/// And a byte for each open bracket.
const DEEPEST: usize = 1024;
const LONGEST_LABEL: usize = 1 << 20;
const MOST_PACKAGES: usize = 20_000;

/// From the first SBOM that is attached to one of `subjects`.
pub async fn attached(repository: &mut Repository, subjects: &[Digest]) -> Result<Option<Packages>, LookupError> {
    let is_sbom = |kind: &str| (kind.contains("spdx") || kind.contains("cyclonedx")) && kind.contains("json");
    for subject in subjects {
        for referrer in referrers(repository, subject, is_sbom).await? {
            // oras gives a file no type of its own unless it is told to.
            let is_document =
                |kind: &str| is_sbom(kind) || kind == "application/json" || kind.ends_with("layer.v1.tar");
            if let Some(layer) = layers(repository, &referrer).await?.into_iter().find(|it| is_document(&it.media_type))
            {
                return download(repository, layer.digest, layer.size).await.map(Some);
            }
        }
    }
    Ok(None)
}

async fn download(repository: &mut Repository, digest: Digest, size: u64) -> Result<Packages, LookupError> {
    if size > LARGEST_SBOM {
        return Err(format!("it is larger than {} MiB", LARGEST_SBOM >> 20).into());
    }
    let response = successful(repository.send(Method::GET, &format!("blobs/{digest}")).await?)?;
    let chunks = futures::stream::try_unfold(response, async |mut response| {
        let chunk = response.chunk().await.map_err(|error| io::Error::other(error.without_url()))?;
        Ok::<_, io::Error>(chunk.map(|chunk| (chunk, response)))
    });
    let reader = SyncIoBridge::new(StreamReader::new(Box::pin(chunks))).take(size);
    let parsed = tokio::task::spawn_blocking(move || parse(reader, &digest)).await;
    parsed.map_err(|error| error.to_string())?
}

fn parse(reader: impl Read, digest: &Digest) -> Result<Packages, LookupError> {
    #[derive(Deserialize)]
    struct Document {
        /// SPDX's word, and CycloneDX's.
        #[serde(alias = "components", deserialize_with = "listed")]
        packages: Packages,
    }
    let mut guarded = Guarded { reader, hash: Sha256::new(), run: 0, escaped: false, quoted: false, depth: 0 };
    let document: Document = serde_json::from_reader(BufReader::new(&mut guarded)).map_err(|error| {
        match (error.io_error_kind(), one_line(&error.to_string(), 200)) {
            (Some(kind), why) => LookupError { transient: kind != io::ErrorKind::InvalidData, ..why.into() },
            (None, why) => format!("it is not SPDX or CycloneDX in JSON: {why}").into(),
        }
    })?;
    if format!("sha256:{:x}", guarded.hash.finalize()) != digest.to_string() {
        return Err("it does not match its digest".to_owned().into());
    }
    Ok(document.packages)
}

/// Hashes what passes, and fails where the parser would have to hold too much.
struct Guarded<R> {
    reader: R,
    hash: Sha256,
    run: usize,
    escaped: bool,
    quoted: bool,
    depth: usize,
}

impl<R: Read> Read for Guarded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.hash.update(&buffer[..count]);
        let refuse = |why| Err(io::Error::new(io::ErrorKind::InvalidData, why));
        for byte in &buffer[..count] {
            self.run += 1;
            match byte {
                b'"' if !self.escaped => (self.run, self.quoted) = (0, !self.quoted),
                b'[' | b'{' if !self.quoted => self.depth += 1,
                b']' | b'}' if !self.quoted => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            self.escaped = *byte == b'\\' && !self.escaped;
        }
        match self {
            Self { run, .. } if *run > LONGEST_STRING => refuse("a value is longer than 1 MiB"),
            Self { depth, .. } if *depth > DEEPEST => refuse("it is nested too deeply"),
            _ => Ok(count),
        }
    }
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    #[serde(alias = "versionInfo")]
    version: Option<String>,
    #[serde(rename = "type", alias = "primaryPackagePurpose")]
    kind: Option<String>,
}

fn listed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Packages, D::Error> {
    struct List;
    impl<'de> Visitor<'de> for List {
        type Value = Packages;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of packages")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Packages, A::Error> {
            let mut packages = Packages::new();
            while let Some(Entry { name, version, kind }) = entries.next_element()? {
                // Files are listed too, and so is the image itself.
                if !matches!(kind.as_deref(), Some("file" | "FILE" | "container" | "CONTAINER")) {
                    note(&mut packages, &name, &version.unwrap_or_default()).map_err(A::Error::custom)?;
                }
            }
            Ok(packages)
        }
    }
    deserializer.deserialize_seq(List)
}

pub fn in_label(info: &str) -> Option<Packages> {
    #[derive(Deserialize)]
    struct Info {
        packages: Packages,
    }
    let info: Info = serde_json::from_str(Some(info).filter(|info| info.len() <= LONGEST_LABEL)?).ok()?;
    let mut packages = Packages::new();
    info.packages.iter().try_for_each(|(name, version)| note(&mut packages, name, version)).ok()?;
    Some(packages)
}

fn note(packages: &mut Packages, name: &str, version: &str) -> Result<(), String> {
    // In bytes, so that the number of packages bounds the memory.
    let cut = |text: &str, bytes: usize| one_line(&text[..text.floor_char_boundary(bytes)], bytes);
    let (known, version) = (packages.entry(cut(name, 128)).or_default(), cut(version, 64));
    let mut versions = Vec::from_iter(known.split(", ").chain([&*version]).filter(|it| !it.is_empty()));
    versions.sort_unstable();
    versions.dedup();
    *known = cut(&versions.join(", "), 128);
    if packages.len() > MOST_PACKAGES { Err(format!("it has more than {MOST_PACKAGES} packages")) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::documents::digest_of;

    fn read(document: &Value) -> Result<Packages, String> {
        let text = document.to_string();
        parse(text.as_bytes(), &digest_of(text.as_bytes(), None)?).map_err(|error| error.message)
    }

    #[test]
    fn a_name_has_all_its_versions_in_any_order_of_entries() {
        let package = |version| json!({"name": "lib\u{202e}", "version": version, "type": "library"});
        let file = json!({"name": "/usr/lib/lib.so", "type": "file"});
        for components in [json!([package("2"), file, package("1")]), json!([package("1"), package("2"), package("1")])]
        {
            assert_eq!(read(&json!({"components": components})), Ok([("lib".into(), "1, 2".into())].into()));
        }
    }

    #[test]
    fn what_is_past_a_limit_or_not_an_sbom_is_refused() {
        let many = Vec::from_iter((0..=MOST_PACKAGES).map(|number| json!({"name": number.to_string()})));
        for (document, problem) in [
            (json!({"packages": many}), "more than 20000 packages"),
            (json!({"packages": [{"name": "\"".repeat(LONGEST_STRING)}]}), "longer than 1 MiB"),
            (json!({"artifacts": []}), "not SPDX or CycloneDX"),
        ] {
            assert!(read(&document).is_err_and(|error| error.contains(problem)), "{problem}");
        }
        let other = digest_of(b"", None).unwrap();
        let problem = |text: &str| parse(text.as_bytes(), &other).map_err(|error| (error.message, error.transient));
        assert_eq!(problem(r#"{"packages": [], "a": "[[\"["}"#), Err(("it does not match its digest".into(), false)));
        let deep = problem(&format!(r#"{{"files": {}"#, r#"["","#.repeat(100_000)));
        assert!(deep.is_err_and(|(why, transient)| why.contains("nested too deeply") && !transient));
    }
}
