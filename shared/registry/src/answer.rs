//! A server's answer, of a bounded size, or why there is none.

use std::time::Duration;

use bootc_model::text::{one_line, with_causes};
use reqwest::Response;

/// The distribution specification's limit for a manifest.
const LARGEST_BODY: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct LookupError {
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The registry itself said that it has no such image.
    pub missing: bool,
}

impl From<String> for LookupError {
    fn from(message: String) -> Self {
        Self { message: one_line(&message, 600), retry_after: None, missing: false }
    }
}

impl From<reqwest::Error> for LookupError {
    fn from(error: reqwest::Error) -> Self {
        // After a redirect the URL can hold a signature.
        with_causes(&error.without_url()).into()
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
