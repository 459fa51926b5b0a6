//! What every request gets: an id, a trace, a deadline, a place in the meters, and a 500 if it panics.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use gmap_core::context::{Context, Deadline, REQUEST_ID};
use gmap_core::telemetry::{Calls, SPANS, traces};
use gmap_core::{ApiError, ApiResult};
use tracing::Instrument;
use tracing::field::Empty;

use super::settings::ServerSettings;
use super::{body, cross_site, headers};

pub(super) struct Edge {
    pub(super) settings: Arc<ServerSettings>,
    pub(super) calls: Calls,
}

pub(super) async fn handle(
    State(edge): State<Arc<Edge>>,
    request: Request,
    next: Next,
) -> Response {
    let method = request.method().clone();
    let matched: Option<MatchedPath> = request.extensions().get().cloned();
    let pattern = edge.settings.pattern(matched.as_ref());
    let mut timing = edge.calls.begin(&method, pattern);

    let request_id = headers::request_id(&request);
    let span = tracing::info_span!(
        target: SPANS,
        "request",
        id = &*request_id,
        trace_id = Empty,
        otel.kind = traces::kind("server")
    );
    let context = Context {
        request_id: Arc::clone(&request_id),
        trace: traces::join(&span, headers::header(&request, "traceparent")),
        deadline: Deadline::after(edge.settings.deadline),
    };
    let answer = async {
        let handling = pass_on(&edge.settings, context.clone(), request, next);
        match AssertUnwindSafe(handling).catch_unwind().await {
            Ok(result) => result.into_response(),
            Err(_) => ApiError::internal("the handler panicked").into_response(),
        }
    };
    let mut response = context.clone().scope(answer.instrument(span.clone())).await;

    let status = response.status();
    timing.status = Some(status.as_u16());
    traces::describe(
        &span,
        || format!("{method} {pattern}"),
        timing.status,
        status.is_server_error(),
    );
    let headers = response.headers_mut();
    if let Ok(id) = HeaderValue::from_str(&request_id) {
        headers.insert(REQUEST_ID, id);
    }
    headers.insert(header::X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}

async fn pass_on(
    settings: &ServerSettings,
    context: Context,
    request: Request,
    next: Next,
) -> ApiResult<Response> {
    let request = body::buffer(settings, request).await?;
    cross_site::refuse(&request, settings)?;
    // From now: if a slow body used the deadline up, a breaker would blame the dependency.
    let deadline = headers::deadline(&request, settings.deadline)?;
    Ok(Context {
        deadline,
        ..context
    }
    .scope(next.run(request))
    .await)
}
