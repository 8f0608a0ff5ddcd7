//! Reading a pool from a file, as strictly as `kubectl apply` would.

use std::{io::Read, path::Path};

use anyhow::{Context, bail, ensure};
use bootc_coordinator::Pool;
use bootc_shared::pool::PoolSpec;
use serde::Deserialize;
use serde_json::Value;

/// `-` is standard input.
pub fn read_pool(path: &Path) -> anyhow::Result<Pool> {
    let mut bytes = Vec::new();
    let read = if path == Path::new("-") {
        std::io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.map_err(anyhow::Error::from)
        .and_then(|_| parse_pool(&bytes))
        .with_context(|| format!("cannot use {}", path.display()))
}

pub fn parse_pool(bytes: &[u8]) -> anyhow::Result<Pool> {
    // PowerShell writes UTF-16, and other Windows editors a byte order mark.
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec())?,
    };
    let documents: Vec<Value> = serde_saphyr::from_multiple(text.trim_start_matches('\u{feff}'))?;
    let mut pools: Vec<_> = documents.into_iter().filter(|document| document["kind"] == "BootcNodePool").collect();
    ensure!(pools.len() == 1, "it must hold one BootcNodePool, and has {}", pools.len());
    let pool = pools.remove(0);
    ensure!(pool["metadata"]["name"].is_string(), "the pool has no metadata.name");
    if let Ok(spec) = PoolSpec::deserialize(&pool["spec"])
        && let Some(field) = unknown_field("spec", &pool["spec"], &serde_json::json!(spec))
    {
        bail!("{field} is not a field of a pool");
    }
    Ok(serde_json::from_value(pool)?)
}

/// A key that parsing dropped. Empty values are dropped too, and are no mistake.
fn unknown_field(path: &str, written: &Value, parsed: &Value) -> Option<String> {
    match written {
        Value::Object(fields) => {
            fields.iter().find_map(|(key, value)| unknown_field(&format!("{path}.{key}"), value, &parsed[key]))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| unknown_field(&format!("{path}[{index}]"), item, &parsed[index])),
        _ => (parsed.is_null() && !written.is_null()).then(|| path.to_owned()),
    }
}
