//! The tables in the lower half of the monitor.

use futures_util::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};

use crate::admin::{Parts, policies};
use crate::config::Property;
use crate::telemetry::CallSummary;

/// The page shows every cell as text, and leaves out a table without rows.
#[derive(Serialize)]
pub struct Table {
    title: &'static str,
    columns: Vec<&'static str>,
    rows: Vec<Value>,
}

impl Table {
    /// Each row is a JSON array.
    pub fn new(
        title: &'static str,
        columns: &[&'static str],
        rows: impl IntoIterator<Item = Value>,
    ) -> Self {
        Self {
            title,
            columns: columns.to_vec(),
            rows: rows.into_iter().collect(),
        }
    }

    /// In place of a table whose numbers cannot be had now.
    pub fn unavailable(title: &'static str) -> Self {
        Self::new(title, &["State"], [json!(["The database does not answer"])])
    }
}

pub(super) async fn all(parts: &Parts) -> Vec<Table> {
    let mut tables = [policy_tables(parts), limit_tables(parts)]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>();
    if parts.server.require_ready().is_ok() {
        let (jobs, caches, panels) = tokio::join!(
            job_tables(parts),
            cache_table(parts),
            join_all(parts.added.panels.iter().map(|panel| panel()))
        );
        tables.extend(jobs.into_iter().chain([caches]).chain(panels));
    }
    tables
}

fn policy_tables(parts: &Parts) -> [Table; 4] {
    let registry = parts.config.policies();
    let retries = registry.retries().into_iter().map(|retry| {
        let now = retry.metrics();
        let failed = now.failed_with_retry + now.failed_without_retry;
        json!([
            retry.name(),
            now.successful_without_retry,
            now.successful_with_retry,
            failed,
            now.budget_exhausted
        ])
    });
    let time_limiters = registry.time_limiters().into_iter().map(|limiter| {
        let now = limiter.metrics();
        json!([
            limiter.name(),
            limiter.config().timeout_duration.show(),
            now.successful + now.failed,
            now.timed_out
        ])
    });
    let bulkheads = policies::bulkheads(parts).into_iter().map(|bulkhead| {
        let now = bulkhead.metrics();
        json!([
            bulkhead.name(),
            now.in_use,
            bulkhead.config().max_concurrent_calls,
            now.waiting,
            now.rejected
        ])
    });
    let rate_limiters = registry.rate_limiters().into_iter().map(|limiter| {
        let (now, config) = (limiter.metrics(), limiter.config());
        let limit = format!(
            "{} per {}",
            config.limit_for_period,
            config.limit_refresh_period.show()
        );
        json!([
            limiter.name(),
            limit,
            now.available_permissions,
            now.waiting
        ])
    });
    [
        Table::new(
            "Retries",
            &["Name", "At once", "After a retry", "Failed", "Over budget"],
            retries,
        ),
        Table::new(
            "Time limiters",
            &["Name", "Limit", "In time", "Timed out"],
            time_limiters,
        ),
        Table::new(
            "Bulkheads",
            &["Name", "In use", "Size", "Waiting", "Refused"],
            bulkheads,
        ),
        Table::new(
            "Rate limiters",
            &["Name", "Limit", "Permits left", "Waiting"],
            rate_limiters,
        ),
    ]
}

fn limit_tables(parts: &Parts) -> [Table; 4] {
    let shares = parts
        .database
        .status()
        .map(|pool| json!([pool.name, pool.in_use, pool.max, pool.waiting, pool.refused]));
    let clients = parts.clients.iter().map(|client| {
        let now = client.status();
        json!([
            client.name(),
            now.in_use,
            now.max_connections,
            now.waiting,
            now.opened,
            now.refused
        ])
    });
    let shedding = parts
        .server
        .shedder
        .status()
        .map(|(priority, watermark, shed)| {
            json!([priority, (watermark > 0).then_some(watermark), shed])
        });
    [
        Table::new(
            "Database pools",
            &["Share", "In use", "Size", "Waiting", "Refused"],
            shares,
        ),
        Table::new(
            "Client pools",
            &[
                "Dependency",
                "In use",
                "Size",
                "Waiting",
                "Opened",
                "Refused",
            ],
            clients,
        ),
        Table::new(
            "Throttles",
            &["Per", "Hard limit", "Tracked", "Over soft", "Refused"],
            parts.throttle.status().map(|row| json!(row)),
        ),
        Table::new(
            "Load shedding",
            &["Priority", "Watermark", "Shed"],
            shedding,
        ),
    ]
}

async fn job_tables(parts: &Parts) -> Vec<Table> {
    let Some(jobs) = &parts.jobs else {
        return Vec::new();
    };
    let Ok(status) = jobs.status().await else {
        return vec![Table::unavailable("Job queues")];
    };
    let queues = status.queues.iter().map(|queue| {
        let name = if queue.known {
            queue.job.clone()
        } else {
            format!("{} (unknown)", queue.job)
        };
        json!([
            name,
            queue.depth,
            queue.due,
            format!("{:.0}s", queue.oldest_age_seconds),
            queue.dead_letters
        ])
    });
    let time = |time: Option<chrono::DateTime<chrono::Utc>>| {
        time.map(|time| time.format("%H:%M:%S").to_string())
    };
    let schedules = status
        .schedules
        .iter()
        .map(|stored| json!([stored.job, stored.schedule, time(stored.next_run)]));
    vec![
        Table::new(
            "Job queues",
            &["Job", "Queued", "Due", "Oldest", "Dead"],
            queues,
        ),
        Table::new("Schedules", &["Job", "When", "Next (UTC)"], schedules),
    ]
}

async fn cache_table(parts: &Parts) -> Table {
    let mut rows = Vec::new();
    for (name, cache) in &parts.added.caches {
        let Ok(statistics) = cache.statistics().await else {
            return Table::unavailable("Caches");
        };
        rows.extend(
            statistics
                .into_iter()
                .map(|(statistic, value)| json!([name, statistic, value])),
        );
    }
    Table::new("Caches", &["Cache", "Statistic", "Value"], rows)
}

/// Inbound and outbound calls since the last reset.
pub(super) fn calls(parts: &Parts) -> [Table; 2] {
    let columns = [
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
    let row = |prefix: &str, call: &CallSummary| {
        let [min, mean, p99, max] = call.times;
        json!([
            format!("{prefix}{}", call.call),
            call.count,
            call.errors,
            min,
            mean,
            p99,
            max,
            call.last_minute,
            call.last_hour
        ])
    };
    let is_business = |call: &&CallSummary| {
        call.call
            .split_once(' ')
            .is_some_and(|(_, route)| parts.api["paths"].get(route).is_some())
    };
    let outbound = parts.clients.iter().flat_map(|client| {
        client
            .calls()
            .summaries()
            .iter()
            .map(|call| row(&format!("{}: ", client.name()), call))
            .collect::<Vec<_>>()
    });
    [
        Table::new(
            "Endpoints",
            &columns,
            parts
                .server
                .calls
                .summaries()
                .iter()
                .filter(is_business)
                .map(|call| row("", call)),
        ),
        Table::new("Outbound calls", &columns, outbound),
    ]
}
