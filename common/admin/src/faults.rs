//! `/actuator/faults`: switches faults on and off.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{delete, get};
use gmap_core::config::{ConfigError, Property};
use gmap_core::faults::{Fault, Faults, Switch};
use gmap_core::report::{Endpoints, Tone};
use gmap_core::{ApiError, ApiResult, Core};
use gmap_http::extract::{Json, Path};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::monitor::Feed;

const LONGEST: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(crate) struct FaultSwitches {
    faults: Faults,
    are_enabled: bool,
    feed: Feed,
}

impl FaultSwitches {
    pub(crate) fn new(core: &Core, feed: &Feed) -> Result<Self, ConfigError> {
        Ok(Self {
            faults: core.faults.clone(),
            are_enabled: core
                .config
                .fixed(|root| root.get("gmap.faults.enabled", false))?,
            feed: feed.clone(),
        })
    }

    pub(crate) fn add_routes(&self, endpoints: &mut Endpoints) {
        let all = get(list_faults).post(switch_on).delete(switch_all_off);
        endpoints.add("GET POST DELETE", "faults", all.with_state(self.clone()));
        endpoints.add(
            "DELETE",
            "faults/{target}",
            delete(switch_off).with_state(self.clone()),
        );
    }

    pub(crate) fn describe(&self) -> Value {
        let switches = self.faults.all();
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
            "enabled": self.are_enabled,
            "targets": Vec::from_iter(switches.keys()),
            "faults": Value::from_iter(active),
        })
    }

    fn named(&self, target: &str) -> ApiResult<Switch> {
        let mut switches = self.faults.all();
        let targets = Vec::from_iter(switches.keys().cloned()).join(", ");
        switches
            .remove(target)
            .ok_or_else(|| ApiError::invalid(format!("target: must be one of {targets}")))
    }

    fn clear(&self, target: &str, switch: &Switch) {
        if switch.active().is_some() {
            switch.set(None);
            self.feed
                .tell(Tone::Good, format!("Fault on {target} switched off"));
        }
    }
}

async fn list_faults(switches: State<FaultSwitches>) -> Json<Value> {
    Json(switches.describe())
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

async fn switch_on(
    switches: State<FaultSwitches>,
    Json(new): Json<NewFault>,
) -> ApiResult<Json<Value>> {
    if !switches.are_enabled {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "faults-disabled",
            "fault switches are off; see gmap.faults.enabled",
        ));
    }
    let switch = switches.named(&new.target)?;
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
    switches.feed.tell(Tone::Warning, news);
    Ok(Json(switches.describe()))
}

async fn switch_off(
    switches: State<FaultSwitches>,
    Path(target): Path<String>,
) -> ApiResult<StatusCode> {
    switches.clear(&target, &switches.named(&target)?);
    Ok(StatusCode::NO_CONTENT)
}

async fn switch_all_off(switches: State<FaultSwitches>) -> StatusCode {
    for (target, switch) in switches.faults.all() {
        switches.clear(&target, &switch);
    }
    StatusCode::NO_CONTENT
}

fn duration(field: &str, value: Option<Value>) -> ApiResult<Option<Duration>> {
    let text = match value {
        None => return Ok(None),
        Some(Value::String(text)) => text,
        Some(number) => number.to_string(),
    };
    match Duration::parse(&text) {
        Ok(duration) if duration <= LONGEST => Ok(Some(duration)),
        _ => Err(ApiError::invalid(format!(
            "{field}: must be milliseconds, or text such as \"30s\", of at most 1h"
        ))),
    }
}

fn in_words(fault: Fault) -> String {
    let effects = [
        fault.hang.then(|| "hangs".to_owned()),
        (!fault.latency.is_zero()).then(|| format!("{} slower", fault.latency.show())),
        (fault.error_rate > 0.0).then(|| format!("{:.0}% errors", fault.error_rate * 100.0)),
    ];
    effects.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
