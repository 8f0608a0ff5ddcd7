//! Asking a registry about an image, with the login of whoever runs us.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use bootc_model::image::{ImageRef, Login, PullSecret, Resolved};
use bootc_registry::{LookupError, Registry};

/// Someone is waiting, perhaps to reject an image, and may be unable to reach the registry at all.
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn resolve(image: &ImageRef) -> Result<Resolved, LookupError> {
    registry(image).resolve(image, login(image).as_ref(), None).await
}

pub async fn version(image: &ImageRef) -> Option<String> {
    registry(image).version(image, login(image).as_ref()).await.ok().flatten()
}

fn registry(image: &ImageRef) -> Registry {
    Registry::new(PATIENCE, is_loopback(&image.registry))
}

/// Only there can a login not be overheard.
fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}

/// From the first file of podman's or docker's that has one for the image.
fn login(image: &ImageRef) -> Option<Login> {
    let path = |variable: &str| std::env::var_os(variable).map(PathBuf::from);
    let home = |name: &str| std::env::home_dir().map(|home| home.join(name));
    let files = [
        path("REGISTRY_AUTH_FILE"),
        path("XDG_RUNTIME_DIR").map(|dir| dir.join("containers/auth.json")),
        path("XDG_CONFIG_HOME").or(home(".config")).map(|dir| dir.join("containers/auth.json")),
        path("DOCKER_CONFIG").or(home(".docker")).map(|dir| dir.join("config.json")),
    ];
    let mut configs = files.into_iter().filter_map(|file| PullSecret::parse(&std::fs::read(file?).ok()?).ok());
    configs.find_map(|config| config.login_for(image).cloned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn plain_http_is_for_this_machine_alone() {
        assert!(["localhost", "localhost:5000", "127.0.0.1:80", "[::1]:5000"].into_iter().all(super::is_loopback));
        assert!(!["r.example", "127.0.0.1.example:80", "localhost.example"].into_iter().any(super::is_loopback));
    }
}
