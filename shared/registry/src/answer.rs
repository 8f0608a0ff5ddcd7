//! A server's answer, of a bounded size, or why there is none.

use std::time::Duration;

use bootc_model::text::{one_line, with_causes};
use jiff::Timestamp;
use reqwest::{Response, StatusCode};

use crate::challenge;

/// The distribution specification's limit for a manifest.
const LARGEST_BODY: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct LookupError {
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The registry itself said that it has no such image.
    pub missing: bool,
    /// The network or the registry failed, and not the document.
    pub transient: bool,
}

impl From<String> for LookupError {
    fn from(message: String) -> Self {
        Self { message: one_line(&message, 600), retry_after: None, missing: false, transient: false }
    }
}

impl From<reqwest::Error> for LookupError {
    fn from(error: reqwest::Error) -> Self {
        // After a redirect the URL can hold a signature.
        Self { transient: true, ..with_causes(&error.without_url()).into() }
    }
}

pub async fn body(mut response: Response) -> Result<Vec<u8>, LookupError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > LARGEST_BODY {
            return Err("the answer is larger than 4 MiB".to_owned().into());
        }
    }
    Ok(body)
}

pub fn text_of<'a>(response: &'a Response, header: &str) -> Option<&'a str> {
    response.headers().get(header)?.to_str().ok()
}

pub fn successful(response: Response) -> Result<Response, LookupError> {
    let status = response.status();
    let meaning = match status {
        _ if status.is_success() => return Ok(response),
        StatusCode::NOT_FOUND => ": it has no such image or tag",
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ": access is denied",
        _ => "",
    };
    let retry_after =
        text_of(&response, "retry-after").and_then(|header| challenge::retry_after(header, Timestamp::now()));
    let missing = status == StatusCode::NOT_FOUND;
    let transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    Err(LookupError { message: format!("the registry answered {status}{meaning}"), retry_after, missing, transient })
}

/// `None` for what the registry does not have.
pub fn optional<T>(answer: Result<T, LookupError>) -> Result<Option<T>, LookupError> {
    answer.map(Some).or_else(|error| if error.missing { Ok(None) } else { Err(error) })
}

pub async fn within<T>(
    deadline: Duration,
    work: impl Future<Output = Result<T, LookupError>>,
) -> Result<T, LookupError> {
    let answer = tokio::time::timeout(deadline, work).await;
    answer.unwrap_or_else(|_| Err(format!("no answer within {deadline:?}").into()))
}
