//! What every request gets: an id, a trace, a deadline, a place in the meters, and a 500 if it panics.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use tracing::Instrument;
use tracing::field::Empty;

use super::{Server, body, cross_site};
use crate::context::{Context, Deadline, REQUEST_ID, TIMEOUT_MS};
use crate::telemetry::{SPANS, traces};
use crate::{ApiError, ApiResult};

const MAX_REQUEST_ID: usize = 200;

pub(super) async fn handle(State(server): State<Server>, request: Request, next: Next) -> Response {
    let (method, matched): (Method, Option<MatchedPath>) = (
        request.method().clone(),
        request.extensions().get().cloned(),
    );
    let pattern = server.pattern(matched.as_ref());
    let mut call = server.calls.begin(&method, pattern);

    let request_id = request_id(&request);
    let span = tracing::info_span!(
        target: SPANS,
        "request",
        id = &*request_id,
        trace_id = Empty,
        otel.kind = traces::kind("server")
    );
    let trace = traces::join(&span, header(&request, "traceparent"));
    let ours = || Deadline::after(server.settings.deadline);
    let context = Context {
        request_id: Arc::clone(&request_id),
        trace,
        deadline: ours(),
    };

    let answer = async {
        let handled = async {
            let request = body::buffer(&server, request).await?;
            cross_site::refuse(&request, &server.settings.allowed_hosts)?;
            // From now: if a slow body used the deadline up, a breaker would blame the dependency.
            let deadline = shortened(ours(), &request)?;
            Ok(Context {
                deadline,
                ..context.clone()
            }
            .scope(next.run(request))
            .await)
        };
        let handled = AssertUnwindSafe(handled).catch_unwind().await;
        handled
            .unwrap_or_else(|_| Err(ApiError::internal("the handler panicked")))
            .into_response()
    };
    let mut response = context.clone().scope(answer.instrument(span.clone())).await;

    let status = response.status();
    call.status = Some(status.as_u16());
    traces::describe(
        &span,
        || format!("{method} {pattern}"),
        call.status,
        status.is_server_error(),
    );
    let headers = response.headers_mut();
    headers.extend(
        HeaderValue::from_str(&request_id)
            .ok()
            .map(|id| (REQUEST_ID, id)),
    );
    headers.insert(header::X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}

pub(super) fn header<'r>(request: &'r Request, name: &str) -> Option<&'r str> {
    request
        .headers()
        .get(name)
        .map(|value| value.to_str().unwrap_or("?"))
}

/// The caller's id if it is fit for a log, else a new one.
fn request_id(request: &Request) -> Arc<str> {
    let theirs = request
        .headers()
        .get(REQUEST_ID)
        .and_then(|id| id.to_str().ok());
    match theirs.filter(|id| (1..=MAX_REQUEST_ID).contains(&id.len()) && !id.contains('\t')) {
        Some(id) => id.into(),
        None => uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes())
            .into_uuid()
            .to_string()
            .into(),
    }
}

fn shortened(ours: Deadline, request: &Request) -> ApiResult<Deadline> {
    let Some(text) = header(request, TIMEOUT_MS.as_str()).filter(|text| !text.is_empty()) else {
        return Ok(ours);
    };
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(ApiError::invalid(
            "X-Timeout-Ms: must be a whole number of milliseconds",
        ));
    }
    let asked = text.parse().map_or(Duration::MAX, Duration::from_millis);
    Ok(if asked < ours.budget {
        Deadline {
            is_callers: true,
            ..Deadline::after(asked)
        }
    } else {
        ours
    })
}
