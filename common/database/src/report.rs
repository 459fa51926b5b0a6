//! What the database shows in the meters, the actuator and the monitor.

use gmap_core::report::{HealthCheck, Reports, Step, Table, Tone, source};
use gmap_core::telemetry::{Meters, Samples};
use serde_json::{Value, json};

use crate::database::{Availability, Database};
use crate::pool::Pool;

/// Adds the database to the meters, the actuator and the monitor.
pub fn report(database: &Database, meters: &Meters, reports: &mut Reports) {
    let observed = database.clone();
    meters.observe(move |samples| observe(&observed, samples));
    reports.checks.push(HealthCheck {
        name: "db",
        decides_readiness: true,
        health: source(database, health),
    });
    reports.steps.push(source(database, steps));
    reports
        .panels
        .push(source(database, async |database| vec![table(&database)]));
}

fn observe(database: &Database, samples: &mut Samples) {
    for now in database.pools().map(Pool::status) {
        let pool = ("pool", now.name);
        for (state, count) in [("in_use", now.in_use), ("idle", now.idle)] {
            samples.gauge(
                "gmap.database.connections",
                "Open connections",
                &[pool, ("state", state)],
                count.into(),
            );
        }
        samples.gauge(
            "gmap.database.connections.max",
            "The pool's size",
            &[pool],
            now.max.into(),
        );
        samples.gauge(
            "gmap.database.waiting",
            "Work waiting for a connection",
            &[pool],
            now.waiting as f64,
        );
    }
}

async fn health(database: Database) -> Value {
    let availability = database.availability().await;
    json!({
        "status": if availability == Availability::Down { "DOWN" } else { "UP" },
        "details": { "database": "PostgreSQL", "readOnly": availability == Availability::ReadOnly },
    })
}

async fn steps(database: Database) -> Vec<Step> {
    let availability = database.availability().await;
    let state = match availability {
        Availability::Up => (Tone::Good, "up"),
        Availability::ReadOnly => (Tone::Warning, "read-only"),
        Availability::Down => (Tone::Bad, "down"),
    };
    let in_use: u32 = database
        .pools()
        .map(|pool| pool.status().in_use)
        .iter()
        .sum();
    let mut step = Step::new("Postgres", state, format!("connections in use: {in_use}"));
    step.makes_unready = availability == Availability::Down;
    vec![step]
}

fn table(database: &Database) -> Table {
    let statuses = database.pools().map(Pool::status);
    let rows = statuses.map(|now| json!([now.name, now.in_use, now.max, now.waiting, now.refused]));
    Table::new(
        "Database pools",
        &["Pool", "In use", "Size", "Waiting", "Refused"],
        rows,
    )
}
