//! `/actuator/faults`: switches faults on and off.

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{delete, get};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Parts, Shared, State, Tone};
use crate::config::Property;
use crate::extract::{Json, Path};
use crate::faults::{Fault, Switch};
use crate::{ApiError, ApiResult};

const LONGEST: Duration = Duration::from_secs(3600);

pub(super) fn routes() -> Router<Shared> {
    Router::new()
        .route(
            "/actuator/faults",
            get(async |parts: State| Json(describe(&parts)))
                .post(switch_on)
                .delete(switch_all_off),
        )
        .route("/actuator/faults/{target}", delete(switch_off))
}

pub(super) fn describe(parts: &Parts) -> Value {
    let switches = parts.faults.all();
    let active = switches.iter().filter_map(|(target, switch)| {
        let fault = switch.active()?;
        Some(json!({
            "target": target,
            "latency": fault.latency.as_millis() as u64,
            "errorRate": fault.error_rate,
            "hang": fault.hang,
            "expiresIn": (fault.until - Instant::now()).as_millis() as u64,
            "description": in_words(fault),
        }))
    });
    json!({
        "enabled": parts.faults_enabled,
        "targets": Vec::from_iter(switches.keys()),
        "faults": Value::from_iter(active),
    })
}

/// Durations are milliseconds, or text as in the YAML.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct NewFault {
    target: String,
    latency: Option<Value>,
    #[serde(default)]
    error_rate: f64,
    #[serde(default)]
    hang: bool,
    duration: Option<Value>,
}

async fn switch_on(parts: State, Json(new): Json<NewFault>) -> ApiResult<Json<Value>> {
    if !parts.faults_enabled {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "faults-disabled",
            "fault switches are off; see gmap.faults.enabled",
        ));
    }
    let switch = switch(&parts, &new.target)?;
    let latency = duration("latency", new.latency)?.unwrap_or_default();
    let lasts = duration("duration", new.duration)?.unwrap_or(Duration::from_secs(60));
    if !(0.0..=1.0).contains(&new.error_rate) {
        return Err(ApiError::invalid(
            "errorRate: must be from 0 to 1; 0.3 fails three calls in ten",
        ));
    }
    if latency.is_zero() && new.error_rate == 0.0 && !new.hang {
        return Err(ApiError::invalid(
            "body: must give a latency, an errorRate or hang",
        ));
    }
    let fault = Fault {
        latency,
        error_rate: new.error_rate,
        hang: new.hang,
        until: Instant::now() + lasts,
    };
    switch.set(Some(fault));
    let news = format!(
        "Fault on {} for {}: {}",
        new.target,
        lasts.show(),
        in_words(fault)
    );
    tracing::warn!("{news}");
    parts.monitor.feed.tell(Tone::Warning, news);
    Ok(Json(describe(&parts)))
}

async fn switch_off(parts: State, Path(target): Path<String>) -> ApiResult<StatusCode> {
    clear(&parts, &target, &switch(&parts, &target)?);
    Ok(StatusCode::NO_CONTENT)
}

async fn switch_all_off(parts: State) -> StatusCode {
    parts
        .faults
        .all()
        .iter()
        .for_each(|(target, switch)| clear(&parts, target, switch));
    StatusCode::NO_CONTENT
}

fn clear(parts: &Parts, target: &str, switch: &Switch) {
    if switch.active().is_some() {
        switch.set(None);
        parts
            .monitor
            .feed
            .tell(Tone::Good, format!("Fault on {target} switched off"));
    }
}

fn switch(parts: &Parts, target: &str) -> ApiResult<Switch> {
    let mut switches = parts.faults.all();
    let targets = Vec::from_iter(switches.keys().cloned()).join(", ");
    switches
        .remove(target)
        .ok_or_else(|| ApiError::invalid(format!("target: must be one of {targets}")))
}

fn duration(field: &str, value: Option<Value>) -> ApiResult<Option<Duration>> {
    let parse = |value: Value| {
        let duration = Duration::parse(
            &value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned),
        )
        .ok();
        let invalid = || {
            ApiError::invalid(format!(
                "{field}: must be milliseconds, or text such as \"30s\", of at most 1h"
            ))
        };
        duration
            .filter(|duration| *duration <= LONGEST)
            .ok_or_else(invalid)
    };
    value.map(parse).transpose()
}

fn in_words(fault: Fault) -> String {
    let effects = [
        fault.hang.then(|| "hangs".to_owned()),
        (!fault.latency.is_zero()).then(|| format!("{} slower", fault.latency.show())),
        (fault.error_rate > 0.0).then(|| format!("{:.0}% errors", fault.error_rate * 100.0)),
    ];
    effects.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
