//! Docker config files: which login serves which repository.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use bootc_shared::image::ImageRef;
use serde::Deserialize;

/// A `.dockerconfigjson` that parses. It has no `Debug`, so it cannot be logged.
#[derive(Clone, Default, PartialEq)]
pub struct PullSecret {
    pub bytes: Vec<u8>,
    logins: BTreeMap<String, Login>,
}

#[derive(Clone, PartialEq)]
pub struct Login {
    pub user: String,
    pub password: String,
}

#[derive(Deserialize)]
struct RawConfig {
    auths: BTreeMap<String, RawLogin>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawLogin {
    auth: String,
    username: String,
    password: String,
}

impl PullSecret {
    /// The error never quotes the secret, as serde's would.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut config: serde_json::Value = serde_json::from_slice(bytes)
            .map_err(|error| format!("is not JSON (line {}, column {})", error.line(), error.column()))?;
        // serde would also take an array for a struct.
        let shaped = config["auths"].as_object().is_some_and(|auths| auths.values().all(serde_json::Value::is_object));
        let raw = RawConfig::deserialize(&config)
            .ok()
            .filter(|_| shaped)
            .ok_or("is not a Docker config with an `auths` object")?;
        let mut logins = BTreeMap::new();
        for (key, RawLogin { auth, username, password }) in raw.auths {
            let login = if auth.is_empty() {
                // Hosts read only `auth`, though the kubelet takes either form.
                if !username.is_empty() {
                    config["auths"][&key]["auth"] = BASE64_STANDARD.encode(format!("{username}:{password}")).into();
                }
                Login { user: username, password }
            } else {
                let pair = BASE64_STANDARD.decode(auth.trim()).ok().and_then(|pair| String::from_utf8(pair).ok());
                let pair = pair.as_ref().and_then(|pair| pair.split_once(':'));
                let (user, password) = pair.ok_or("has an `auth` that is not `user:password` in base64")?;
                Login { user: user.to_owned(), password: password.to_owned() }
            };
            logins.extend((!login.user.is_empty()).then(|| (scope(&key), login)));
        }
        Ok(Self { bytes: config.to_string().into_bytes(), logins })
    }

    /// The login with the most specific key that covers the repository.
    pub fn login_for(&self, image: &ImageRef) -> Option<&Login> {
        let name = format!("{}/{}", scope(&image.registry), image.path);
        let mut scopes = std::iter::successors(Some(name.as_str()), |name| Some(name.rsplit_once('/')?.0));
        scopes.find_map(|scope| self.logins.get(scope))
    }
}

/// A key that is a URL, in the old style, stands for its whole host.
fn scope(key: &str) -> String {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest.split('/').next().unwrap_or(rest));
    match key.trim_end_matches('/') {
        "index.docker.io" | "registry-1.docker.io" => "docker.io".to_owned(),
        key => key.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_most_specific_key_wins() {
        let config = json!({"auths": {
            "r.example": {"username": "host", "password": "p"},
            "r.example/team": {"auth": BASE64_STANDARD.encode("team:p:q")},
            "https://index.docker.io/v1/": {"username": "hub", "password": "p"},
        }});
        let secret = PullSecret::parse(config.to_string().as_bytes()).unwrap();
        for (image, user) in [
            ("r.example/team/os", Some("team")),
            ("r.example/teams/os", Some("host")),
            ("docker.io/a/os", Some("hub")),
            ("r.example.org/os", None),
        ] {
            assert_eq!(secret.login_for(&image.parse().unwrap()).map(|login| login.user.as_str()), user, "{image}");
        }
        let for_hosts: serde_json::Value = serde_json::from_slice(&secret.bytes).unwrap();
        assert_eq!(for_hosts["auths"]["r.example"]["auth"], BASE64_STANDARD.encode("host:p"));
    }

    #[test]
    fn an_error_never_quotes_the_secret() {
        for config in [
            "hunter2",
            r#""hunter2""#,
            r#"{"auths": "hunter2"}"#,
            r#"{"auths": {"r": {"auth": "hunter2"}}}"#,
            r#"[{"r": []}]"#,
        ] {
            let error = PullSecret::parse(config.as_bytes()).err().unwrap();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
