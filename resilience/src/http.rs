//! What HTTP's statuses, methods and headers mean to the policies.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Method, Request, Response, StatusCode, header};

use crate::{Classifier, Failure, FailureKind};

/// The [`Classifier`] for HTTP.
///
/// An answer of 5xx, 408 or 429 is a failure. Any other 4xx is one only if `retryExceptions` or
/// `recordExceptions` lists it. A POST or PATCH is safe to repeat only with an `Idempotency-Key`.
#[derive(Debug, Clone, Copy, Default)]
pub struct HttpClassifier;

impl HttpClassifier {
    /// Any 4xx or 5xx answer as a failure, with the wait that a 429 or 503 asks for.
    pub fn error_status(status: StatusCode, headers: &HeaderMap) -> Option<Failure<String>> {
        if !(status.is_client_error() || status.is_server_error()) {
            return None;
        }
        let may_ask_for_pause = matches!(status.as_u16(), 429 | 503);
        let failure = Failure::new(
            FailureKind::Http(status.as_u16()),
            format!("it answered {status}"),
        );
        Some(failure.with_retry_after(retry_after(headers).filter(|_| may_ask_for_pause)))
    }

    /// Whether the status says that the dependency is in trouble, rather than the request.
    pub fn is_outage(status: StatusCode) -> bool {
        status.is_server_error() || matches!(status.as_u16(), 408 | 429)
    }

    /// Whether such a request may be sent again after it may have arrived.
    pub fn may_repeat(method: &Method, headers: &HeaderMap) -> bool {
        let key = headers.get("idempotency-key");
        method.is_idempotent() || key.is_some_and(|key| !key.is_empty())
    }
}

impl<RequestBody, Body> Classifier<Request<RequestBody>, Response<Body>> for HttpClassifier {
    fn failure(&self, response: &Response<Body>) -> Option<Failure<String>> {
        let status = Some(response.status()).filter(|status| Self::is_outage(*status))?;
        Self::error_status(status, response.headers())
    }

    fn optional_failure(&self, response: &Response<Body>) -> Option<Failure<String>> {
        Self::error_status(response.status(), response.headers())
    }

    fn is_safe_to_repeat(&self, request: &Request<RequestBody>) -> bool {
        Self::may_repeat(request.method(), request.headers())
    }
}

/// As seconds, or as a date, which is compared with the answer's own `Date` if it has one.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let value = text(header::RETRY_AFTER).filter(|value| !value.is_empty())?;
    if value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(value.parse().map_or(Duration::MAX, Duration::from_secs));
    }
    let date = text(header::DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    let until = httpdate::parse_http_date(value).ok()?;
    until
        .duration_since(date.unwrap_or_else(SystemTime::now))
        .ok()
}
