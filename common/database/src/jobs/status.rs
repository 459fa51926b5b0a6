//! What is in the queue, and what can be done about dead letters.

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::{FromRow, PgConnection};

use crate::error::DbError;
use crate::pool::Pool;
use gmap_core::telemetry::Samples;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) queues: Vec<Backlog>,
    pub(super) schedules: Vec<StoredSchedule>,
    /// The newest 100.
    dead_letters: Vec<DeadLetter>,
}

/// The jobs of one type.
#[derive(Serialize, FromRow)]
#[serde(rename_all = "camelCase")]
pub(super) struct Backlog {
    pub(super) job: String,
    /// Jobs of a type that this release does not know stay queued for one that does.
    pub(super) known: bool,
    pub(super) depth: i64,
    /// Of those, the ones whose time has come, running or not.
    pub(super) due: i64,
    /// How long ago the longest-waiting one came due.
    pub(super) oldest_age_seconds: f64,
    pub(super) dead_letters: i64,
}

#[derive(Serialize, FromRow)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredSchedule {
    pub(super) job: String,
    pub(super) schedule: String,
    pub(super) next_run: Option<DateTime<Utc>>,
    pub(super) last_run: Option<DateTime<Utc>>,
}

#[derive(Serialize, FromRow)]
#[serde(rename_all = "camelCase")]
struct DeadLetter {
    id: i64,
    job: String,
    error: String,
    payload_start: String,
    died_at: DateTime<Utc>,
    expires_at: Option<DateTime<Utc>>,
}

impl Backlog {
    pub(super) fn observe(&self, samples: &mut Samples) {
        let tags = [("task", self.job.as_str())];
        samples.gauge(
            "gmap.jobs.depth",
            "Jobs in the queue",
            &tags,
            self.depth as f64,
        );
        samples.gauge(
            "gmap.jobs.due",
            "Jobs whose time has come",
            &tags,
            self.due as f64,
        );
        samples.gauge(
            "gmap.jobs.oldest.age.seconds",
            "How long the oldest due job has waited",
            &tags,
            self.oldest_age_seconds,
        );
        samples.gauge(
            "gmap.jobs.dead.letters",
            "Jobs that were given up",
            &tags,
            self.dead_letters as f64,
        );
    }
}

/// Looks at the queue through the pool for jobs.
#[derive(Clone)]
pub(super) struct Inspector {
    pub(super) pool: Pool,
    /// The types of job that this release can run, and those that it schedules.
    pub(super) known: Vec<&'static str>,
    pub(super) scheduled: Vec<&'static str>,
}

impl Inspector {
    pub(super) async fn backlogs(&self) -> Result<Vec<Backlog>, DbError> {
        const COUNTS: &str = "
            WITH queued AS (
                SELECT task_identifier AS job, count(*) AS depth,
                    count(*) FILTER (WHERE run_at <= now()) AS due, min(run_at)
                FROM graphile_worker.jobs WHERE attempts < max_attempts GROUP BY 1
            ), dead AS (SELECT job, count(*) FROM gmap_jobs.dead_letters GROUP BY 1)
            SELECT job, job = ANY($1) AS known,
                coalesce(depth, 0) AS depth, coalesce(due, 0) AS due,
                greatest(extract(epoch FROM now() - min), 0)::float8 AS oldest_age_seconds,
                coalesce(count, 0) AS dead_letters
            FROM unnest($1::text[]) AS job FULL JOIN queued USING (job) FULL JOIN dead USING (job)
            ORDER BY known DESC, job LIMIT 200";
        self.pool
            .run(async |db| sqlx::query_as(COUNTS).bind(&self.known).fetch_all(db).await)
            .await
    }

    pub(super) async fn status(&self) -> Result<Status, DbError> {
        const SCHEDULES: &str = "
            SELECT job, schedule, nullif(next_run, 'infinity') AS next_run, last_run
            FROM gmap_jobs.schedules WHERE job = ANY($1) ORDER BY job";
        const DEAD_LETTERS: &str = "
            SELECT id, job, error, left(payload::text, 200) AS payload_start, died_at, expires_at
            FROM gmap_jobs.dead_letters ORDER BY id DESC LIMIT 100";
        let schedules = async |db: &mut PgConnection| {
            sqlx::query_as(SCHEDULES)
                .bind(&self.scheduled)
                .fetch_all(db)
                .await
        };
        let dead_letters =
            async |db: &mut PgConnection| sqlx::query_as(DEAD_LETTERS).fetch_all(db).await;
        Ok(Status {
            queues: self.backlogs().await?,
            schedules: self.pool.run(schedules).await?,
            dead_letters: self.pool.run(dead_letters).await?,
        })
    }

    /// Queues a dead letter again with fresh attempts. It is false if there is no such one.
    pub(super) async fn retry_dead_letter(&self, id: i64) -> Result<bool, DbError> {
        const RETRY: &str = "
            WITH dead AS (DELETE FROM gmap_jobs.dead_letters WHERE id = $1 RETURNING *)
            SELECT 1 FROM dead, graphile_worker.add_job(job, payload,
                max_attempts => 32767, job_key => 'dead-letter-' || dead.id)";
        self.changes_a_row(RETRY, id).await
    }

    pub(super) async fn discard_dead_letter(&self, id: i64) -> Result<bool, DbError> {
        self.changes_a_row("DELETE FROM gmap_jobs.dead_letters WHERE id = $1", id)
            .await
    }

    async fn changes_a_row(&self, statement: &'static str, id: i64) -> Result<bool, DbError> {
        let change =
            async |db: &mut PgConnection| sqlx::query(statement).bind(id).execute(db).await;
        Ok(self.pool.run(change).await?.rows_affected() > 0)
    }
}
