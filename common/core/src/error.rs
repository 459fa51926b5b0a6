//! The one place where errors become HTTP: RFC 9457 problems.

use std::time::Duration;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::context::Context;

/// The media type of a problem.
pub const PROBLEM_JSON: &str = "application/problem+json";
/// What every problem's `type` starts with.
pub const PROBLEM_TYPE_PREFIX: &str = "urn:gmap:problem:";

/// What a handler returns.
pub type ApiResult<T> = Result<T, ApiError>;

/// An error as the client sees it. `detail` must hold no SQL and no internal address.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct ApiError {
    status: StatusCode,
    /// The stable end of the problem's `type`.
    kind: &'static str,
    detail: String,
    retry_after: Option<Duration>,
    challenge: Option<&'static str>,
}

/// The end of a problem's `type`, in the extensions of its response.
#[derive(Debug, Clone, Copy)]
pub struct ProblemKind(pub &'static str);

/// An RFC 9457 problem.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    /// Stable, so that programs can tell problems apart.
    #[schema(example = "urn:gmap:problem:tenant-not-found")]
    r#type: String,
    title: &'static str,
    status: u16,
    /// The cause, or the field at fault.
    detail: String,
    /// Finds this request in the logs.
    request_id: Option<String>,
}

impl ApiError {
    /// A problem whose `type` ends in `kind`, which programs rely on. `detail` is for people.
    pub fn new(status: StatusCode, kind: &'static str, detail: impl Into<String>) -> Self {
        Self {
            status,
            kind,
            detail: detail.into(),
            retry_after: None,
            challenge: None,
        }
    }

    /// 400. By habit, `detail` starts with the name of the field.
    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid-request", detail)
    }

    /// 404.
    pub fn not_found(kind: &'static str, detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, kind, detail)
    }

    /// 409.
    pub fn conflict(kind: &'static str, detail: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, kind, detail)
    }

    /// 409, for an update of something that has changed since it was read.
    pub fn version_conflict() -> Self {
        Self::conflict(
            "version-conflict",
            "version: it has changed since you read it; read it again",
        )
    }

    /// 503: the service cannot serve now.
    pub fn unavailable(
        kind: &'static str,
        detail: impl Into<String>,
        retry_after: Duration,
    ) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, kind, detail).retry_after(retry_after)
    }

    /// 504.
    pub fn deadline_exceeded() -> Self {
        Self::new(
            StatusCode::GATEWAY_TIMEOUT,
            "deadline-exceeded",
            "the request's deadline passed",
        )
    }

    /// 500. The cause goes to the log only.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!("{cause}");
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            "an internal error; the log has its cause",
        )
    }

    /// Adds `WWW-Authenticate`.
    #[doc(hidden)]
    #[must_use]
    pub fn challenge(self, challenge: &'static str) -> Self {
        Self {
            challenge: Some(challenge),
            ..self
        }
    }

    /// Adds `Retry-After`.
    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self {
            retry_after: Some(wait),
            ..self
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let problem = Problem {
            r#type: format!("{PROBLEM_TYPE_PREFIX}{}", self.kind),
            title: self.status.canonical_reason().unwrap_or("Error"),
            status: self.status.as_u16(),
            detail: self.detail,
            request_id: Context::current().map(|context| context.request_id.to_string()),
        };
        let mut response = (self.status, axum::Json(problem)).into_response();
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static(PROBLEM_JSON));
        response.extensions_mut().insert(ProblemKind(self.kind));
        if let Some(Ok(challenge)) = self.challenge.map(HeaderValue::from_str) {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, challenge);
        }
        if let Some(wait) = self.retry_after {
            // Rounded up, so that a client that waits this long is not early.
            let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
            response
                .headers_mut()
                .insert(header::RETRY_AFTER, seconds.max(1).into());
        }
        response
    }
}
