//! Asking a registry about an image, with the login of whoever runs us.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use bootc_coordinator_rules::Comparison;
use bootc_model::image::{Change, ImageRef, PullSecret, Resolved, login::scope_of};
use bootc_registry::{Credentials, LookupError, Registry, Repository};
use serde_json::Value;

/// Someone is waiting, perhaps to reject an image, and may be unable to reach the registry at all.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub async fn resolve(image: &ImageRef) -> Result<Resolved, LookupError> {
    bootc_registry::resolve(&mut open(image, PATIENCE), None).await
}

pub async fn locate(image: &ImageRef) -> Result<Resolved, LookupError> {
    bootc_registry::locate(&mut open(image, PATIENCE)).await
}

pub async fn version(image: &ImageRef) -> Option<String> {
    resolve(image).await.ok()?.configs.into_iter().next()?.release.version
}

pub async fn compare(
    Comparison { from, to }: &Comparison,
    (architecture, kept): (Option<String>, Option<ImageRef>),
    patience: Duration,
) -> Result<Change, LookupError> {
    let open = |image: &ImageRef| open(image, patience);
    bootc_registry::compare(from.as_ref().map(open), open(to), kept.as_ref().map(open), architecture.as_deref(), true)
        .await
}

fn open(image: &ImageRef, patience: Duration) -> Repository {
    Registry::new(patience, is_loopback(&image.registry)).open(image.clone(), credentials(image).unwrap_or_default())
}

/// Only there can a login not be overheard.
fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}

/// From the first file of podman's or docker's that has one for the image.
fn credentials(image: &ImageRef) -> Option<Credentials> {
    let path = |variable: &str| std::env::var_os(variable).map(PathBuf::from);
    let home = |name: &str| std::env::home_dir().map(|home| home.join(name));
    let files = [
        path("REGISTRY_AUTH_FILE"),
        path("XDG_RUNTIME_DIR").map(|dir| dir.join("containers/auth.json")),
        path("XDG_CONFIG_HOME").or(home(".config")).map(|dir| dir.join("containers/auth.json")),
        path("DOCKER_CONFIG").or(home(".docker")).map(|dir| dir.join("config.json")),
    ];
    files.into_iter().find_map(|file| in_config(&std::fs::read(file?).ok()?, image))
}

/// The general store is asked only for a registry that the user has logged in to, which leaves an empty entry.
fn in_config(config: &[u8], image: &ImageRef) -> Option<Credentials> {
    let json: Value = serde_json::from_slice(config).ok()?;
    let entry = |section: &str| {
        Some(json[section].as_object()?.iter().find(|(key, _)| scope_of(key) == scope_of(&image.registry))?.1)
    };
    let helper = |name: &Value| format!("{}={}", image.registry, name.as_str()?).parse().ok().map(Credentials::Helper);
    let login = || PullSecret::parse(config).ok()?.login_for(image).cloned().map(Credentials::Login);
    entry("credHelpers").and_then(helper).or_else(login).or_else(|| entry("auths").and(helper(&json["credsStore"])))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_helper_is_run_only_for_a_registry_that_the_user_has_set_up() {
        let helper = |name| Some(Credentials::Helper(format!("r.example={name}").parse().unwrap()));
        let login = json!({"r.example": {"username": "me", "password": "p"}});
        let found = |config: Value| in_config(config.to_string().as_bytes(), &"r.example/os".parse().unwrap());
        assert!(found(json!({"auths": login, "credHelpers": {"r.example": "ecr"}})) == helper("ecr"));
        assert!(found(json!({"auths": {"https://r.example": {}}, "credsStore": "pass"})) == helper("pass"));
        assert!(found(json!({"auths": {}, "credsStore": "pass", "credHelpers": {"other.example": "ecr"}})).is_none());
        assert!(matches!(found(json!({"auths": login, "credsStore": "pass"})), Some(Credentials::Login(_))));
    }
    #[test]
    fn plain_http_is_for_this_machine_alone() {
        assert!(["localhost", "localhost:5000", "127.0.0.1:80", "[::1]:5000"].into_iter().all(is_loopback));
        assert!(!["r.example", "127.0.0.1.example:80", "localhost.example"].into_iter().any(is_loopback));
    }
}
