//! Passes on a third party's forecast, through a retry, a circuit breaker and a time limiter.

use std::process::ExitCode;

use axum::extract::State;
use gmap_common::client::{Client, Request};
use gmap_common::extract::{Json, Path};
use gmap_common::{ApiError, ApiResult, ServiceBuilder};
use serde_json::Value;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

fn main() -> ExitCode {
    let service = ServiceBuilder::new("weather", include_str!("../application.yml"));
    service.main(async |app| {
        let forecasts = app.client("forecasts")?;
        let routes = OpenApiRouter::new().routes(routes!(find_weather));
        Ok(routes.with_state(forecasts))
    })
}

/// Read a city's forecast
#[utoipa::path(get, path = "/weather/{city}", params(("city" = String, Path)), responses(
    (status = 200, description = "The forecast", body = Object),
    (status = 404, description = "No such city"),
))]
async fn find_weather(
    State(forecasts): State<Client>,
    Path(city): Path<String>,
) -> ApiResult<Json<Value>> {
    let request = Request::get("/forecast/{city}", &[&city]).query("units", "metric");
    // With no fallback, `?` makes an outage a 503 that says why.
    match forecasts.find(&request).await? {
        Some(forecast) => Ok(Json(forecast)),
        None => Err(ApiError::not_found("no-such-city", "there is no such city")),
    }
}
