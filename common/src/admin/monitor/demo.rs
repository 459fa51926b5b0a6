//! Sample requests sent from the monitor. They take the same way as any other, less the socket.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::feed::rounded;
use super::timeline::outcome_of;
use crate::admin::{Parts, Shared, State};
use crate::{ApiError, ApiResult};

const TRICKLE_EVERY: Duration = Duration::from_millis(500);
/// So that one that is forgotten does not fill the database.
const TRICKLE_LASTS: Duration = Duration::from_secs(600);

/// A JSON `POST` to one of the service's own routes.
pub struct Demo {
    path: &'static str,
    body: String,
    prepare: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
}

impl Demo {
    /// `prepare` runs before one request or a trickle, to create what they refer to.
    pub fn new<F>(
        path: &'static str,
        body: &Value,
        prepare: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self {
            path,
            body: body.to_string(),
            prepare: Box::new(move || Box::pin(prepare())),
        }
    }
}

pub(super) struct Sender {
    routes: Router,
    trickle: Mutex<Option<CancellationToken>>,
}

impl Sender {
    pub(super) fn new(routes: Router) -> Self {
        Self {
            routes,
            trickle: Mutex::default(),
        }
    }

    pub(super) fn is_trickling(&self) -> bool {
        self.trickle
            .lock()
            .as_ref()
            .is_some_and(|stop| !stop.is_cancelled())
    }

    fn replace_trickle(&self, new: Option<CancellationToken>) {
        if let Some(old) = std::mem::replace(&mut *self.trickle.lock(), new) {
            old.cancel();
        }
    }
}

async fn prepare(parts: &Parts) -> ApiResult<()> {
    let demo = parts
        .added
        .demo
        .as_ref()
        .ok_or_else(|| ApiError::not_found("no-demo", "this service has no sample request"))?;
    (demo.prepare)().await;
    Ok(())
}

/// It answers at once; the feed tells how the request ended.
pub(super) async fn send_one(parts: State) -> ApiResult<StatusCode> {
    prepare(&parts).await?;
    spawn_request(&parts, true);
    Ok(StatusCode::ACCEPTED)
}

pub(super) async fn start_trickle(axum::extract::State(parts): State) -> ApiResult<StatusCode> {
    prepare(&parts).await?;
    let stop = parts.tasks.stopping.child_token();
    parts.monitor.sender.replace_trickle(Some(stop.clone()));
    tokio::spawn(async move {
        let end = Instant::now() + TRICKLE_LASTS;
        while Instant::now() < end && !stop.is_cancelled() {
            spawn_request(&parts, false);
            tokio::time::sleep(TRICKLE_EVERY).await;
        }
        stop.cancel();
    });
    Ok(StatusCode::ACCEPTED)
}

pub(super) async fn stop_trickle(parts: State) -> StatusCode {
    parts.monitor.sender.replace_trickle(None);
    StatusCode::NO_CONTENT
}

fn spawn_request(parts: &Shared, tell: bool) {
    let Some(demo) = &parts.added.demo else {
        return;
    };
    let request = Request::post(demo.path)
        .header(header::CONTENT_TYPE, "application/json")
        .body(demo.body.clone());
    let (Ok(request), shared) = (request, Arc::clone(parts)) else {
        return;
    };
    parts.tasks.tracker.spawn(async move {
        let began = Instant::now();
        let Ok(response) = shared.monitor.sender.routes.clone().oneshot(request).await;
        if tell {
            let (outcome, status, took) = (
                outcome_of(&response),
                response.status().as_u16(),
                rounded(began.elapsed()),
            );
            shared.monitor.feed.tell(
                outcome.tone,
                format!(
                    "Demo {} answered {status} in {took}: {}",
                    shared.added.story.noun, outcome.name
                ),
            );
        }
    });
}
