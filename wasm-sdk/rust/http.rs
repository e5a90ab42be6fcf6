//! HTTP, under the manifest's `grants.egress`.
//!
//! ```no_run
//! # use toolhost::{http::Request, Error};
//! # fn main() -> Result<(), Error> {
//! let item = Request::get("https://api.example.com/v1/items/7").send()?.json()?;
//! # Ok(()) }
//! ```

use std::fmt;
use std::time::Duration;

use crate::{sys, Json, ParseError};

#[derive(Debug, Clone)]
pub struct Request {
    method: String,
    url: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    millis: u32,
}

/// A server's answer, whatever its status.
#[derive(Debug, Clone)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// A request that has no answer from a server.
#[derive(Debug, Clone)]
pub struct Error {
    pub failure: Failure,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// The grants or the operator's policy forbid it.
    Denied,
    /// There were too many requests, or bytes.
    Limit,
    Timeout,
    /// The server could not be reached, or its answer could not be read.
    Failed,
}

impl Request {
    pub fn new(method: impl Into<String>, url: impl Into<String>) -> Self {
        Self { method: method.into(), url: url.into(), headers: Vec::new(), body: Vec::new(), millis: 0 }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    pub fn post(url: impl Into<String>) -> Self {
        Self::new("POST", url)
    }

    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self
    }

    pub fn json(self, body: &Json) -> Self {
        self.header("Content-Type", "application/json").body(body.to_string())
    }

    /// Shortens the time that the request may take.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.millis = timeout.as_millis().clamp(1, u32::MAX.into()) as u32;
        self
    }

    /// Makes the request. It follows no redirect.
    pub fn send(&self) -> Result<Response, Error> {
        // A message is a row of strings, each after its 4-byte length.
        let headers = self.headers.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        let mut message = Vec::new();
        for string in [self.method.as_bytes(), self.url.as_bytes(), &self.body].into_iter().chain(headers) {
            message.extend((string.len() as u32).to_le_bytes());
            message.extend(string);
        }
        let reply = sys::http(&message, self.millis).and_then(|reply| decode(&reply));
        reply.unwrap_or_else(|| Err(Error { failure: Failure::Failed, message: "there is no host to ask".into() }))
    }
}

fn decode(mut rest: &[u8]) -> Option<Result<Response, Error>> {
    let mut next = || {
        let length = u32::from_le_bytes(rest.get(..4)?.try_into().ok()?) as usize;
        let string = rest[4..].get(..length)?;
        rest = &rest[4 + length..];
        Some(string)
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (status, failure, body) = (text(next()?).parse().ok()?, next()?, next()?);
    let failure = match failure {
        b"" => {
            let headers = std::iter::from_fn(|| Some((text(next()?), text(next()?)))).collect();
            return Some(Ok(Response { status, headers, body: body.to_vec() }));
        }
        b"denied" => Failure::Denied,
        b"limit" => Failure::Limit,
        b"timeout" => Failure::Timeout,
        _ => Failure::Failed,
    };
    Some(Err(Error { failure, message: text(body) }))
}

impl Response {
    /// The first header of that name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// The body, with U+FFFD for whatever is not UTF-8.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Result<Json, ParseError> {
        Json::parse(self.body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&self.body))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Escapes text for one part of a URL's path or query.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            escaped.push(byte as char);
        } else {
            escaped.push('%');
            escaped.extend([byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[digit as usize] as char));
        }
    }
    escaped
}
