//! Reading pools from files. Whether they are valid is for the API server to say.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use bootc_k8s::{ApiError, call};
use bootc_model::{object::View, pool::Pool};
use kube::{Client, api::PostParams, core::Request};
use serde_json::Value;

const KIND: &str = "BootcNodePool";

/// A pool as someone wrote it.
#[derive(Debug, PartialEq)]
pub struct PoolFile {
    pub pool: Pool,
    document: Value,
}

/// Each path is a file, a directory, or `-` for standard input. Of two pools with one name, the later stands.
pub fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<PoolFile>> {
    let mut drafts = Vec::<PoolFile>::new();
    for path in paths {
        let found = read_path(path).with_context(|| format!("cannot use {}", path.display()))?;
        for draft in found {
            drafts.retain(|earlier| earlier.pool.id.name != draft.pool.id.name);
            drafts.push(draft);
        }
    }
    ensure!(paths.is_empty() || !drafts.is_empty(), "no object in what -f names has the kind {KIND}");
    Ok(drafts)
}

fn read_path(path: &Path) -> anyhow::Result<Vec<PoolFile>> {
    if path == Path::new("-") {
        return parse(std::io::stdin());
    } else if !path.is_dir() {
        return parse(File::open(path)?);
    }
    let mut files = std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.is_file() && file.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
    });
    files.sort();
    let mut drafts = Vec::new();
    for file in files {
        drafts.extend(read_path(&file).with_context(|| file.display().to_string())?);
    }
    Ok(drafts)
}

pub fn parse(mut file: impl Read) -> anyhow::Result<Vec<PoolFile>> {
    let documents: Vec<Value> = serde_saphyr::read(&mut file).collect::<Result<_, _>>()?;
    documents.into_iter().flat_map(items).filter(|document| document["kind"] == KIND).map(PoolFile::of).collect()
}

fn items(mut document: Value) -> Vec<Value> {
    match document.get_mut("items").and_then(Value::as_array_mut) {
        Some(list) => list.drain(..).flat_map(items).collect(),
        None => vec![document],
    }
}

impl PoolFile {
    fn of(mut document: Value) -> anyhow::Result<Self> {
        let version = format!("{}/{}", Pool::GROUP, Pool::VERSION);
        ensure!(
            document["apiVersion"] == *version,
            "a {KIND} has the apiVersion {version}, not {}",
            document["apiVersion"]
        );
        ensure!(document["metadata"]["name"].is_string(), "a pool has no metadata.name");
        // `get -o yaml` has these, and an object that is being created must not.
        for key in ["resourceVersion", "uid", "managedFields"] {
            document["metadata"].as_object_mut().map(|metadata| metadata.remove(key));
        }
        Ok(Self { pool: serde_json::from_value(without_nulls(document.clone()))?, document })
    }

    /// A dry run of its creation. The API server finds that a name is taken only after it has validated all else.
    pub async fn validate(&self, client: &Client) -> Result<(), ApiError> {
        let url = format!("/apis/{}/{}/{}", Pool::GROUP, Pool::VERSION, Pool::PLURAL);
        let dry_run = async {
            let (params, body) = (PostParams { dry_run: true, ..PostParams::default() }, self.document.to_string());
            let mut request = Request::new(url).create(&params, body.into()).map_err(kube::Error::BuildRequest)?;
            // kube's parameters have no field for this one.
            if let Ok(strict) = format!("{}&fieldValidation=Strict", request.uri()).parse() {
                *request.uri_mut() = strict;
            }
            client.request::<Value>(request).await
        };
        match call("apply it".to_owned(), dry_run).await {
            Err(error) if error.code != Some(409) => Err(error),
            _ => Ok(()),
        }
    }
}

/// To Kubernetes, a null is a field that was left out.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key, without_nulls(it))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}
