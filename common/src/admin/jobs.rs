//! `/actuator/jobs`.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{delete, get, post};

use super::{Parts, Shared, State};
use crate::extract::{Json, Path};
use crate::input::Id;
use crate::jobs::{Jobs, Status};
use crate::{ApiError, ApiResult};

pub(super) fn routes() -> Router<Shared> {
    Router::new()
        .route("/actuator/jobs", get(show_jobs))
        .route(
            "/actuator/jobs/deadletters/{id}",
            delete(discard_dead_letter),
        )
        .route(
            "/actuator/jobs/deadletters/{id}/retry",
            post(retry_dead_letter),
        )
}

fn jobs(parts: &Parts) -> ApiResult<&Jobs> {
    parts.server.require_ready()?;
    parts
        .jobs
        .as_ref()
        .ok_or_else(|| ApiError::not_found("no-jobs", "this service has no job queue"))
}

async fn show_jobs(parts: State) -> ApiResult<Json<Status>> {
    Ok(Json(jobs(&parts)?.status().await?))
}

async fn retry_dead_letter(parts: State, Path(Id(id)): Path<Id>) -> ApiResult<StatusCode> {
    found(jobs(&parts)?.retry_dead_letter(id).await?)
}

async fn discard_dead_letter(parts: State, Path(Id(id)): Path<Id>) -> ApiResult<StatusCode> {
    found(jobs(&parts)?.discard_dead_letter(id).await?)
}

fn found(existed: bool) -> ApiResult<StatusCode> {
    let missing = || {
        ApiError::not_found(
            "no-such-dead-letter",
            "there is no dead letter with this id",
        )
    };
    existed
        .then_some(StatusCode::NO_CONTENT)
        .ok_or_else(missing)
}
