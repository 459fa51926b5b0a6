//! What the service is and has: the actuator's index, `info`, `configprops`, `mappings` and
//! `dependencies`; and `refresh`.

use axum::Router;
use axum::http::{HeaderMap, header};
use axum::routing::{get, post};
use serde_json::{Map, Value, json};

use super::{Parts, Shared, State, Tone};
use crate::config::{Property, Refresh};
use crate::extract::Json;
use crate::{ApiError, ApiResult};

/// Every actuator route, with its methods. A test checks that each one answers.
const ENDPOINTS: [(&str, &str); 27] = [
    ("GET", "health"),
    ("GET", "health/liveness"),
    ("GET", "health/readiness"),
    ("GET", "info"),
    ("GET", "prometheus"),
    ("GET", "metrics"),
    ("GET", "metrics/{name}"),
    ("GET", "loggers"),
    ("GET POST", "loggers/{name}"),
    ("GET", "configprops"),
    ("GET", "mappings"),
    ("GET", "dependencies"),
    ("POST", "refresh"),
    ("GET DELETE", "caches"),
    ("GET DELETE", "caches/{name}"),
    ("GET DELETE", "caches/{name}/{key}"),
    ("GET POST DELETE", "faults"),
    ("DELETE", "faults/{target}"),
    ("GET", "jobs"),
    ("DELETE", "jobs/deadletters/{id}"),
    ("POST", "jobs/deadletters/{id}/retry"),
    ("GET", "circuitbreakers"),
    ("POST", "circuitbreakers/{name}"),
    ("GET", "retries"),
    ("GET", "ratelimiters"),
    ("GET", "bulkheads"),
    ("GET", "timelimiters"),
];

pub(super) fn open_routes() -> Router<Shared> {
    Router::new().route("/actuator/info", get(show_info))
}

pub(super) fn routes() -> Router<Shared> {
    Router::new()
        .route("/actuator", get(show_index))
        .route("/actuator/", get(show_index))
        .route("/actuator/configprops", get(show_config))
        .route("/actuator/mappings", get(show_mappings))
        .route("/actuator/dependencies", get(show_dependencies))
        .route("/actuator/refresh", post(refresh))
}

fn endpoints() -> impl Iterator<Item = (&'static str, String)> {
    ENDPOINTS
        .into_iter()
        .map(|(methods, path)| (methods, path.to_owned()))
        .chain(super::events::paths().map(|path| ("GET", path)))
}

async fn show_index(parts: State, headers: HeaderMap) -> Json<Value> {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let scheme = text("x-forwarded-proto")
        .filter(|scheme| *scheme == "https")
        .unwrap_or("http");
    let origin = text(header::HOST.as_str())
        .map(|host| format!("{scheme}://{host}"))
        .unwrap_or_default();
    let base = format!("{origin}{}/actuator", parts.server.settings.context_path);
    let link = |href: String| json!({ "templated": href.ends_with('}') || href.contains("}/"), "href": href });
    let mut links = Map::from_iter([("self".to_owned(), link(base.clone()))]);
    links.extend(endpoints().map(|(_, path)| {
        (
            path.replace(['{', '}'], "").replace('/', "-"),
            link(format!("{base}/{path}")),
        )
    }));
    Json(json!({ "_links": links }))
}

async fn show_info(parts: State) -> Json<Value> {
    Json(json!({
        "build": { "name": parts.name, "artifact": parts.name, "version": env!("CARGO_PKG_VERSION") },
        "app": { "role": parts.role.show(), "profiles": parts.config.profiles(), "startTime": parts.started },
    }))
}

/// One bean for each top-level key, with the rest of each key flat inside it.
async fn show_config(parts: State) -> Json<Value> {
    let mut beans = json!({});
    for (key, setting) in parts.config.in_effect() {
        let (prefix, rest) = key.split_once('.').unwrap_or(("", &key));
        let bean = &mut beans[prefix];
        bean["prefix"] = prefix.into();
        bean["properties"][rest] = setting.shown().into();
        bean["inputs"][rest] = json!({ "value": setting.shown(), "origin": setting.origin.as_ref().map(ToString::to_string) });
    }
    Json(in_context(&parts, json!({ "beans": beans })))
}

async fn show_mappings(parts: State) -> Json<Value> {
    let mapping = |method: &str, path: &str, handler: &Value| {
        let conditions = json!({ "methods": [method], "patterns": [path] });
        json!({
            "predicate": format!("{{{method} [{path}]}}"),
            "handler": handler,
            "details": { "requestMappingConditions": conditions },
        })
    };
    let mut mappings = Vec::new();
    for (path, operations) in parts.api["paths"].as_object().into_iter().flatten() {
        let operations = operations.as_object().into_iter().flatten();
        mappings.extend(operations.map(|(method, operation)| {
            mapping(&method.to_uppercase(), path, &operation["operationId"])
        }));
    }
    for (methods, path) in endpoints() {
        mappings.extend(
            methods
                .split(' ')
                .map(|method| mapping(method, &format!("/actuator/{path}"), &"actuator".into())),
        );
    }
    Json(in_context(
        &parts,
        json!({ "mappings": { "dispatcherServlets": { "dispatcherServlet": mappings } } }),
    ))
}

fn in_context(parts: &Parts, content: Value) -> Value {
    json!({ "contexts": { parts.name: content } })
}

async fn show_dependencies(parts: State) -> Json<Value> {
    let dependencies: Map<_, _> = parts
        .clients
        .iter()
        .map(|client| (client.name().to_owned(), json!(client.status())))
        .collect();
    Json(json!({ "dependencies": dependencies }))
}

async fn refresh(parts: State) -> ApiResult<Json<Refresh>> {
    let config = parts.config.clone();
    let refresh = tokio::task::spawn_blocking(move || config.refresh())
        .await
        .map_err(ApiError::internal)?;
    let refresh =
        refresh.map_err(|error| ApiError::invalid(format!("nothing was changed: {error}")))?;
    let news = format!(
        "Configuration read again; settings changed: {}",
        refresh.changed.len()
    );
    tracing::info!("{news}");
    parts.monitor.feed.tell(Tone::Neutral, news);
    super::monitor::follow_policies(&parts);
    Ok(Json(refresh))
}
