//! All that the page shows, in one answer.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use futures_util::future::join_all;
use gmap_core::config::Property;
use gmap_core::report::{Source, Step, Table, Tone, breaker_in_words, source};
use gmap_core::telemetry::Calls;
use gmap_core::{Core, context};
use gmap_http::extract::Json;
use gmap_http::server::Server;
use gmap_resilience::CircuitBreaker;
use serde_json::{Value, json};

use super::demo::Sender;
use super::feed::Feed;
use super::tables;
use super::timeline::Timeline;
use crate::faults::FaultSwitches;

/// The page must go on updating while Postgres does not answer.
const QUERY_LIMIT: Duration = Duration::from_millis(800);

/// Where the page's data comes from.
pub(crate) struct Monitor {
    pub(crate) core: Core,
    pub(crate) server: Server,
    pub(crate) api: Value,
    pub(crate) steps: Vec<Source<Vec<Step>>>,
    pub(crate) panels: Vec<Source<Vec<Table>>>,
    pub(crate) outbound: Vec<(&'static str, Calls)>,
    pub(crate) faults: FaultSwitches,
    pub(crate) feed: Feed,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) sender: Arc<Sender>,
}

impl Monitor {
    pub(crate) fn routes(self) -> Router {
        let demo = self.sender.routes();
        Router::new()
            .route("/admin/monitor/data", get(show_data))
            .route("/admin/monitor/reset", post(reset_calls))
            .with_state(Arc::new(self))
            .merge(demo)
    }

    /// The way of a request through the system, with each part's state.
    async fn path(&self) -> Vec<Step> {
        let further = read_all(&self.steps).await;
        let service = if !self.core.lifecycle().is_ready() {
            (Tone::Waiting, "starting")
        } else if further.iter().any(|step| step.makes_unready) {
            (Tone::Bad, "not ready")
        } else if self.server.shedder.is_shedding() {
            (Tone::Warning, "shedding")
        } else {
            (Tone::Good, "up")
        };
        let in_flight = self.server.shedder.in_flight();
        let recent = self.timeline.answered_in_last(10);
        let client = if recent > 0 || in_flight > 0 {
            (Tone::Good, "sending")
        } else {
            (Tone::Neutral, "idle")
        };
        let mut steps = vec![
            Step::new(
                "client",
                client,
                format!("{recent} answered in the last 10s"),
            ),
            Step::new(self.core.name, service, format!("{in_flight} in progress")),
        ];
        steps.extend(further);
        steps
    }

    async fn tables(&self) -> Vec<Table> {
        let mut tables = tables::of_policies(self.core.config.policies());
        tables.extend(context::within(QUERY_LIMIT, read_all(&self.panels)).await);
        tables
    }

    fn describe(&self, breaker: &CircuitBreaker) -> Value {
        let now = breaker.metrics();
        let (tone, state) = breaker_in_words(now.state);
        json!({
            "name": breaker.name(),
            "purpose": self.feed.purpose_of(breaker),
            "tone": tone,
            "state": state,
            "failureRate": now.failure_rate,
            "calls": now.buffered_calls,
            "sinceLastTrip": now.since_last_opening.map(|time| time.as_secs_f64()),
            "halfOpenIn": now.open_for.map(|time| time.as_secs_f64()),
        })
    }
}

/// A service's own tables may query its database, and so must wait for the migrations.
pub(crate) fn when_ready(core: &Core, tables: Vec<Source<Table>>) -> Source<Vec<Table>> {
    source(
        &(core.lifecycle().clone(), Arc::new(tables)),
        async |(lifecycle, tables)| {
            if !lifecycle.is_ready() {
                return Vec::new();
            }
            join_all(tables.iter().map(|table| table())).await
        },
    )
}

async fn read_all<T>(sources: &[Source<Vec<T>>]) -> Vec<T> {
    let readings = join_all(sources.iter().map(|source| source())).await;
    readings.into_iter().flatten().collect()
}

async fn show_data(monitor: State<Arc<Monitor>>) -> Json<Value> {
    let (path, tables) = tokio::join!(monitor.path(), monitor.tables());
    let core = &monitor.core;
    let breakers = core.config.policies().circuit_breakers();
    Json(json!({
        "service": core.name,
        "role": core.role.show(),
        "profiles": core.config.profiles(),
        "now": chrono::Utc::now().timestamp_millis(),
        "noun": monitor.timeline.chart.noun,
        "path": path,
        "breakers": Value::from_iter(breakers.iter().map(|breaker| monitor.describe(breaker))),
        "outcomes": monitor.timeline.chart.all_series(),
        "seconds": monitor.timeline.seconds(),
        "marks": monitor.feed.marks(),
        "feed": monitor.feed.lines(),
        "hasSwagger": monitor.server.settings.management_address.is_none(),
        "demo": monitor.sender.describe(),
        "faults": monitor.faults.describe(),
        "calls": [
            tables::of_endpoints(&monitor.server.calls, &monitor.api),
            tables::of_outbound_calls(&monitor.outbound),
        ],
        "tables": tables,
    }))
}

async fn reset_calls(monitor: State<Arc<Monitor>>) -> StatusCode {
    monitor.server.calls.reset();
    for (_, calls) in &monitor.outbound {
        calls.reset();
    }
    StatusCode::NO_CONTENT
}
