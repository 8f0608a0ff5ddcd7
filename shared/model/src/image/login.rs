//! Which keys of a Docker config file serve a repository.

/// What a key covers. One that is a URL, in the old style, stands for its whole host.
pub fn scope_of(key: &str) -> &str {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest.split('/').next().unwrap_or(rest));
    match key.trim_end_matches('/') {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        key => key,
    }
}

/// The scopes that cover `repository`, the most specific first.
pub fn scopes(repository: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(repository), |name| Some(name.rsplit_once('/')?.0))
}
