//! Resilience4j's event routes, and the breakers' event stream.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use axum::extract::State;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use chrono::{DateTime, Utc};
use futures_util::{StreamExt, stream};
use gmap_core::in_flight::InFlight;
use gmap_core::report::Endpoints;
use gmap_core::{ApiError, ApiResult, Core};
use gmap_http::extract::{Json, Path};
use gmap_resilience::{Label, PolicyEvent, PolicyKind, Registry};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::policies;

const MAX_STREAMS: usize = 100;
static STREAMS: InFlight = InFlight::new();

pub(crate) fn add_routes(endpoints: &mut Endpoints, core: &Core) {
    let mut add_with_filters = |path: &str, handler: MethodRouter| {
        for filter in ["", "/{name}", "/{name}/{eventType}"] {
            endpoints.add("GET", &format!("{path}{filter}"), handler.clone());
        }
    };
    for label in policies::labels() {
        let registry = core.config.policies().clone();
        let handler = get(move |Path(filter)| ready(list_events(&registry, label, &filter)));
        add_with_filters(&format!("{}events", label.singular.to_lowercase()), handler);
    }
    add_with_filters(
        "streamcircuitbreakerevents",
        get(stream_events).with_state(core.clone()),
    );
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Filter {
    name: Option<String>,
    event_type: Option<String>,
}

impl Filter {
    fn wants(&self, event: &PolicyEvent) -> bool {
        let has_name = self.name.as_deref().is_none_or(|name| name == &*event.name);
        let wanted_type = self.event_type.as_deref();
        has_name && wanted_type.is_none_or(|wanted| wanted.eq_ignore_ascii_case(event.event_type))
    }
}

fn to_json(event: &PolicyEvent, label: Label) -> Value {
    let time = DateTime::<Utc>::from(event.time).format("%Y-%m-%dT%H:%M:%S%.6fZ[Etc/UTC]");
    let mut shown = json!({
        format!("{}Name", label.singular): event.name,
        "type": event.event_type,
        "creationTime": time.to_string(),
    });
    for (key, value) in &event.fields {
        shown[key] = value.clone();
    }
    shown
}

fn list_events(registry: &Registry, label: Label, filter: &Filter) -> Json<Value> {
    let mut events: Vec<_> = policies::kinds(label)
        .flat_map(|kind| registry.recent_events(kind))
        .collect();
    events.retain(|event| filter.wants(event));
    events.sort_by_key(|event| event.time);
    let shown: Vec<_> = events.iter().map(|event| to_json(event, label)).collect();
    Json(json!({ format!("{}Events", label.singular): shown }))
}

/// It ends at shutdown, which it would otherwise hold up.
async fn stream_events(
    State(core): State<Core>,
    Path(filter): Path<Filter>,
) -> ApiResult<Response> {
    let Some(slot) = STREAMS.try_enter(MAX_STREAMS) else {
        return Err(ApiError::unavailable(
            "overloaded",
            "too many event streams are open",
            Duration::from_secs(5),
        ));
    };
    let breakers = core.config.policies().circuit_breakers();
    let subscriptions = breakers.iter().map(|breaker| {
        let subscription = breaker.events().subscribe();
        stream::unfold(subscription, async |mut events| {
            Some((events.next().await?, events))
        })
        .boxed()
    });
    let events = stream::select_all(subscriptions)
        .map(|event| PolicyEvent::from(&event))
        .filter(move |event| ready(filter.wants(event)))
        .map(move |event| {
            let _held_until_the_stream_ends = &slot;
            Ok::<_, Infallible>(to_server_sent(&event))
        })
        .chain(stream::pending())
        .take_until(core.lifecycle().stopping().cancelled_owned());
    let keep_alive = KeepAlive::new().interval(Duration::from_secs(1));
    Ok(Sse::new(events).keep_alive(keep_alive).into_response())
}

fn to_server_sent(event: &PolicyEvent) -> sse::Event {
    sse::Event::default()
        .id(event.name.escape_debug().to_string())
        .event(event.event_type)
        .data(to_json(event, PolicyKind::CircuitBreaker.label()).to_string())
}
