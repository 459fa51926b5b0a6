//! Resilience4j's routes that list policies and move a breaker.

use axum::Router;
use axum::routing::{get, post};
use gmap_resilience::{Bulkhead, CircuitBreaker, CircuitState, RateLimiter, Retry, TimeLimiter};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Shared, State};
use crate::extract::{Json, Path};
use crate::{ApiError, ApiResult};

pub(super) fn routes() -> Router<Shared> {
    Router::new()
        .route("/actuator/circuitbreakers", get(list_breakers))
        .route("/actuator/circuitbreakers/{name}", post(update_breaker))
        .route(
            "/actuator/retries",
            get(async |parts: State| {
                names("retries", &parts.config.policies().retries(), Retry::name)
            }),
        )
        .route(
            "/actuator/ratelimiters",
            get(async |parts: State| {
                names(
                    "rateLimiters",
                    &parts.config.policies().rate_limiters(),
                    RateLimiter::name,
                )
            }),
        )
        .route(
            "/actuator/timelimiters",
            get(async |parts: State| {
                names(
                    "timeLimiters",
                    &parts.config.policies().time_limiters(),
                    TimeLimiter::name,
                )
            }),
        )
        .route(
            "/actuator/bulkheads",
            get(async |parts: State| names("bulkheads", &bulkheads(&parts), Bulkhead::name)),
        )
}

/// Of both kinds.
pub(super) fn bulkheads(parts: &super::Parts) -> Vec<Bulkhead> {
    [
        parts.config.policies().bulkheads(),
        parts.config.policies().queued_bulkheads(),
    ]
    .concat()
}

fn names<P>(key: &str, policies: &[P], name: fn(&P) -> &str) -> Json<Value> {
    let mut names: Vec<_> = policies.iter().map(name).collect();
    names.sort_unstable();
    Json(json!({ key: names }))
}

async fn list_breakers(parts: State) -> Json<Value> {
    let breakers = parts.config.policies().circuit_breakers();
    let breakers: Map<_, _> = breakers
        .iter()
        .map(|breaker| (breaker.name().to_owned(), details(breaker)))
        .collect();
    Json(json!({ "circuitBreakers": breakers }))
}

pub(super) fn details(breaker: &CircuitBreaker) -> Value {
    let (now, config) = (breaker.metrics(), breaker.config());
    // `Debug` writes a float as Java does, with at least one decimal.
    let percent = |rate: Option<f32>| format!("{:?}%", rate.unwrap_or(-1.0));
    json!({
        "failureRate": percent(now.failure_rate),
        "slowCallRate": percent(now.slow_call_rate),
        "failureRateThreshold": percent(Some(config.failure_rate_threshold)),
        "slowCallRateThreshold": percent(Some(config.slow_call_rate_threshold)),
        "bufferedCalls": now.buffered_calls,
        "failedCalls": now.failed_calls,
        "slowCalls": now.slow_calls,
        "slowFailedCalls": now.slow_failed_calls,
        "notPermittedCalls": now.not_permitted_calls,
        "state": now.state.to_string(),
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Update {
    update_state: String,
}

async fn update_breaker(
    parts: State,
    Path(name): Path<String>,
    Json(update): Json<Update>,
) -> ApiResult<Json<Value>> {
    let breaker = parts
        .config
        .policies()
        .circuit_breakers()
        .into_iter()
        .find(|breaker| breaker.name() == name);
    let breaker = breaker.ok_or_else(|| {
        ApiError::not_found(
            "no-such-breaker",
            "there is no circuit breaker of this name",
        )
    })?;
    breaker.transition_to(
        match update
            .update_state
            .to_uppercase()
            .replace('-', "_")
            .as_str()
        {
            "CLOSE" => CircuitState::Closed,
            "FORCE_OPEN" => CircuitState::ForcedOpen,
            "DISABLE" => CircuitState::Disabled,
            _ => {
                return Err(ApiError::invalid(
                    "updateState: must be CLOSE, FORCE_OPEN or DISABLE",
                ));
            }
        },
    );
    let message = format!("{name} state has been changed successfully");
    Ok(Json(
        json!({ "circuitBreakerName": name, "currentState": breaker.state().to_string(), "message": message }),
    ))
}
