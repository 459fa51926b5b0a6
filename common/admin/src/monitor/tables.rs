//! The monitor's tables of policies and of calls.

use gmap_core::report::Table;
use gmap_core::telemetry::{CallSummary, Calls};
use gmap_resilience::Registry;
use serde_json::{Value, json};

use crate::policies;

const CALL_COLUMNS: [&str; 9] = [
    "Call",
    "Count",
    "Errors",
    "Min ms",
    "Mean ms",
    "p99 ms",
    "Max ms",
    "Last minute",
    "Last hour",
];

pub(super) fn of_policies(registry: &Registry) -> Vec<Table> {
    let mut tables = Vec::new();
    for label in policies::labels() {
        let snapshots = policies::snapshots(registry, label);
        // Breakers have no figures here, since they have cards of their own.
        let Some(first) = snapshots.first().filter(|first| !first.figures.is_empty()) else {
            continue;
        };
        let mut columns = vec!["Name"];
        columns.extend(first.figures.iter().map(|(heading, _)| heading));
        let rows = snapshots.into_iter().map(|snapshot| {
            let figures = snapshot.figures.into_iter().map(|(_, figure)| figure);
            [json!(snapshot.name)].into_iter().chain(figures).collect()
        });
        tables.push(Table::new(label.title, &columns, rows));
    }
    tables
}

/// Only the business routes, which are those in the OpenAPI document `api`.
pub(super) fn of_endpoints(calls: &Calls, api: &Value) -> Table {
    let mut summaries = calls.summaries();
    summaries.retain(|summary| api["paths"].get(&summary.route).is_some());
    Table::new(
        "Endpoints",
        &CALL_COLUMNS,
        summaries.iter().map(|summary| row("", summary)),
    )
}

pub(super) fn of_outbound_calls(outbound: &[(&str, Calls)]) -> Table {
    let mut rows = Vec::new();
    for (dependency, calls) in outbound {
        for summary in calls.summaries() {
            rows.push(row(&format!("{dependency}: "), &summary));
        }
    }
    Table::new("Outbound calls", &CALL_COLUMNS, rows)
}

fn row(prefix: &str, summary: &CallSummary) -> Value {
    let call = format!("{prefix}{} {}", summary.method, summary.route);
    let [min, mean, p99, max] = summary.times;
    json!([
        call,
        summary.count,
        summary.errors,
        min,
        mean,
        p99,
        max,
        summary.last_minute,
        summary.last_hour
    ])
}
