//! What a request must pass to reach a business route.

use std::sync::Arc;

use axum::extract::{OriginalUri, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use gmap_core::context::Deadline;
use gmap_core::faults::Switch;
use gmap_core::lifecycle::Lifecycle;
use gmap_core::{ApiError, ApiResult};
use tokio::time::{Instant, timeout_at};

use super::large_answers::LargeAnswers;
use super::pacing::Pacer;
use super::settings::ServerSettings;
use super::shedding::Shedder;
use super::throttle::Throttle;

pub(super) struct Guard {
    pub(super) settings: Arc<ServerSettings>,
    pub(super) lifecycle: Lifecycle,
    pub(super) shedder: Arc<Shedder>,
    pub(super) throttle: Throttle,
    pub(super) fault: Switch,
    pub(super) large_answers: LargeAnswers,
    pub(super) pacer: Pacer,
}

pub(super) async fn handle(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let began = Instant::now();
    let method = request.method().clone();
    let original = request.extensions().get::<OriginalUri>();
    let uri = original.map_or(request.uri(), |original| original).clone();
    let response = guard.admit(request, next).await.into_response();
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        guard.pace().await;
    }
    tracing::info!(
        target: "access",
        "{method} {:.500} answered {} in {}ms",
        uri.path(),
        response.status().as_u16(),
        began.elapsed().as_millis()
    );
    response
}

impl Guard {
    async fn admit(&self, request: Request, next: Next) -> ApiResult<Response> {
        self.lifecycle.require_ready()?;
        let deadline = Deadline::current().filter(|deadline| deadline.at > Instant::now());
        let deadline = deadline.ok_or_else(ApiError::deadline_exceeded)?;
        let pattern = self.settings.pattern(request.extensions().get());
        let _in_flight = match self.shedder.admit(request.method(), pattern) {
            Ok(in_flight) => in_flight,
            Err(refusal) => {
                self.pace().await;
                return Err(refusal);
            }
        };
        let admission = self.throttle.admit(&request, pattern)?;

        let answer = admission.scope(self.answer(request, next));
        timeout_at(deadline.at, answer)
            .await
            .map_err(|_| ApiError::deadline_exceeded())?
    }

    /// Holds a refusal back if there is a flood of them, but not past the request's deadline.
    async fn pace(&self) {
        let left = Deadline::current().map(|deadline| deadline.at - Instant::now());
        let wait = self.pacer.next_wait().min(left.unwrap_or_default());
        if !wait.is_zero() && self.shedder.paces_refusals() {
            tokio::time::sleep(wait).await;
        }
    }

    async fn answer(&self, request: Request, next: Next) -> ApiResult<Response> {
        if let Err(injected) = self.fault.apply().await {
            let status = StatusCode::INTERNAL_SERVER_ERROR;
            return Err(ApiError::new(
                status,
                "fault-injected",
                injected.to_string(),
            ));
        }
        self.large_answers.hold(next.run(request).await).await
    }
}
