//! The smallest registry that a host can pull from.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// `user:secret`, encoded.
pub const CREDENTIALS: &str = "dXNlcjpzZWNyZXQ=";

#[derive(Clone, Copy, Default)]
pub enum Mode {
    #[default]
    Open,
    Basic,
    Bearer,
    Failing(u16),
}

#[derive(Default)]
struct Content {
    mode: Mode,
    documents: HashMap<String, String>,
}

#[derive(Clone)]
pub struct Registry {
    pub address: SocketAddr,
    content: Arc<Mutex<Content>>,
}

impl Registry {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self { address: listener.local_addr().unwrap(), content: Arc::default() };
        let server = registry.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // Tests kill clients in the middle of a request.
                let _ = server.serve(&stream);
            }
        });
        registry
    }

    pub fn set_mode(&self, mode: Mode) {
        self.content().mode = mode;
    }

    /// Pushes an image under the tag `name`, and returns `repository@digest`.
    pub fn image(&self, name: &str, labels: &[(&str, &str)]) -> String {
        let mut all = json!({"org.opencontainers.image.version": name});
        for (key, value) in labels {
            all[format!("testbed.bootc.dev/{key}")] = json!(value);
        }
        let created = "0001-01-01T00:00:00Z";
        let config = self.put(&json!({"architecture": "amd64", "created": created, "config": {"Labels": all}}));
        let manifest = json!({"config": {"digest": config}});
        self.content().documents.insert(name.to_owned(), manifest.to_string());
        format!("{}/os@{}", self.address, self.put(&manifest))
    }

    /// Pushes an index that lists `image` alone, and returns `repository@digest`.
    pub fn index(&self, image: &str, architecture: &str) -> String {
        let entry = json!({"digest": digest(image), "platform": {"architecture": architecture}});
        format!("{}/os@{}", self.address, self.put(&json!({"manifests": [entry]})))
    }

    fn put(&self, document: &Value) -> String {
        let digest = format!("sha256:{:x}", Sha256::digest(document.to_string()));
        self.content().documents.insert(digest.clone(), document.to_string());
        digest
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.content.lock().unwrap()
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        let presents = |value: &str| head.contains(&format!("authorization: {value}"));
        let known = presents(&format!("Basic {CREDENTIALS}"));
        let content = self.content();
        let (status, body) = match content.mode {
            Mode::Failing(status) => (status, ""),
            Mode::Basic if !known => (401, ""),
            Mode::Bearer if known && path.starts_with("/token?") => (200, r#"{"token":"t"}"#),
            Mode::Bearer if !presents("Bearer t") => (401, ""),
            Mode::Open | Mode::Basic | Mode::Bearer => {
                let document = path.rsplit('/').next().and_then(|name| content.documents.get(name));
                document.map_or((404, ""), |document| (200, document))
            }
        };
        let scheme = if matches!(content.mode, Mode::Bearer) { "Bearer" } else { "Basic" };
        write!(
            stream,
            "HTTP/1.1 {status} X\r\nwww-authenticate: {scheme} realm=\"http://{}/token\"\r\n\
             connection: close\r\ncontent-length: {}\r\n\r\n{body}",
            self.address,
            body.len()
        )
    }
}

pub fn digest(reference: &str) -> &str {
    reference.split_once('@').unwrap().1
}
