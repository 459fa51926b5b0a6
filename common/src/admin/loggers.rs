//! `/actuator/loggers`: reads and sets log levels.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Shared;
use crate::extract::{Json, Path};
use crate::input::Name;
use crate::telemetry::logging::{self, EXPECTED_LEVEL, Levels, ROOT};
use crate::{ApiError, ApiResult};

pub(super) fn routes() -> Router<Shared> {
    let find = async |Path(name): Path<Name>| {
        Json(describe(&logging::levels(), &logging::logger_name(&name)))
    };
    Router::new()
        .route("/actuator/loggers", get(list_loggers))
        .route("/actuator/loggers/{name}", get(find).post(set_level))
}

async fn list_loggers() -> Json<Value> {
    let levels = logging::levels();
    let loggers: Map<_, _> = levels
        .keys()
        .map(|name| (name.clone(), describe(&levels, name)))
        .collect();
    Json(
        json!({ "levels": ["OFF", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"], "loggers": loggers, "groups": {} }),
    )
}

fn describe(levels: &Levels, name: &str) -> Value {
    let level = |name: &str| {
        levels
            .get(name)
            .map(|level| level.to_string().to_uppercase())
    };
    // In sorted order, the longest prefix comes last.
    let nearest = levels
        .keys()
        .rfind(|logger| name.starts_with(logger.as_str()))
        .map_or(ROOT, String::as_str);
    json!({ "configuredLevel": level(name), "effectiveLevel": level(nearest) })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    configured_level: Option<String>,
}

async fn set_level(Path(name): Path<Name>, Json(change): Json<Change>) -> ApiResult<StatusCode> {
    let unknown =
        || ApiError::invalid(format!("configuredLevel: must be null or {EXPECTED_LEVEL}"));
    let level = change
        .configured_level
        .map(|text| logging::parse_level(&text).ok_or_else(unknown))
        .transpose()?;
    let is_set = logging::set_level(&logging::logger_name(&name), level);
    is_set
        .then_some(StatusCode::NO_CONTENT)
        .ok_or_else(|| ApiError::invalid("name: too many loggers have a level"))
}
