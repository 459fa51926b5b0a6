//! Fires schedules. Every worker looks at them, and the one that moves a schedule on fires its tick.
//!
//! Times come from Postgres, so that replicas need not agree on the time.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde_json::Value;
use sqlx::{FromRow, PgConnection};

use super::enqueue::{self, Enqueue};
use super::queue::{Queue, QueueResult};
use super::schedule::Schedule;

/// By the name of the job, with its payload.
#[derive(Clone, Default)]
pub(super) struct Schedules(pub(super) BTreeMap<&'static str, (Schedule, Value)>);

#[derive(FromRow)]
struct Stored {
    job: String,
    schedule: String,
    next_run: DateTime<Utc>,
    has_run: bool,
    now: DateTime<Utc>,
}

impl Schedules {
    pub(super) fn names(&self) -> Vec<&'static str> {
        self.0.keys().copied().collect()
    }

    pub(super) async fn store(&self, db: &mut PgConnection) -> sqlx::Result<()> {
        let now = sqlx::query_scalar("SELECT now()")
            .fetch_one(&mut *db)
            .await?;
        for (name, (schedule, _)) in &self.0 {
            sqlx::query(
                "INSERT INTO gmap_jobs.schedules AS stored (job, schedule, next_run)
                 VALUES ($1, $2, coalesce($3, 'infinity'))
                 ON CONFLICT (job) DO UPDATE SET schedule = excluded.schedule, next_run = excluded.next_run
                 WHERE stored.schedule <> excluded.schedule",
            )
            .bind(name)
            .bind(schedule.to_string())
            .bind(schedule.first(now))
            .execute(&mut *db)
            .await?;
        }
        Ok(())
    }

    pub(super) async fn fire_due(&self, queue: &Queue) -> QueueResult<()> {
        for stored in queue.run(async |db| self.read(db).await).await? {
            let Some((schedule, payload)) = self.0.get(stored.job.as_str()) else {
                continue;
            };
            if stored.next_run <= stored.now {
                queue
                    .transaction(async |db| fire(db, &stored, schedule, payload).await)
                    .await?;
            } else if stored.schedule == schedule.to_string()
                && schedule.is_too_far_off(stored.next_run, stored.now, stored.has_run)
            {
                tracing::warn!(
                    "the database's clock was set back, so the schedule {} starts again",
                    stored.job
                );
                let next = schedule.next(stored.now, stored.now);
                queue
                    .run(async |db| move_on(db, &stored, next).await)
                    .await?;
            }
        }
        Ok(())
    }

    async fn read(&self, db: &mut PgConnection) -> sqlx::Result<Vec<Stored>> {
        sqlx::query_as(
            "SELECT job, schedule, next_run, last_run IS NOT NULL AS has_run, clock_timestamp() AS now
             FROM gmap_jobs.schedules WHERE job = ANY($1) AND next_run < 'infinity'",
        )
        .bind(self.names())
        .fetch_all(db)
        .await
    }
}

async fn fire(
    db: &mut PgConnection,
    stored: &Stored,
    schedule: &Schedule,
    payload: &Value,
) -> sqlx::Result<()> {
    if !move_on(db, stored, schedule.next(stored.next_run, stored.now)).await? {
        return Ok(());
    }
    sqlx::query("UPDATE gmap_jobs.schedules SET last_run = now() WHERE job = $1")
        .bind(&stored.job)
        .execute(&mut *db)
        .await?;
    // An earlier tick that still waits stands for this one, so a job that keeps failing is one row.
    const KEY: &str = "scheduled-tick";
    if enqueue::is_waiting(db, &enqueue::full_key(&stored.job, KEY)).await? {
        return Ok(());
    }
    Enqueue::untyped(&stored.job, Ok(payload.clone()))
        .key(KEY)
        .on(db)
        .await
}

/// It is false if another worker was first.
async fn move_on(
    db: &mut PgConnection,
    stored: &Stored,
    next: Option<DateTime<Utc>>,
) -> sqlx::Result<bool> {
    let update = sqlx::query(
        "UPDATE gmap_jobs.schedules SET next_run = coalesce($3, 'infinity') WHERE job = $1 AND next_run = $2",
    );
    let done = update
        .bind(&stored.job)
        .bind(stored.next_run)
        .bind(next)
        .execute(db)
        .await?;
    Ok(done.rows_affected() > 0)
}
