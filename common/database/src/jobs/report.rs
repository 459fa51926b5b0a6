//! What the jobs show in the meters, the actuator and the monitor.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{delete, get, post};
use gmap_core::config::Live;
use gmap_core::lifecycle::Lifecycle;
use gmap_core::report::{HealthCheck, Reports, Table, source};
use gmap_core::tasks::TaskError;
use gmap_core::{ApiError, ApiResult, Core, Role};
use serde_json::{Value, json};

use super::progress::Progress;
use super::status::{Backlog, Inspector, Status};
use crate::error::DbError;

const COUNT_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Watched {
    lifecycle: Lifecycle,
    inspector: Inspector,
    progress: Arc<Progress>,
    /// As last counted.
    backlogs: Live<Vec<Backlog>>,
}

pub(super) fn report(
    core: &Core,
    inspector: Inspector,
    progress: Arc<Progress>,
    reports: &mut Reports,
) {
    let watched = Watched {
        lifecycle: core.lifecycle().clone(),
        inspector,
        progress,
        backlogs: Live::new(Vec::new()),
    };
    let counted = watched.clone();
    core.tasks
        .spawn("job-counts", move || keep_counting(counted.clone()));
    let backlogs = watched.backlogs.clone();
    core.meters.observe(move |samples| {
        for backlog in backlogs.get().iter() {
            backlog.observe(samples);
        }
    });
    if core.role != Role::Api {
        reports.checks.push(HealthCheck {
            name: "jobs",
            decides_readiness: false,
            health: source(&watched, health),
        });
    }
    reports.panels.push(source(&watched, tables));
    add_routes(Some(watched), reports);
}

/// Gives a service that has no job queue the same routes, which say so.
pub fn report_none(reports: &mut Reports) {
    add_routes(None, reports);
}

async fn keep_counting(watched: Watched) -> Result<(), TaskError> {
    loop {
        match watched.inspector.backlogs().await {
            Ok(backlogs) => watched.backlogs.set(backlogs),
            Err(error @ DbError::Failed(_)) => return Err(error.into()),
            // No figure is better than an old one to scale on.
            Err(_) => watched.backlogs.set(Vec::new()),
        }
        tokio::time::sleep(COUNT_EVERY).await;
    }
}

async fn health(watched: Watched) -> Value {
    let backlogs = watched.backlogs.get();
    let ours = backlogs.iter().filter(|backlog| backlog.known);
    let longest_wait = ours
        .map(|backlog| backlog.oldest_age_seconds)
        .fold(0.0, f64::max);
    match watched
        .progress
        .stall(Duration::try_from_secs_f64(longest_wait).unwrap_or_default())
    {
        Some(stall) => json!({ "status": "DOWN", "details": { "error": stall } }),
        None => json!({ "status": "UP" }),
    }
}

async fn tables(watched: Watched) -> Vec<Table> {
    if !watched.lifecycle.is_ready() {
        return Vec::new();
    }
    let Ok(status) = watched.inspector.status().await else {
        return vec![Table::unavailable("Job queues")];
    };
    let queues = status.queues.iter().map(|queue| {
        let name = if queue.known {
            queue.job.clone()
        } else {
            format!("{} (unknown)", queue.job)
        };
        let oldest = format!("{:.0}s", queue.oldest_age_seconds);
        json!([name, queue.depth, queue.due, oldest, queue.dead_letters])
    });
    let schedules = status.schedules.iter().map(|stored| {
        let next = stored
            .next_run
            .map(|time| time.format("%H:%M:%S").to_string());
        json!([stored.job, stored.schedule, next])
    });
    vec![
        Table::new(
            "Job queues",
            &["Job", "Queued", "Due", "Oldest", "Dead"],
            queues,
        ),
        Table::new("Schedules", &["Job", "When", "Next (UTC)"], schedules),
    ]
}

fn add_routes(watched: Option<Watched>, reports: &mut Reports) {
    for (methods, path, handler) in [
        ("GET", "jobs", get(show_jobs)),
        (
            "DELETE",
            "jobs/deadletters/{id}",
            delete(discard_dead_letter),
        ),
        (
            "POST",
            "jobs/deadletters/{id}/retry",
            post(retry_dead_letter),
        ),
    ] {
        reports
            .endpoints
            .add(methods, path, handler.with_state(watched.clone()));
    }
}

fn inspector(watched: Option<Watched>) -> ApiResult<Inspector> {
    let watched =
        watched.ok_or_else(|| ApiError::not_found("no-jobs", "this service has no job queue"))?;
    watched.lifecycle.require_ready()?;
    Ok(watched.inspector)
}

async fn show_jobs(State(watched): State<Option<Watched>>) -> ApiResult<Json<Status>> {
    Ok(Json(inspector(watched)?.status().await?))
}

async fn retry_dead_letter(
    State(watched): State<Option<Watched>>,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    let id = parse_id(&id)?;
    found(inspector(watched)?.retry_dead_letter(id).await?)
}

async fn discard_dead_letter(
    State(watched): State<Option<Watched>>,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    let id = parse_id(&id)?;
    found(inspector(watched)?.discard_dead_letter(id).await?)
}

fn parse_id(text: &str) -> ApiResult<i64> {
    text.parse()
        .map_err(|_| ApiError::invalid("id: must be a whole number"))
}

fn found(existed: bool) -> ApiResult<StatusCode> {
    if !existed {
        return Err(ApiError::not_found(
            "no-such-dead-letter",
            "there is no dead letter with this id",
        ));
    }
    Ok(StatusCode::NO_CONTENT)
}
