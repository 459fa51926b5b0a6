//! Sample requests sent from the monitor. They take the same way as any other, less the socket.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::routing::post;
use futures_util::future::BoxFuture;
use gmap_core::lifecycle::Lifecycle;
use gmap_core::report::rounded;
use gmap_core::{ApiError, ApiResult, Core, Role};
use gmap_http::server::Server;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::feed::Feed;
use super::timeline::series_of;

const TRICKLE_EVERY: Duration = Duration::from_millis(500);
/// So that one that is forgotten does not fill the database.
const TRICKLE_LASTS: Duration = Duration::from_secs(600);

const NEEDS_A_TOKEN: &str =
    "The demo is off, since authentication is on and the monitor has no tenant's token.";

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

pub(crate) struct Sender {
    demo: Option<Demo>,
    business: Router,
    needs_token: bool,
    /// What one request is called.
    noun: &'static str,
    lifecycle: Lifecycle,
    feed: Feed,
    /// Stops the trickle.
    trickle: Mutex<Option<CancellationToken>>,
}

impl Sender {
    pub(crate) fn new(
        demo: Option<Demo>,
        business: Router,
        server: &Server,
        noun: &'static str,
        core: &Core,
        feed: &Feed,
    ) -> Arc<Self> {
        Arc::new(Self {
            demo: demo.filter(|_| core.role != Role::Worker),
            business: server.edge(business),
            needs_token: server.authenticates(),
            noun,
            lifecycle: core.lifecycle().clone(),
            feed: feed.clone(),
            trickle: Mutex::default(),
        })
    }

    pub(super) fn routes(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/admin/monitor/demo", post(send_one))
            .route(
                "/admin/monitor/trickle",
                post(start_trickle).delete(stop_trickle),
            )
            .with_state(Arc::clone(self))
    }

    /// `None` if the service has no demo.
    pub(super) fn describe(&self) -> Option<Value> {
        self.demo.as_ref()?;
        let is_trickling = self
            .trickle
            .lock()
            .as_ref()
            .is_some_and(|stop| !stop.is_cancelled());
        let why_off = self.needs_token.then_some(NEEDS_A_TOKEN);
        Some(json!({ "trickling": is_trickling, "whyOff": why_off }))
    }

    /// Gives the request to send.
    async fn prepare(&self) -> ApiResult<Request<String>> {
        let Some(demo) = &self.demo else {
            return Err(ApiError::not_found(
                "no-demo",
                "this service has no sample request",
            ));
        };
        if self.needs_token {
            return Err(ApiError::conflict("no-demo", NEEDS_A_TOKEN));
        }
        (demo.prepare)().await;
        let request = Request::post(demo.path).header(header::CONTENT_TYPE, "application/json");
        request.body(demo.body.clone()).map_err(ApiError::internal)
    }

    fn replace_trickle(&self, new: Option<CancellationToken>) {
        if let Some(old) = std::mem::replace(&mut *self.trickle.lock(), new) {
            old.cancel();
        }
    }
}

/// It answers at once; the feed tells how the request ended.
async fn send_one(State(sender): State<Arc<Sender>>) -> ApiResult<StatusCode> {
    let request = sender.prepare().await?;
    sender.lifecycle.clone().track(async move {
        let began = Instant::now();
        let Ok(response) = sender.business.clone().oneshot(request).await;
        let series = series_of(&response);
        let status = response.status().as_u16();
        let took = rounded(began.elapsed());
        let news = format!(
            "Demo {} answered {status} in {took}: {}",
            sender.noun, series.name
        );
        sender.feed.tell(series.tone, news);
    });
    Ok(StatusCode::ACCEPTED)
}

async fn start_trickle(State(sender): State<Arc<Sender>>) -> ApiResult<StatusCode> {
    let request = sender.prepare().await?;
    let stop = sender.lifecycle.stopping();
    sender.replace_trickle(Some(stop.clone()));
    tokio::spawn(async move {
        let end = Instant::now() + TRICKLE_LASTS;
        while Instant::now() < end && !stop.is_cancelled() {
            let answer = sender.business.clone().oneshot(request.clone());
            sender.lifecycle.track(async { drop(answer.await) });
            tokio::time::sleep(TRICKLE_EVERY).await;
        }
        stop.cancel();
    });
    Ok(StatusCode::ACCEPTED)
}

async fn stop_trickle(sender: State<Arc<Sender>>) -> StatusCode {
    sender.replace_trickle(None);
    StatusCode::NO_CONTENT
}
