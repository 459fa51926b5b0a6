//! The meters, in Micrometer's shape and in Prometheus's.

use std::collections::{BTreeMap, BTreeSet};

use axum::Router;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::{Value, json};

use super::{Shared, State};
use crate::extract::{Json, Path, Query};
use crate::telemetry::{Reading, Sample, prometheus};
use crate::{ApiError, ApiResult};

pub(super) fn open_routes() -> Router<Shared> {
    Router::new().route("/actuator/prometheus", get(scrape))
}

pub(super) fn routes() -> Router<Shared> {
    Router::new()
        .route("/actuator/metrics", get(list_names))
        .route("/actuator/metrics/{name}", get(find_meter))
}

async fn scrape(parts: State) -> ApiResult<impl IntoResponse> {
    let text =
        prometheus::render(&parts.meters.collect(), parts.name).map_err(ApiError::internal)?;
    Ok((
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        text,
    ))
}

async fn list_names(parts: State) -> Json<Value> {
    Json(
        json!({ "names": parts.meters.collect().iter().map(|sample| sample.name).collect::<BTreeSet<_>>() }),
    )
}

async fn find_meter(
    parts: State,
    Path(name): Path<String>,
    Query(query): Query<Vec<(String, String)>>,
) -> ApiResult<Json<Value>> {
    let filters = query
        .iter()
        .filter(|(key, _)| key == "tag")
        .map(|(_, tag)| tag.split_once(':'));
    let filters: Vec<_> = filters
        .collect::<Option<_>>()
        .ok_or_else(|| ApiError::invalid("tag: must be KEY:VALUE"))?;
    let mut series = parts.meters.collect();
    let has = |sample: &Sample, wanted: &(&str, &str)| {
        sample
            .tags
            .iter()
            .any(|(key, value)| (key.as_str(), value.as_str()) == *wanted)
    };
    series.retain(|sample| sample.name == name && filters.iter().all(|tag| has(sample, tag)));
    let first = series.first().ok_or_else(|| {
        ApiError::not_found("no-such-meter", "no meter has this name and these tags")
    })?;

    let (mut totals, mut tags) = (
        statistics(&first.reading),
        BTreeMap::<_, BTreeSet<_>>::new(),
    );
    for sample in &series[1..] {
        for ((statistic, total), (_, value)) in totals.iter_mut().zip(statistics(&sample.reading)) {
            *total = if *statistic == "MAX" {
                total.max(value)
            } else {
                *total + value
            };
        }
    }
    for (key, value) in series.iter().flat_map(|sample| &sample.tags) {
        if filters.iter().all(|(filtered, _)| filtered != key) {
            tags.entry(key).or_default().insert(value);
        }
    }
    let measurements = totals
        .iter()
        .map(|(statistic, value)| json!({ "statistic": statistic, "value": value }));
    Ok(Json(json!({
        "name": name,
        "description": first.description,
        "baseUnit": matches!(first.reading, Reading::Timer(_)).then_some("seconds"),
        "measurements": Value::from_iter(measurements),
        "availableTags": Value::from_iter(tags.iter().map(|(tag, values)| json!({ "tag": tag, "values": values }))),
    })))
}

fn statistics(reading: &Reading) -> Vec<(&'static str, f64)> {
    match reading {
        Reading::Gauge(value) => vec![("VALUE", *value)],
        Reading::Counter(count) => vec![("COUNT", *count as f64)],
        Reading::Timer(timer) => {
            vec![
                ("COUNT", timer.count as f64),
                ("TOTAL_TIME", timer.total.as_secs_f64()),
                ("MAX", timer.max.as_secs_f64()),
            ]
        }
    }
}
