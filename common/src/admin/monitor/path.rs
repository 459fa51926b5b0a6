//! The way of a request through the system, with each part's state.

use futures_util::future::join_all;
use gmap_resilience::CircuitBreaker;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Tone;
use super::feed::{rounded, state_in_words};
use crate::admin::Parts;
use crate::client::{Client, Request};
use crate::database::Availability;

#[derive(Serialize)]
pub(super) struct Step {
    name: String,
    tone: Tone,
    state: &'static str,
    detail: String,
}

fn step(name: &str, (tone, state): (Tone, &'static str), detail: String) -> Step {
    Step {
        name: name.to_owned(),
        tone,
        state,
        detail,
    }
}

pub(super) async fn steps(parts: &Parts) -> Vec<Step> {
    let (dependencies, availability) = tokio::join!(
        join_all(parts.clients.iter().map(dependency)),
        parts.database.availability()
    );
    let in_flight = parts.server.shedder.in_flight.count();
    let is_shedding = parts
        .server
        .shedder
        .status()
        .iter()
        .any(|(_, watermark, _)| (1..=in_flight).contains(watermark));
    let service = match (parts.server.require_ready(), availability) {
        (Err(_), _) => (Tone::Waiting, "starting"),
        (_, Availability::Down) => (Tone::Bad, "not ready"),
        _ if is_shedding => (Tone::Warning, "shedding"),
        _ => (Tone::Good, "up"),
    };
    let recent = parts.monitor.timeline.answered_in_last(10);
    let client = if recent > 0 || in_flight > 0 {
        (Tone::Good, "sending")
    } else {
        (Tone::Neutral, "idle")
    };
    let in_use: u32 = parts
        .database
        .status()
        .iter()
        .map(|share| share.in_use)
        .sum();
    let database = match availability {
        Availability::Up => (Tone::Good, "up"),
        Availability::ReadOnly => (Tone::Warning, "read-only"),
        Availability::Down => (Tone::Bad, "down"),
    };

    let mut steps = vec![
        step(
            "client",
            client,
            format!("{recent} answered in the last 10s"),
        ),
        step(parts.name, service, format!("{in_flight} in progress")),
    ];
    steps.extend(dependencies.into_iter().flatten());
    steps.push(step(
        "Postgres",
        database,
        format!("connections in use: {in_use}"),
    ));
    steps
}

/// Asked directly, since an open breaker knows nothing about how the dependency is now.
async fn dependency(client: &Client) -> Vec<Step> {
    let breaker = client.breaker().map(|breaker| {
        let now = breaker.metrics();
        let detail = match (now.open_for, now.failure_rate) {
            (Some(wait), _) => format!("half-open in {}", rounded(wait)),
            (None, Some(rate)) => format!("{rate:.0}% of calls fail"),
            (None, None) => "no failure rate yet".to_owned(),
        };
        step("breaker", state_in_words(now.state), detail)
    });
    let answer = client
        .send_unguarded::<IgnoredAny>(&Request::get("/actuator/health/liveness", &[]))
        .await;
    let status = client.status();
    let (state, detail) = match answer {
        Ok(_) => (
            (Tone::Good, "up"),
            format!("calls in progress: {}", status.in_progress),
        ),
        Err(cause) if status.paused_for_ms.is_some() => ((Tone::Warning, "busy"), cause),
        Err(cause) => ((Tone::Bad, "down"), cause),
    };
    breaker
        .into_iter()
        .chain([step(client.name(), state, detail)])
        .collect()
}

pub(super) fn breakers(parts: &Parts) -> Vec<Value> {
    let describe = |breaker: &CircuitBreaker| {
        let now = breaker.metrics();
        let (tone, state) = state_in_words(now.state);
        json!({
            "name": breaker.name(),
            "purpose": parts.added.purposes.get(breaker.name()),
            "tone": tone,
            "state": state,
            "failureRate": now.failure_rate,
            "calls": now.buffered_calls,
            "sinceLastTrip": now.since_last_opening.map(|time| time.as_secs_f64()),
            "halfOpenIn": now.open_for.map(|time| time.as_secs_f64()),
        })
    };
    parts
        .config
        .policies()
        .circuit_breakers()
        .iter()
        .map(describe)
        .collect()
}
