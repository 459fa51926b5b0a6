//! Resilience4j's event routes, and the breakers' event stream.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use chrono::{DateTime, Utc};
use futures_util::{StreamExt, stream};
use gmap_resilience::{
    BulkheadEvent, CircuitBreakerEvent, Event, RateLimiterEvent, RetryEvent, TimeLimiterEvent,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Parts, Shared, State, policies};
use crate::extract::{Json, Path};
use crate::in_flight::InFlight;
use crate::{ApiError, ApiResult};

const MAX_STREAMS: usize = 100;
static STREAMS: InFlight = InFlight::new();

pub(super) fn routes() -> Router<Shared> {
    endpoints().fold(Router::new(), |router, (path, handler)| {
        router.route(&format!("/actuator/{path}"), handler)
    })
}

pub(super) fn paths() -> impl Iterator<Item = String> {
    endpoints().map(|(path, _)| path)
}

fn endpoints() -> impl Iterator<Item = (String, MethodRouter<Shared>)> {
    macro_rules! recent {
        ($parts:ident => $policies:expr) => {
            list(|$parts: &Parts| {
                $policies
                    .iter()
                    .flat_map(|policy| policy.events().recent())
                    .collect()
            })
        };
    }
    let lists = [
        (
            "circuitbreakerevents",
            recent!(parts => parts.config.policies().circuit_breakers()),
        ),
        (
            "retryevents",
            recent!(parts => parts.config.policies().retries()),
        ),
        (
            "ratelimiterevents",
            recent!(parts => parts.config.policies().rate_limiters()),
        ),
        (
            "timelimiterevents",
            recent!(parts => parts.config.policies().time_limiters()),
        ),
        (
            "bulkheadevents",
            recent!(parts => policies::bulkheads(parts)),
        ),
        ("streamcircuitbreakerevents", get(stream_events)),
    ];
    lists.into_iter().flat_map(|(name, handler)| {
        ["", "/{name}", "/{name}/{eventType}"]
            .map(|filter| (format!("{name}{filter}"), handler.clone()))
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Filter {
    name: Option<String>,
    event_type: Option<String>,
}

impl Filter {
    fn show<K: Kind>(&self, event: &Event<K>) -> Option<Value> {
        let (kind, fields) = event.kind.describe();
        let wanted = self.name.as_deref().is_none_or(|name| name == &*event.name)
            && self
                .event_type
                .as_deref()
                .is_none_or(|wanted| wanted.eq_ignore_ascii_case(kind));
        let time = DateTime::<Utc>::from(event.time)
            .format("%Y-%m-%dT%H:%M:%S%.6fZ[Etc/UTC]")
            .to_string();
        let mut shown =
            json!({ format!("{}Name", K::POLICY): event.name, "type": kind, "creationTime": time });
        fields
            .into_iter()
            .for_each(|(key, value)| shown[key] = value);
        wanted.then_some(shown)
    }
}

fn list<K: Kind>(recent: fn(&Parts) -> Vec<Event<K>>) -> MethodRouter<Shared> {
    get(async move |parts: State, Path(filter): Path<Filter>| {
        let mut events = recent(&parts);
        events.sort_by_key(|event| event.time);
        let shown: Vec<_> = events
            .iter()
            .filter_map(|event| filter.show(event))
            .collect();
        Json(json!({ format!("{}Events", K::POLICY): shown }))
    })
}

/// It ends at shutdown, which it would otherwise hold up.
async fn stream_events(parts: State, Path(filter): Path<Filter>) -> ApiResult<Response> {
    let too_many = || {
        ApiError::unavailable(
            "overloaded",
            "too many event streams are open",
            Duration::from_secs(5),
        )
    };
    let slot = STREAMS.try_enter(MAX_STREAMS).ok_or_else(too_many)?;
    let subscriptions = parts
        .config
        .policies()
        .circuit_breakers()
        .into_iter()
        .map(|breaker| {
            stream::unfold(breaker.events().subscribe(), async |mut events| {
                Some((events.next().await?, events))
            })
            .boxed()
        });
    let events = stream::select_all(subscriptions).filter_map(move |event| {
        let _held = &slot;
        let named = |shown: Value| {
            sse::Event::default()
                .id(event.name.escape_debug().to_string())
                .event(event.kind.describe().0)
                .data(shown.to_string())
        };
        std::future::ready(filter.show(&event).map(named))
    });
    let events = events
        .chain(stream::pending())
        .take_until(parts.tasks.stopping.clone().cancelled_owned());
    Ok(Sse::new(events.map(Ok::<_, Infallible>))
        .keep_alive(KeepAlive::new().interval(Duration::from_secs(1)))
        .into_response())
}

/// One policy's events, as the actuator shows them.
trait Kind: Send + Sync + 'static {
    const POLICY: &'static str;

    /// The event's type, and its own fields.
    fn describe(&self) -> (&'static str, Vec<(&'static str, Value)>);
}

impl Kind for CircuitBreakerEvent {
    const POLICY: &'static str = "circuitBreaker";

    fn describe(&self) -> (&'static str, Vec<(&'static str, Value)>) {
        let (kind, error, duration, transition) = match self {
            Self::Success { duration, .. } => ("SUCCESS", None, Some(duration), None),
            Self::Error {
                duration, error, ..
            } => ("ERROR", Some(error), Some(duration), None),
            Self::IgnoredError {
                duration, error, ..
            } => ("IGNORED_ERROR", Some(error), Some(duration), None),
            Self::NotPermitted => ("NOT_PERMITTED", None, None, None),
            Self::StateTransition { from, to, .. } => (
                "STATE_TRANSITION",
                None,
                None,
                Some(format!("{from}_TO_{to}")),
            ),
            Self::Reset => ("RESET", None, None, None),
            Self::FailureRateExceeded { .. } => ("FAILURE_RATE_EXCEEDED", None, None, None),
            Self::SlowCallRateExceeded { .. } => ("SLOW_CALL_RATE_EXCEEDED", None, None, None),
            _ => ("OTHER", None, None, None),
        };
        let millis = duration.map(|duration| duration.as_millis() as u64);
        (
            kind,
            vec![
                ("errorMessage", json!(error)),
                ("durationInMs", json!(millis)),
                ("stateTransition", json!(transition)),
            ],
        )
    }
}

impl Kind for RetryEvent {
    const POLICY: &'static str = "retry";

    fn describe(&self) -> (&'static str, Vec<(&'static str, Value)>) {
        let (kind, error, attempts) = match self {
            Self::Retry {
                attempts, error, ..
            } => ("RETRY", Some(error), *attempts),
            Self::Success {
                attempts, error, ..
            } => ("SUCCESS", Some(error), *attempts),
            Self::Error {
                attempts, error, ..
            } => ("ERROR", Some(error), *attempts),
            Self::IgnoredError { error, .. } => ("IGNORED_ERROR", Some(error), 0),
            _ => ("OTHER", None, 0),
        };
        (
            kind,
            vec![
                ("errorMessage", json!(error)),
                ("numberOfAttempts", json!(attempts)),
            ],
        )
    }
}

macro_rules! plain_kind {
    ($event:ident, $policy:literal, $($variant:ident => $name:literal),+) => {
        impl Kind for $event {
            const POLICY: &'static str = $policy;

            fn describe(&self) -> (&'static str, Vec<(&'static str, Value)>) {
                (match self { $(Self::$variant => $name,)+ _ => "OTHER" }, Vec::new())
            }
        }
    };
}

plain_kind!(
    RateLimiterEvent,
    "rateLimiter",
    SuccessfulAcquire => "SUCCESSFUL_ACQUIRE",
    FailedAcquire => "FAILED_ACQUIRE",
    Drained => "DRAINED"
);
plain_kind!(
    BulkheadEvent,
    "bulkhead",
    CallPermitted => "CALL_PERMITTED",
    CallRejected => "CALL_REJECTED",
    CallFinished => "CALL_FINISHED"
);
plain_kind!(TimeLimiterEvent, "timeLimiter", Success => "SUCCESS", Timeout => "TIMEOUT", Error => "ERROR");
