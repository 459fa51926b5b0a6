//! `/actuator/health`, in Spring's shape.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use gmap_resilience::{CircuitState, PolicyKind, Registry};
use serde_json::{Map, Value, json};

use super::{Parts, Shared, State, policies};
use crate::app::Role;
use crate::config::{ConfigError, Section};
use crate::database::Availability;
use crate::extract::Json;

pub(super) struct Indicators {
    circuit_breakers: bool,
    rate_limiters: bool,
}

impl Indicators {
    pub(super) fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        Ok(Self {
            circuit_breakers: root.get("management.health.circuitbreakers.enabled", false)?,
            rate_limiters: root.get("management.health.ratelimiters.enabled", false)?,
        })
    }
}

pub(super) fn routes() -> Router<Shared> {
    Router::new()
        .route("/actuator/health", get(health))
        .route(
            "/actuator/health/liveness",
            get(async || answer(json!({ "status": "UP" }))),
        )
        .route(
            "/actuator/health/readiness",
            get(async |parts: State| answer(group("components", readiness(&parts).await))),
        )
}

async fn health(parts: State) -> (StatusCode, Json<Value>) {
    let (mut components, indicators) = (readiness(&parts).await, parts.indicators.get());
    components.insert("livenessState".to_owned(), json!({ "status": "UP" }));
    if let Some(jobs) = parts.jobs.as_ref().filter(|_| parts.role != Role::Api) {
        let health = match jobs.stall() {
            Some(stall) => json!({ "status": "DOWN", "details": { "error": stall } }),
            None => json!({ "status": "UP" }),
        };
        components.insert("jobs".to_owned(), health);
    }
    if indicators.circuit_breakers {
        components.insert(
            "circuitBreakers".to_owned(),
            circuit_breakers(parts.config.policies()),
        );
    }
    if indicators.rate_limiters {
        components.insert(
            "rateLimiters".to_owned(),
            rate_limiters(parts.config.policies()),
        );
    }
    components.sort_keys();
    let mut health = group("components", components);
    health["groups"] = json!(["liveness", "readiness"]);
    answer(health)
}

/// Dependencies are left out: without them the service still serves what it can.
async fn readiness(parts: &Parts) -> Map<String, Value> {
    let serving = parts.tasks.ready.is_cancelled() && !parts.tasks.stopping.is_cancelled();
    let availability = parts.database.availability().await;
    let db = json!({
        "status": if availability == Availability::Down { "DOWN" } else { "UP" },
        "details": { "database": "PostgreSQL", "readOnly": availability == Availability::ReadOnly },
    });
    let state = json!({ "status": if serving { "UP" } else { "OUT_OF_SERVICE" } });
    Map::from_iter([("db".to_owned(), db), ("readinessState".to_owned(), state)])
}

fn circuit_breakers(registry: &Registry) -> Value {
    let members = registry
        .circuit_breakers()
        .into_iter()
        .filter_map(|breaker| {
            let monitoring = registry
                .settings()
                .monitoring(PolicyKind::CircuitBreaker, breaker.name());
            let status = match breaker.state() {
                CircuitState::Closed => "UP",
                CircuitState::Open if monitoring.health_may_fail => "DOWN",
                CircuitState::Open => "CIRCUIT_OPEN",
                CircuitState::HalfOpen => "CIRCUIT_HALF_OPEN",
                _ => "UNKNOWN",
            };
            let health = json!({ "status": status, "details": policies::details(&breaker) });
            monitoring
                .health_indicator
                .then(|| (breaker.name().to_owned(), health))
        });
    group("details", members.collect())
}

fn rate_limiters(registry: &Registry) -> Value {
    let members = registry.rate_limiters().into_iter().filter_map(|limiter| {
        let monitoring = registry
            .settings()
            .monitoring(PolicyKind::RateLimiter, limiter.name());
        let now = limiter.metrics();
        let status = match now.next_wait > limiter.config().timeout_duration {
            _ if now.available_permissions > 0 || now.waiting == 0 => "UP",
            true if monitoring.health_may_fail => "DOWN",
            true => "RATE_LIMITED",
            false => "UNKNOWN",
        };
        let details = json!({
            "availablePermissions": now.available_permissions,
            "numberOfWaitingThreads": now.waiting,
        });
        let health = json!({ "status": status, "details": details });
        monitoring
            .health_indicator
            .then(|| (limiter.name().to_owned(), health))
    });
    group("details", members.collect())
}

fn group(key: &str, members: Map<String, Value>) -> Value {
    let mut by_severity = ["DOWN", "OUT_OF_SERVICE", "UP"].into_iter();
    let status =
        by_severity.find(|status| members.values().any(|member| member["status"] == *status));
    json!({ "status": status.unwrap_or("UNKNOWN"), key: members })
}

fn answer(health: Value) -> (StatusCode, Json<Value>) {
    let is_down = health["status"] == "DOWN" || health["status"] == "OUT_OF_SERVICE";
    (
        if is_down {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::OK
        },
        Json(health),
    )
}
