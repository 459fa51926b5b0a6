//! What a request must pass to reach a business route.

use std::time::Duration;

use axum::extract::{OriginalUri, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::time::{Instant, timeout_at};

use super::Server;
use crate::context::Deadline;
use crate::{ApiError, ApiResult};

pub(super) async fn admit(State(server): State<Server>, request: Request, next: Next) -> Response {
    let (began, method) = (Instant::now(), request.method().clone());
    let uri = request
        .extensions()
        .get::<OriginalUri>()
        .map_or(request.uri(), |original| original)
        .clone();
    let response = guarded(&server, request, next).await.into_response();
    let (status, millis) = (response.status().as_u16(), began.elapsed().as_millis());
    tracing::info!(target: "access", "{method} {:.500} answered {status} in {millis}ms", uri.path());
    response
}

async fn guarded(server: &Server, request: Request, next: Next) -> ApiResult<Response> {
    server.require_ready()?;
    let deadline = Deadline::current().filter(|deadline| deadline.at > Instant::now());
    let deadline = deadline.ok_or_else(ApiError::deadline_exceeded)?;
    let _in_flight = server.shedder.admit(server, &request)?;
    let work = async |request| {
        let injected = |error| {
            ApiError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "fault-injected",
                format!("{error}"),
            )
        };
        server.fault.apply().await.map_err(injected)?;
        server.large_answers.hold(next.run(request).await).await
    };
    let admitted = server.throttle.admit(server, request, |request| {
        timeout_at(deadline.at, work(request))
    });
    admitted
        .await?
        .unwrap_or_else(|_| Err(ApiError::deadline_exceeded()))
}

impl Server {
    pub(crate) fn require_ready(&self) -> ApiResult<()> {
        let starting = || {
            ApiError::unavailable(
                "starting",
                "the service is waiting for its database",
                Duration::from_secs(1),
            )
        };
        self.tasks
            .ready
            .is_cancelled()
            .then_some(())
            .ok_or_else(starting)
    }
}
