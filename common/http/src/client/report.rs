//! What the clients show in the meters, the actuator and the monitor.

use axum::Json;
use gmap_core::report::{Step, Table, Tone, breaker_in_words, rounded};
use gmap_core::telemetry::Samples;
use gmap_resilience::CircuitBreaker;
use gmap_resilience::HttpClassifier;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::exchange;
use super::guarded::{Client, UNGUARDED_TIMEOUT};
use super::request::Request;

/// A client at one moment.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    url: String,
    pipeline: String,
    in_use: u32,
    max_connections: u32,
    waiting: u32,
    opened: u64,
    in_progress: usize,
    refused: u64,
    paused_for_ms: Option<u64>,
}

fn status(client: &Client) -> Status {
    let dependency = &client.dependency;
    let settings = &dependency.pool.get().settings;
    let connections = dependency.connections.metrics();
    Status {
        url: settings.url.clone(),
        pipeline: client.pipeline.get().to_string(),
        in_use: connections.in_use,
        max_connections: settings.max_connections,
        waiting: connections.waiting,
        opened: dependency.opened.get(),
        in_progress: dependency.in_progress.count(),
        refused: connections.rejected
            + dependency.refused_in_pause.get()
            + dependency.refused_for_room.get()
            + dependency.refused_for_token.get(),
        paused_for_ms: dependency.pause_left().map(|left| left.as_millis() as u64),
    }
}

pub(super) fn observe(client: &Client, samples: &mut Samples) {
    let now = status(client);
    let tags = [("client_name", client.dependency.name)];
    let mut gauge = |name, description, value| samples.gauge(name, description, &tags, value);
    gauge(
        "gmap.client.connections.in.use",
        "Connections carrying a call",
        now.in_use.into(),
    );
    gauge(
        "gmap.client.connections.max",
        "The cap on connections",
        now.max_connections.into(),
    );
    gauge(
        "gmap.client.waiting",
        "Calls waiting for a connection",
        now.waiting.into(),
    );
    gauge(
        "gmap.client.in.progress",
        "Calls in progress, retry waits included",
        now.in_progress as f64,
    );
}

pub(super) fn dependencies(clients: &[Client]) -> Json<Value> {
    let mut dependencies = Map::new();
    for client in clients {
        dependencies.insert(client.dependency.name.to_owned(), json!(status(client)));
    }
    Json(json!({ "dependencies": dependencies }))
}

pub(super) fn table(clients: &[Client]) -> Table {
    let rows = clients.iter().map(|client| {
        let now = status(client);
        json!([
            client.dependency.name,
            now.in_use,
            now.max_connections,
            now.waiting,
            now.opened,
            now.refused
        ])
    });
    let columns = [
        "Dependency",
        "In use",
        "Size",
        "Waiting",
        "Opened",
        "Refused",
    ];
    Table::new("Client pools", &columns, rows)
}

pub(super) async fn steps(client: Client) -> Vec<Step> {
    let mut steps = Vec::from_iter(client.breaker().as_ref().map(breaker_step));
    let in_progress = format!(
        "calls in progress: {}",
        client.dependency.in_progress.count()
    );
    let (state, detail) = match probe(&client).await {
        _ if client.dependency.pause_left().is_some() => {
            ((Tone::Warning, "busy"), "it asked for a pause".to_owned())
        }
        None => ((Tone::Neutral, "not probed"), in_progress),
        Some(Ok(())) => ((Tone::Good, "up"), in_progress),
        Some(Err(cause)) => ((Tone::Bad, "down"), cause),
    };
    steps.push(Step::new(client.dependency.name, state, detail));
    steps
}

fn breaker_step(breaker: &CircuitBreaker) -> Step {
    let now = breaker.metrics();
    let detail = match (now.open_for, now.failure_rate) {
        (Some(wait), _) => format!("half-open in {}", rounded(wait)),
        (None, Some(rate)) => format!("{rate:.0}% of calls fail"),
        (None, None) => "no failure rate yet".to_owned(),
    };
    Step::new("breaker", breaker_in_words(now.state), detail)
}

/// Asks the dependency itself, since an open breaker knows nothing about how it is now.
async fn probe(client: &Client) -> Option<Result<(), String>> {
    let pool = client.dependency.pool.get();
    let path = pool.settings.probe.clone()?;
    if client.dependency.pause_left().is_some() {
        return None;
    }
    let request = Request {
        path,
        ..Request::get("", &[])
    };
    Some(
        match tokio::time::timeout(UNGUARDED_TIMEOUT, exchange::send(&pool, &request, None)).await {
            Ok(Ok(response)) if response.status().is_success() => Ok(()),
            Ok(Ok(response)) => Err(format!("it answered {}", response.status())),
            Ok(Err(error)) => Err(HttpClassifier::transport_error(&error).error),
            Err(_) => Err("no answer in time".to_owned()),
        },
    )
}
