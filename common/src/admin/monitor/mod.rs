//! `/admin/monitor`. The page asks for its data once a second, so that it holds no connection
//! that could delay shutdown, and can send the token in a header.

mod demo;
mod feed;
mod path;
mod tables;
mod timeline;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::{get, post};
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::{Value, json};

pub use demo::Demo;
pub(super) use feed::follow_policies;
pub use tables::Table;
pub use timeline::{Outcome, Story};

use super::{Shared, State, faults};
use crate::config::Property;
use crate::context;
use crate::extract::Json;
use crate::server::Server;

/// The page must go on updating while Postgres does not answer.
const QUERY_LIMIT: Duration = Duration::from_millis(800);

pub(super) type Panel = Box<dyn Fn() -> BoxFuture<'static, Table> + Send + Sync>;

/// How something is to be read. The page gives each a colour and a sign.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Good,
    Warning,
    Waiting,
    Bad,
    Neutral,
}

pub(super) struct Monitor {
    pub(super) feed: Arc<feed::Feed>,
    timeline: Arc<timeline::Timeline>,
    sender: demo::Sender,
}

impl Monitor {
    pub(super) fn watch(business: Router, story: &Story, server: &Server) -> (Self, Router) {
        let (timeline, business) = timeline::Timeline::watch(business, story, server);
        (
            Self {
                feed: Arc::default(),
                timeline,
                sender: demo::Sender::new(server.edge(business.clone())),
            },
            business,
        )
    }
}

pub(super) fn page_routes() -> Router<Shared> {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
        base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let files = [
        ("", "text/html", include_str!("page/index.html")),
        ("/style.css", "text/css", include_str!("page/style.css")),
        ("/main.js", "text/javascript", include_str!("page/main.js")),
        (
            "/views.js",
            "text/javascript",
            include_str!("page/views.js"),
        ),
        (
            "/charts.js",
            "text/javascript",
            include_str!("page/charts.js"),
        ),
        ("/dom.js", "text/javascript", include_str!("page/dom.js")),
    ];
    let router = Router::new().route(
        "/admin/monitor/",
        get(async || axum::response::Redirect::temporary("../monitor")),
    );
    files
        .into_iter()
        .fold(router, |router, (path, media_type, text)| {
            let headers = [
                (header::CONTENT_TYPE, format!("{media_type}; charset=utf-8")),
                (header::CONTENT_SECURITY_POLICY, POLICY.to_owned()),
                (header::CACHE_CONTROL, "no-cache".to_owned()),
            ];
            router.route(
                &format!("/admin/monitor{path}"),
                get(move || std::future::ready((headers.clone(), text))),
            )
        })
}

pub(super) fn routes() -> Router<Shared> {
    Router::new()
        .route("/admin/monitor/data", get(show_data))
        .route("/admin/monitor/reset", post(reset_calls))
        .route("/admin/monitor/demo", post(demo::send_one))
        .route(
            "/admin/monitor/trickle",
            post(demo::start_trickle).delete(demo::stop_trickle),
        )
}

async fn show_data(parts: State) -> Json<Value> {
    let (path, tables) = tokio::join!(
        path::steps(&parts),
        context::within(QUERY_LIMIT, tables::all(&parts))
    );
    let (story, monitor) = (&parts.added.story, &parts.monitor);
    let demo = parts
        .added
        .demo
        .as_ref()
        .map(|_| json!({ "trickling": monitor.sender.is_trickling() }));
    Json(json!({
        "service": parts.name,
        "role": parts.role.show(),
        "profiles": parts.config.profiles(),
        "now": chrono::Utc::now().timestamp_millis(),
        "noun": story.noun,
        "path": path,
        "breakers": path::breakers(&parts),
        "outcomes": story.all_outcomes(),
        "seconds": monitor.timeline.seconds(),
        "marks": monitor.feed.marks(),
        "feed": monitor.feed.lines(),
        "demo": demo,
        "faults": faults::describe(&parts),
        "calls": tables::calls(&parts),
        "tables": tables,
    }))
}

async fn reset_calls(parts: State) -> StatusCode {
    parts.server.calls.reset();
    parts
        .clients
        .iter()
        .for_each(|client| client.calls().reset());
    StatusCode::NO_CONTENT
}
