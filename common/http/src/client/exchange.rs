//! One request and its answer, beneath all policies and limits.

use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use gmap_core::context::{Context, Deadline, REQUEST_ID, TIMEOUT_MS};
use gmap_core::error::PROBLEM_TYPE_PREFIX;
use gmap_core::telemetry::traces;
use gmap_resilience::FailureKind;
use reqwest::Response;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::connections::{Pool, SENDING};
use super::error::AttemptError;
use super::request::{Reply, Request};

/// It returns once the head of the answer has come.
pub(super) async fn send(
    pool: &Pool,
    request: &Request,
    deadline: Option<Deadline>,
) -> reqwest::Result<Response> {
    let url = format!("{}{}", pool.settings.url, request.path);
    let mut builder = pool
        .http()
        .request(request.method.clone(), url)
        .query(&request.query);
    let passed_on = [
        (
            REQUEST_ID,
            Context::current().map(|context| context.request_id.to_string()),
        ),
        (
            HeaderName::from_static("traceparent"),
            traces::traceparent(),
        ),
        (
            TIMEOUT_MS,
            deadline.map(|deadline| deadline.millis_left().to_string()),
        ),
        (
            HeaderName::from_static("idempotency-key"),
            request.idempotency_key.clone(),
        ),
    ];
    for (name, value) in passed_on {
        if let Some(value) = value {
            builder = builder.header(name, value);
        }
    }
    builder = builder
        .headers(pool.settings.headers.clone())
        .headers(request.headers.clone());
    if let Some(body) = &request.body {
        builder = builder.json(body);
    }
    SENDING.scope((), builder.send()).await
}

/// How long the dependency has asked to be left alone, if it has.
pub(super) fn asked_pause(response: &Response) -> Option<Duration> {
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            retry_after(response.headers())
        }
        _ => None,
    }
}

pub(super) async fn read<T: DeserializeOwned>(
    request: &Request,
    mut response: Response,
    max_bytes: usize,
) -> Result<Reply<T>, AttemptError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > max_bytes {
            return Err(AttemptError::new(FailureKind::Io, "the reply is too large"));
        }
        body.extend_from_slice(&chunk);
    }
    interpret(request, response.status(), &body)
}

fn interpret<T: DeserializeOwned>(
    request: &Request,
    status: StatusCode,
    body: &[u8],
) -> Result<Reply<T>, AttemptError> {
    if status.is_success() {
        let value = serde_json::from_slice(if body.is_empty() { b"null" } else { body });
        // serde's own message quotes the body, which is not for our clients to see.
        return value.map(Reply::Value).map_err(|error| {
            let fault = if error.is_data() {
                "not the JSON that was expected"
            } else {
                "not JSON"
            };
            AttemptError::new(
                FailureKind::Other,
                format!("it answered {status}, but the body is {fault}"),
            )
        });
    }
    if status == StatusCode::NOT_FOUND && request.accepts_not_found {
        return Ok(Reply::Problem("not-found"));
    }
    let problem: Value = serde_json::from_slice(body).unwrap_or_default();
    let problem_type = problem["type"]
        .as_str()
        .and_then(|text| text.strip_prefix(PROBLEM_TYPE_PREFIX));
    if let Some(answer) = request
        .accepted_problems
        .iter()
        .find(|answer| Some(**answer) == problem_type)
    {
        return Ok(Reply::Problem(answer));
    }
    let is_error = status.is_client_error() || status.is_server_error();
    let kind = if is_error {
        FailureKind::Http(status.as_u16())
    } else {
        FailureKind::Other
    };
    let note = if status.is_redirection() {
        ", and redirects are not followed"
    } else {
        ""
    };
    Err(AttemptError::new(
        kind,
        format!("it answered {status}{note}"),
    ))
}

/// As seconds, or as a date, which is compared with the answer's own `Date` if it has one.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let value = text(header::RETRY_AFTER).filter(|value| !value.is_empty())?;
    if value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(value.parse().map_or(Duration::MAX, Duration::from_secs));
    }
    let now = text(header::DATE)
        .and_then(|date| httpdate::parse_http_date(date).ok())
        .unwrap_or_else(SystemTime::now);
    httpdate::parse_http_date(value)
        .ok()?
        .duration_since(now)
        .ok()
}
