//! The meters, in Micrometer's shape and in Prometheus's.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::{Value, json};

use gmap_core::Core;
use gmap_core::report::Endpoints;
use gmap_core::telemetry::{Reading, Sample, prometheus};
use gmap_core::{ApiError, ApiResult};
use gmap_http::extract::{Json, Path, Query};

pub(crate) fn add_prometheus(endpoints: &mut Endpoints, core: &Core) {
    endpoints.add("GET", "prometheus", get(scrape).with_state(core.clone()));
}

pub(crate) fn add_routes(endpoints: &mut Endpoints, core: &Core) {
    endpoints.add("GET", "metrics", get(list_names).with_state(core.clone()));
    endpoints.add(
        "GET",
        "metrics/{name}",
        get(find_meter).with_state(core.clone()),
    );
}

async fn scrape(core: State<Core>) -> ApiResult<impl IntoResponse> {
    let text = prometheus::render(&core.meters.collect(), core.name).map_err(ApiError::internal)?;
    Ok((
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        text,
    ))
}

async fn list_names(core: State<Core>) -> Json<Value> {
    let names: BTreeSet<_> = core
        .meters
        .collect()
        .iter()
        .map(|sample| sample.name)
        .collect();
    Json(json!({ "names": names }))
}

async fn find_meter(
    core: State<Core>,
    Path(name): Path<String>,
    Query(query): Query<Vec<(String, String)>>,
) -> ApiResult<Json<Value>> {
    let mut wanted_tags = Vec::new();
    for (_, tag) in query.iter().filter(|(parameter, _)| parameter == "tag") {
        let (key, value) = tag
            .split_once(':')
            .ok_or_else(|| ApiError::invalid("tag: must be KEY:VALUE"))?;
        wanted_tags.push((key.to_owned(), value.to_owned()));
    }
    let mut series = core.meters.collect();
    series.retain(|sample| {
        sample.name == name && wanted_tags.iter().all(|tag| sample.tags.contains(tag))
    });
    let Some((first, others)) = series.split_first() else {
        return Err(ApiError::not_found(
            "no-such-meter",
            "no meter has this name and these tags",
        ));
    };
    Ok(Json(json!({
        "name": name,
        "description": first.description,
        "baseUnit": matches!(first.reading, Reading::Timer(_)).then_some("seconds"),
        "measurements": measurements(first, others),
        "availableTags": available_tags(&series, &wanted_tags),
    })))
}

/// Of all series together.
fn measurements(first: &Sample, others: &[Sample]) -> Value {
    let mut totals = statistics(&first.reading);
    for sample in others {
        for ((statistic, total), (_, value)) in totals.iter_mut().zip(statistics(&sample.reading)) {
            *total = if *statistic == "MAX" {
                total.max(value)
            } else {
                *total + value
            };
        }
    }
    totals
        .iter()
        .map(|(statistic, value)| json!({ "statistic": statistic, "value": value }))
        .collect()
}

/// The tags by which the series could be narrowed further.
fn available_tags(series: &[Sample], chosen: &[(String, String)]) -> Value {
    let mut tags = BTreeMap::<_, BTreeSet<_>>::new();
    for (key, value) in series.iter().flat_map(|sample| &sample.tags) {
        if chosen.iter().all(|(chosen, _)| chosen != key) {
            tags.entry(key).or_default().insert(value);
        }
    }
    tags.iter()
        .map(|(tag, values)| json!({ "tag": tag, "values": values }))
        .collect()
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
