//! What the service is and has: the actuator's index, `info`, `configprops` and `mappings`.

use std::future::ready;

use axum::http::{HeaderMap, header};
use axum::routing::get;
use chrono::{DateTime, Utc};
use gmap_core::Core;
use gmap_core::config::Property;
use gmap_core::report::Endpoints;
use gmap_http::extract::Json;
use serde_json::{Map, Value, json};

type Listed = [(&'static str, String)];

pub(crate) fn add_info(endpoints: &mut Endpoints, core: &Core) {
    let core = core.clone();
    let started = Utc::now();
    endpoints.add("GET", "info", get(move || ready(show_info(&core, started))));
}

/// To be called last, since it lists all routes that are in `endpoints` and `others` by then.
pub(crate) fn add_routes(
    endpoints: &mut Endpoints,
    others: &Endpoints,
    core: &Core,
    context_path: &str,
    api: &Value,
) {
    let configured = core.clone();
    endpoints.add(
        "GET",
        "configprops",
        get(move || ready(show_config(&configured))),
    );

    let own = [("GET", "mappings".to_owned())];
    let listed = [&others.listed[..], &endpoints.listed, &own].concat();
    let mappings = in_context(core, mappings(api, &listed));
    endpoints.add(
        "GET",
        "mappings",
        get(move || ready(Json(mappings.clone()))),
    );

    let context_path = context_path.to_owned();
    let index = get(move |headers: HeaderMap| ready(show_index(&listed, &context_path, &headers)));
    let router = std::mem::take(&mut endpoints.router);
    endpoints.router = router
        .route("/actuator", index.clone())
        .route("/actuator/", index);
}

fn show_index(listed: &Listed, context_path: &str, headers: &HeaderMap) -> Json<Value> {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let scheme = if text("x-forwarded-proto") == Some("https") {
        "https"
    } else {
        "http"
    };
    let origin = text(header::HOST.as_str()).map(|host| format!("{scheme}://{host}"));
    let base = format!("{}{context_path}/actuator", origin.unwrap_or_default());

    let mut links = Map::new();
    links.insert(
        "self".to_owned(),
        json!({ "templated": false, "href": base }),
    );
    for (_, path) in listed {
        let name = path.replace(['{', '}'], "").replace('/', "-");
        links.insert(
            name,
            json!({ "templated": path.contains('{'), "href": format!("{base}/{path}") }),
        );
    }
    Json(json!({ "_links": links }))
}

fn show_info(core: &Core, started: DateTime<Utc>) -> Json<Value> {
    Json(json!({
        "build": { "name": core.name, "artifact": core.name, "version": env!("CARGO_PKG_VERSION") },
        "app": { "role": core.role.show(), "profiles": core.config.profiles(), "startTime": started },
    }))
}

/// One bean for each top-level key, with the rest of each key flat inside it.
fn show_config(core: &Core) -> Json<Value> {
    let mut beans = json!({});
    for (key, setting) in core.config.in_effect() {
        let (prefix, rest) = key.split_once('.').unwrap_or(("", &key));
        let origin = setting.origin.as_ref().map(ToString::to_string);
        let bean = &mut beans[prefix];
        bean["prefix"] = prefix.into();
        bean["properties"][rest] = setting.shown().into();
        bean["inputs"][rest] = json!({ "value": setting.shown(), "origin": origin });
    }
    Json(in_context(core, json!({ "beans": beans })))
}

fn mappings(api: &Value, listed: &Listed) -> Value {
    let mut mappings = Vec::new();
    for (path, operations) in api["paths"].as_object().into_iter().flatten() {
        for (method, operation) in operations.as_object().into_iter().flatten() {
            mappings.push(mapping(
                &method.to_uppercase(),
                path,
                &operation["operationId"],
            ));
        }
    }
    for (methods, path) in listed {
        for method in methods.split(' ') {
            mappings.push(mapping(
                method,
                &format!("/actuator/{path}"),
                &"actuator".into(),
            ));
        }
    }
    json!({ "mappings": { "dispatcherServlets": { "dispatcherServlet": mappings } } })
}

fn mapping(method: &str, path: &str, handler: &Value) -> Value {
    json!({
        "predicate": format!("{{{method} [{path}]}}"),
        "handler": handler,
        "details": { "requestMappingConditions": { "methods": [method], "patterns": [path] } },
    })
}

fn in_context(core: &Core, content: Value) -> Value {
    json!({ "contexts": { core.name: content } })
}
