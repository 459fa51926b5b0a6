//! One request to a dependency, beneath all policies.

use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use gmap_resilience::FailureKind;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;
use tracing::Instrument;

use super::connections::SENDING;
use super::error::AttemptError;
use super::{Dependency, Reply, Request};
use crate::context::{Context, Deadline, REQUEST_ID, TIMEOUT_MS};
use crate::error::PROBLEM_TYPE_PREFIX;
use crate::telemetry::{SPANS, traces};

impl Dependency {
    pub(super) async fn attempt<T: DeserializeOwned>(
        &self,
        request: &Request,
        deadline: Option<Deadline>,
    ) -> Result<Reply<T>, AttemptError> {
        self.check_pause()?;
        let no_connection =
            |_| AttemptError::new(FailureKind::BulkheadFull, "no connection was free in time");
        let _connection = self.connections.acquire().await.map_err(no_connection)?;
        // It may have begun during the wait.
        self.check_pause()?;

        let span = traces::kind("client").map_or_else(
            tracing::Span::none,
            |kind| tracing::info_span!(target: SPANS, "attempt", otel.kind = kind),
        );
        let name = || format!("{} {}", request.method, request.route);
        // Named now, since a time limiter may drop this future.
        traces::describe(&span, name, None, false);
        let mut call = self.calls.begin(&request.method, request.route);
        let exchange = async {
            self.fault
                .apply()
                .await
                .map_err(|injected| AttemptError::new(FailureKind::Io, injected))?;
            self.exchange(request, deadline, &mut call.status).await
        };
        let reply = exchange.instrument(span.clone()).await;
        traces::describe(&span, name, call.status, reply.is_err());
        if call.status == Some(504)
            && deadline.is_some_and(|deadline| deadline.at <= Instant::now())
        {
            // It only reports the deadline that it was given; the pipeline knows whose that is.
            std::future::pending::<()>().await;
        }
        reply
    }

    pub(super) async fn exchange<T: DeserializeOwned>(
        &self,
        request: &Request,
        deadline: Option<Deadline>,
        status_seen: &mut Option<u16>,
    ) -> Result<Reply<T>, AttemptError> {
        let pool = self.pool.get();
        let mut builder = pool.http().request(
            request.method.clone(),
            format!("{}{}", pool.settings.url, request.path),
        );
        let headers = [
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
        for (name, value) in headers {
            if let Some(value) = value {
                builder = builder.header(name, value);
            }
        }
        let builder = request
            .body
            .iter()
            .fold(builder, |builder, body| builder.json(body));

        let mut response = SENDING.scope((), builder.send()).await?;
        let status = response.status();
        *status_seen = Some(status.as_u16());
        let asks_for_pause = matches!(
            status,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
        );
        let pause = retry_after(response.headers())
            .filter(|_| asks_for_pause)
            .map(|wait| wait.min(pool.settings.max_pause));
        if let Some(pause) = pause.filter(|pause| !pause.is_zero()) {
            self.pause_for(pause);
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > pool.settings.max_reply_bytes {
                return Err(AttemptError::new(FailureKind::Io, "the reply is too large"));
            }
            body.extend_from_slice(&chunk);
        }
        interpret(request, status, &body).map_err(|error| AttemptError {
            retry_after: pause,
            ..error
        })
    }

    pub(super) fn check_pause(&self) -> Result<(), AttemptError> {
        let Some(left) = self.pause_left() else {
            return Ok(());
        };
        self.refused_in_pause.increment();
        Err(AttemptError {
            retry_after: Some(left),
            ..AttemptError::new(FailureKind::Paused, "it asked for a pause")
        })
    }

    pub(super) fn pause_left(&self) -> Option<Duration> {
        self.paused_until
            .lock()
            .map(|until| until - Instant::now())
            .filter(|left| !left.is_zero())
    }

    fn pause_for(&self, pause: Duration) {
        let mut until = self.paused_until.lock();
        *until = (*until).max(Some(Instant::now() + pause));
    }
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
    let problem: Value = serde_json::from_slice(body).unwrap_or_default();
    let problem_type = problem["type"]
        .as_str()
        .and_then(|text| text.strip_prefix(PROBLEM_TYPE_PREFIX));
    if let Some(answer) = request
        .answers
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
