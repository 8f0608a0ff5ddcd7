//! Docker config files: which login serves which repository.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

use super::{
    login::{scope_of, scopes},
    reference::ImageRef,
};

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
    /// An OAuth2 refresh token, which is used in place of the password.
    pub identity_token: Option<String>,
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
    #[serde(alias = "identityToken")]
    identitytoken: String,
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
        for (key, RawLogin { auth, username, password, identitytoken }) in raw.auths {
            let identity_token = Some(identitytoken.trim().to_owned()).filter(|token| !token.is_empty());
            let login = if auth.is_empty() {
                // Hosts skip an entry without `auth`, even if it has a token. The kubelet takes either form.
                let username =
                    if username.is_empty() && identity_token.is_some() { "<token>".into() } else { username };
                if !username.is_empty() {
                    config["auths"][&key]["auth"] = BASE64_STANDARD.encode(format!("{username}:{password}")).into();
                }
                Login { user: username, password, identity_token }
            } else {
                let pair = BASE64_STANDARD.decode(auth.trim()).ok().and_then(|pair| String::from_utf8(pair).ok());
                let pair = pair.as_ref().and_then(|pair| pair.split_once(':'));
                let (user, password) = pair.ok_or("has an `auth` that is not `user:password` in base64")?;
                Login { user: user.to_owned(), password: password.to_owned(), identity_token }
            };
            if !login.user.is_empty() || login.identity_token.is_some() {
                logins.insert(scope_of(&key).to_owned(), login);
            } else if let Some(auths) = config["auths"].as_object_mut() {
                // `docker login` leaves such entries when a helper has the password. On a host one would hide a login.
                auths.remove(&key);
            }
        }
        Ok(Self { bytes: config.to_string().into_bytes(), logins })
    }

    /// The login with the most specific key that covers the repository.
    pub fn login_for(&self, image: &ImageRef) -> Option<&Login> {
        let name = format!("{}/{}", scope_of(&image.registry), image.path);
        scopes(&name).find_map(|scope| self.logins.get(scope))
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
    fn an_entry_without_a_login_does_not_reach_the_hosts() {
        let config = json!({"auths": {"a.example": {}, "b.example": {"auth": ""}, "c.example": {"auth": "Og=="}}});
        assert_eq!(PullSecret::parse(config.to_string().as_bytes()).unwrap().bytes, br#"{"auths":{}}"#);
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
