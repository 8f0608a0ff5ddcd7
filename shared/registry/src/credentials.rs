//! Where a login comes from, and how it is turned into what a registry wants to see.

use std::{collections::BTreeMap, process::Stdio, str::FromStr, time::Duration};

use bootc_model::{
    image::{Login, login::scope_of},
    text::one_line,
};
use reqwest::{RequestBuilder, Url, header::CONTENT_TYPE};
use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::Instant,
};

use crate::answer::{LookupError, body, successful};

const LARGEST_HELPER_ANSWER: u64 = 64 << 10;

#[derive(Clone, Default, PartialEq)]
pub enum Credentials {
    #[default]
    None,
    Login(Login),
    /// It is asked whenever the registry wants a login, so one that expires is replaced.
    Helper(Helper),
}

/// A Docker credential helper for one registry.
#[derive(Clone, Debug, PartialEq)]
pub struct Helper {
    registry: String,
    program: String,
}

impl FromStr for Helper {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let sides = text.split_once('=').map(|(registry, name)| (registry.trim(), name.trim()));
        let (registry, name) = sides
            .filter(|(registry, name)| !registry.is_empty() && !scope_of(registry).contains('/') && !name.is_empty())
            .ok_or("write it like `registry.example=ecr-login`, or with the helper's whole path")?;
        let is_whole = name.contains('/') || name.starts_with("docker-credential-");
        let program = if is_whole { name.to_owned() } else { format!("docker-credential-{name}") };
        Ok(Self { registry: scope_of(registry).to_owned(), program })
    }
}

impl Helper {
    pub fn serves(&self, registry: &str) -> bool {
        self.registry == scope_of(registry)
    }

    async fn login(&self) -> Result<Option<Login>, LookupError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Answer {
            username: String,
            secret: String,
        }
        let failed = |why: &str| format!("the credential helper {} {why}", self.program);
        let (succeeded, output) = self.run().await.map_err(|error| failed(&format!("cannot be run: {error}")))?;
        match serde_json::from_slice(&output) {
            Ok(Answer { username, secret }) if succeeded => Ok(Some(match username.as_str() {
                "<token>" => Login { user: username, password: String::new(), identity_token: Some(secret) },
                _ => Login { user: username, password: secret, identity_token: None },
            })),
            // What may hold a secret is not quoted.
            _ if succeeded || output.contains(&b'{') => Err(failed("gave no usable answer").into()),
            _ if output.starts_with(b"credentials not found") => Ok(None),
            _ => Err(failed(&format!("failed: {}", one_line(&String::from_utf8_lossy(&output), 200))).into()),
        }
    }

    async fn run(&self) -> std::io::Result<(bool, Vec<u8>)> {
        let mut command = Command::new(&self.program);
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let (mut child, mut output) = (command.spawn()?, Vec::new());
        let server = if self.registry == "docker.io" { "https://index.docker.io/v1/" } else { &self.registry };
        if let Some(mut stdin) = child.stdin.take() {
            // A helper need not read it.
            stdin.write_all(server.as_bytes()).await.ok();
        }
        if let Some(stdout) = child.stdout.take() {
            stdout.take(LARGEST_HELPER_ANSWER).read_to_end(&mut output).await?;
        }
        Ok((child.wait().await?.success(), output))
    }
}

/// What a registry asks of its clients.
#[derive(Clone)]
pub enum Challenge {
    Basic,
    Bearer(BTreeMap<String, String>),
}

/// What goes with each request.
#[derive(Default)]
pub enum Authorization {
    #[default]
    None,
    Basic(Login),
    Bearer {
        token: String,
        expires: Instant,
    },
}

impl Authorization {
    pub fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::None => request,
            Self::Basic(login) => request.basic_auth(&login.user, Some(&login.password)),
            Self::Bearer { token, .. } => request.bearer_auth(token),
        }
    }

    pub fn has_expired(&self) -> bool {
        matches!(self, Self::Bearer { expires, .. } if *expires <= Instant::now())
    }
}

impl Credentials {
    /// For pulling from the repository `path`.
    pub(crate) async fn answer(
        &self,
        http: &reqwest::Client,
        challenge: &Challenge,
        path: &str,
    ) -> Result<Authorization, LookupError> {
        #[derive(Deserialize)]
        struct Token {
            token: Option<String>,
            access_token: Option<String>,
            #[serde(default)]
            expires_in: serde_json::Value,
        }
        let login = match self {
            Self::None => None,
            Self::Login(login) => Some(login.clone()),
            Self::Helper(helper) => helper.login().await?,
        };
        let refresh_token = login.as_ref().and_then(|login| login.identity_token.clone());
        let basic = login.map_or(Authorization::None, Authorization::Basic);
        let Challenge::Bearer(parameters) = challenge else { return Ok(basic) };

        let realm = parameters.get("realm").and_then(|realm| Url::parse(realm).ok());
        let mut url = realm.ok_or("the registry asks for a token, but does not say where to get one".to_owned())?;
        let scope = parameters.get("scope").cloned().unwrap_or(format!("repository:{path}:pull"));
        let wanted =
            parameters.get("service").map(|it| ("service", it.as_str())).into_iter().chain([("scope", &*scope)]);
        let request = match refresh_token {
            Some(token) => {
                let grant =
                    [("grant_type", "refresh_token"), ("client_id", "bootc-rollout"), ("refresh_token", &token)];
                let form =
                    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(wanted.chain(grant)).finish();
                http.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
            }
            None => {
                url.query_pairs_mut().extend_pairs(wanted);
                basic.add_to(http.get(url))
            }
        };
        let (asked, response) = (Instant::now(), request.send().await?);
        // A token service that is not found says nothing about the image.
        let answer = body(successful(response).map_err(|error| LookupError { missing: false, ..error })?).await?;
        let token = serde_json::from_slice(&answer).ok().and_then(|answer: Token| {
            // The protocol's default is a minute. A tenth is left for the request to arrive.
            let lasts = Duration::from_secs(answer.expires_in.as_u64().unwrap_or(60).min(86_400)) * 9 / 10;
            Some(Authorization::Bearer { token: answer.token.or(answer.access_token)?, expires: asked + lasts })
        });
        Ok(token.ok_or("the registry's token service gave no token".to_owned())?)
    }
}
