//! `/actuator/health`, in Spring's shape.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::get;
use gmap_core::Core;
use gmap_core::config::{ConfigError, Live, Section};
use gmap_core::report::{Endpoints, HealthCheck};
use gmap_http::extract::Json;
use gmap_resilience::{Label, Registry};
use serde_json::{Map, Value, json};

use crate::policies;

struct Health {
    core: Core,
    checks: Vec<HealthCheck>,
    /// The kinds of policy that `management.health` turns on.
    shown_policies: Live<Vec<Label>>,
}

type State = axum::extract::State<Arc<Health>>;

pub(crate) fn add_routes(
    endpoints: &mut Endpoints,
    core: &Core,
    checks: Vec<HealthCheck>,
) -> Result<(), ConfigError> {
    let health = Arc::new(Health {
        core: core.clone(),
        checks,
        shown_policies: core.config.live(read_shown_policies)?,
    });
    for (path, handler) in [
        ("health", get(show_health)),
        (
            "health/liveness",
            get(async || answer(json!({ "status": "UP" }))),
        ),
        ("health/readiness", get(show_readiness)),
    ] {
        endpoints.add("GET", path, handler.with_state(Arc::clone(&health)));
    }
    Ok(())
}

fn read_shown_policies(root: &Section<'_>) -> Result<Vec<Label>, ConfigError> {
    let mut shown = Vec::new();
    for label in policies::labels() {
        let key = format!("management.health.{}.enabled", label.plural.to_lowercase());
        if label.has_health && root.get(&key, false)? {
            shown.push(label);
        }
    }
    Ok(shown)
}

async fn show_health(health: State) -> (StatusCode, Json<Value>) {
    let mut components = health.components(|_| true).await;
    components.insert("livenessState".to_owned(), json!({ "status": "UP" }));
    for label in health.shown_policies.get().iter() {
        components.insert(
            label.plural.to_owned(),
            of_policies(health.core.config.policies(), *label),
        );
    }
    components.sort_keys();
    let mut all = group("components", components);
    all["groups"] = json!(["liveness", "readiness"]);
    answer(all)
}

/// Dependencies are left out: without them the service still serves what it can.
async fn show_readiness(health: State) -> (StatusCode, Json<Value>) {
    let components = health.components(|check| check.decides_readiness).await;
    answer(group("components", components))
}

impl Health {
    async fn components(&self, is_wanted: fn(&HealthCheck) -> bool) -> Map<String, Value> {
        let mut components = Map::new();
        for check in &self.checks {
            if is_wanted(check) {
                components.insert(check.name.to_owned(), (check.health)().await);
            }
        }
        let lifecycle = self.core.lifecycle();
        let is_serving = lifecycle.is_ready() && !lifecycle.is_draining();
        let status = if is_serving { "UP" } else { "OUT_OF_SERVICE" };
        components.insert("readinessState".to_owned(), json!({ "status": status }));
        components
    }
}

fn of_policies(registry: &Registry, label: Label) -> Value {
    let mut members = Map::new();
    for snapshot in policies::snapshots(registry, label) {
        if let Some(status) = snapshot.health {
            let details = Value::from_iter(snapshot.details);
            members.insert(
                snapshot.name,
                json!({ "status": status, "details": details }),
            );
        }
    }
    group("details", members)
}

/// A group has the worst status of its members.
fn group(key: &str, members: Map<String, Value>) -> Value {
    let is_present = |status: &&str| members.values().any(|member| member["status"] == *status);
    let status = ["DOWN", "OUT_OF_SERVICE", "UP"]
        .into_iter()
        .find(is_present);
    json!({ "status": status.unwrap_or("UNKNOWN"), key: members })
}

fn answer(health: Value) -> (StatusCode, Json<Value>) {
    let status = match health["status"].as_str() {
        Some("DOWN" | "OUT_OF_SERVICE") => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::OK,
    };
    (status, Json(health))
}
