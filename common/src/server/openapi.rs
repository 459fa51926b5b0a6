//! The OpenAPI document and Swagger UI.

use axum::Router;
use axum::http::header;
use axum::routing::get;
use serde_json::{Value, json};
use utoipa::PartialSchema;
use utoipa::openapi::OpenApi;
use utoipa_swagger_ui::{Config, SwaggerUi};

use crate::error::{PROBLEM_JSON, Problem};

const ANY_ROUTE: [(&str, &str); 5] = [
    ("400", "The request is invalid; `detail` names the field"),
    ("429", "This tenant or address is over its limit"),
    ("500", "An internal error, or a fault switch"),
    ("503", "The service cannot serve now"),
    ("504", "The deadline passed"),
];
const WITH_BODY: [(&str, &str); 3] = [
    ("408", "The body came too slowly"),
    ("413", "The body is over 1 MiB"),
    ("415", "The body is not JSON"),
];

/// Adds to each of a service's operations the headers and answers that the server gives them all.
pub(crate) fn complete(api: &OpenApi, name: &str, context_path: &str) -> serde_json::Result<Value> {
    let mut api = serde_json::to_value(api)?;
    let description =
        format!("Watch it work at [{context_path}/admin/monitor]({context_path}/admin/monitor).");
    api["info"] =
        json!({ "title": name, "version": env!("CARGO_PKG_VERSION"), "description": description });
    api["servers"] = json!([{ "url": if context_path.is_empty() { "/" } else { context_path } }]);
    api["components"]["schemas"]["Problem"] = serde_json::to_value(Problem::schema())?;
    for (method, operation) in members(&mut api["paths"]).flat_map(|(_, path)| members(path)) {
        let mut parameters = operation["parameters"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        parameters.push(json!({
            "name": "X-Timeout-Ms", "in": "header", "schema": { "type": "integer", "minimum": 0 },
            "description": "How long you will wait. It can only shorten the deadline.",
        }));
        operation["parameters"] = parameters.into();

        let with_body = if operation.get("requestBody").is_some() {
            &WITH_BODY[..]
        } else {
            &[]
        };
        let writes = (method != "get").then_some(("403", "Sent by a page on another site"));
        let responses = &mut operation["responses"];
        for (status, description) in ANY_ROUTE.iter().chain(with_body).chain(&writes) {
            if responses[status].is_null() {
                responses[status] = json!({ "description": description });
            }
        }
        for (status, response) in members(responses).filter(|(status, _)| status.as_str() >= "400")
        {
            response["content"] =
                json!({ PROBLEM_JSON: { "schema": { "$ref": "#/components/schemas/Problem" } } });
            if status == "429" || status == "503" {
                response["headers"]["Retry-After"] =
                    json!({ "description": "Seconds to wait", "schema": { "type": "integer" } });
            }
        }
    }
    Ok(api)
}

fn members(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    object.as_object_mut().into_iter().flatten()
}

pub(super) fn routes(api: &Value, prefix: &str) -> Router {
    let (path, document) = (
        format!("{prefix}/v3/api-docs"),
        axum::body::Bytes::from(api.to_string()),
    );
    let config = Config::from(path.clone())
        .validator_url("none")
        .use_base_layout()
        .try_it_out_enabled(true);
    let swagger = SwaggerUi::new(format!("{prefix}/swagger-ui"))
        .config(config.display_request_duration(true));
    let serve = move || {
        std::future::ready((
            [(header::CONTENT_TYPE, "application/json")],
            document.clone(),
        ))
    };
    Router::from(swagger).route(&path, get(serve))
}
