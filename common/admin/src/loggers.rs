//! `/actuator/loggers`: reads and sets log levels.

use axum::http::StatusCode;
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use gmap_core::report::Endpoints;
use gmap_core::telemetry::logging::{self, EXPECTED_LEVEL, Levels, ROOT};
use gmap_core::{ApiError, ApiResult};
use gmap_http::extract::{Json, Path};
use gmap_http::input::Name;

pub(crate) fn add_routes(endpoints: &mut Endpoints) {
    endpoints.add("GET", "loggers", get(list_loggers));
    endpoints.add(
        "GET POST",
        "loggers/{name}",
        get(find_logger).post(set_level),
    );
}

async fn find_logger(Path(name): Path<Name>) -> Json<Value> {
    Json(describe(&logging::levels(), &logging::logger_name(&name)))
}

async fn list_loggers() -> Json<Value> {
    let levels = logging::levels();
    let loggers: Map<_, _> = levels
        .keys()
        .map(|name| (name.clone(), describe(&levels, name)))
        .collect();
    Json(json!({
        "levels": ["OFF", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"],
        "loggers": loggers,
        "groups": {},
    }))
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
    if !logging::set_level(&logging::logger_name(&name), level) {
        return Err(ApiError::invalid("name: too many loggers have a level"));
    }
    Ok(StatusCode::NO_CONTENT)
}
