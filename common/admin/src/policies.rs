//! Resilience4j's routes that list policies and move a breaker.

use std::future::ready;

use axum::extract::State;
use axum::routing::{get, post};
use gmap_core::report::Endpoints;
use gmap_core::{ApiError, ApiResult};
use gmap_http::extract::{Json, Path};
use gmap_resilience::{CircuitState, Label, PolicyKind, Registry, Snapshot};
use serde::Deserialize;
use serde_json::{Value, json};

/// Each once, although several kinds may have the same.
pub(crate) fn labels() -> Vec<Label> {
    let mut labels: Vec<_> = PolicyKind::all().map(PolicyKind::label).collect();
    labels.dedup();
    labels
}

pub(crate) fn kinds(label: Label) -> impl Iterator<Item = PolicyKind> {
    PolicyKind::all().filter(move |kind| kind.label() == label)
}

pub(crate) fn snapshots(registry: &Registry, label: Label) -> Vec<Snapshot> {
    kinds(label)
        .flat_map(|kind| registry.snapshots(kind))
        .collect()
}

pub(crate) fn add_routes(endpoints: &mut Endpoints, registry: &Registry) {
    for label in labels() {
        let registry = registry.clone();
        endpoints.add(
            "GET",
            &label.plural.to_lowercase(),
            get(move || ready(list(&registry, label))),
        );
    }
    endpoints.add(
        "POST",
        "circuitbreakers/{name}",
        post(update_breaker).with_state(registry.clone()),
    );
}

/// As in Resilience4j, breakers come with their details, and all others with only their names.
fn list(registry: &Registry, label: Label) -> Json<Value> {
    let mut snapshots = snapshots(registry, label);
    snapshots.sort_by(|a, b| a.name.cmp(&b.name));
    let snapshots = snapshots.into_iter();
    let listed = if label == PolicyKind::CircuitBreaker.label() {
        Value::from_iter(
            snapshots.map(|snapshot| (snapshot.name, Value::from_iter(snapshot.details))),
        )
    } else {
        Value::from_iter(snapshots.map(|snapshot| snapshot.name))
    };
    Json(json!({ label.plural: listed }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Update {
    update_state: String,
}

async fn update_breaker(
    State(registry): State<Registry>,
    Path(name): Path<String>,
    Json(update): Json<Update>,
) -> ApiResult<Json<Value>> {
    let breakers = registry.circuit_breakers();
    let Some(breaker) = breakers.iter().find(|breaker| breaker.name() == name) else {
        return Err(ApiError::not_found(
            "no-such-breaker",
            "there is no circuit breaker of this name",
        ));
    };
    let state = match update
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
    };
    breaker.transition_to(state);
    Ok(Json(json!({
        "circuitBreakerName": name,
        "currentState": breaker.state().to_string(),
        "message": format!("{name} state has been changed successfully"),
    })))
}
