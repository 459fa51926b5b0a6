//! What is in the queue, and what can be done about dead letters.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::FromRow;

use super::Jobs;
use crate::database::DbError;
use crate::tasks::TaskError;
use crate::telemetry::Samples;

const COUNT_EVERY: Duration = Duration::from_secs(2);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    pub(crate) queues: Vec<Backlog>,
    pub(crate) schedules: Vec<StoredSchedule>,
    /// The newest 100.
    dead_letters: Vec<DeadLetter>,
}

/// The jobs of one type.
#[derive(Serialize, FromRow)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Backlog {
    pub(crate) job: String,
    /// Jobs of a type that this release does not know stay queued for one that does.
    pub(crate) known: bool,
    pub(crate) depth: i64,
    /// Of those, the ones whose time has come, running or not.
    pub(crate) due: i64,
    /// How long ago the longest-waiting one came due.
    pub(crate) oldest_age_seconds: f64,
    pub(crate) dead_letters: i64,
}

#[derive(Serialize, FromRow)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredSchedule {
    pub(crate) job: String,
    pub(crate) schedule: String,
    pub(crate) next_run: Option<DateTime<Utc>>,
    pub(crate) last_run: Option<DateTime<Utc>>,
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

impl Jobs {
    pub(super) async fn keep_counting(self) -> Result<(), TaskError> {
        loop {
            match self.count().await {
                Ok(queues) => self.backlogs.set(queues),
                Err(error @ DbError::Failed(_)) => return Err(error.into()),
                // No figure is better than an old one to scale on.
                Err(_) => self.backlogs.set(Vec::new()),
            }
            tokio::time::sleep(COUNT_EVERY).await;
        }
    }

    async fn count(&self) -> Result<Vec<Backlog>, DbError> {
        const COUNTS: &str = "
            WITH queued AS (
                SELECT task_identifier AS job, count(*) AS depth,
                    count(*) FILTER (WHERE run_at <= now()) AS due, min(run_at)
                FROM graphile_worker.jobs WHERE attempts < max_attempts GROUP BY 1
            ), dead AS (SELECT job, count(*) FROM gmap_jobs.dead_letters GROUP BY 1)
            SELECT job, job = ANY($1) AS known, coalesce(depth, 0) AS depth, coalesce(due, 0) AS due,
                greatest(extract(epoch FROM now() - min), 0)::float8 AS oldest_age_seconds,
                    coalesce(count, 0) AS dead_letters
            FROM unnest($1::text[]) AS job FULL JOIN queued USING (job) FULL JOIN dead USING (job)
            ORDER BY known DESC, job LIMIT 200";
        let names: Vec<_> = self.handlers.keys().copied().collect();
        self.database
            .jobs()
            .run(async |db| sqlx::query_as(COUNTS).bind(&names).fetch_all(db).await)
            .await
    }

    pub(crate) async fn status(&self) -> Result<Status, DbError> {
        const SCHEDULES: &str = "
            SELECT job, schedule, nullif(next_run, 'infinity') AS next_run, last_run
            FROM gmap_jobs.schedules WHERE job = ANY($1) ORDER BY job";
        const DEAD_LETTERS: &str = "
            SELECT id, job, error, left(payload::text, 200) AS payload_start, died_at, expires_at
            FROM gmap_jobs.dead_letters ORDER BY id DESC LIMIT 100";
        let (share, names): (_, Vec<_>) = (self.database.jobs(), self.schedules.names());
        Ok(Status {
            queues: self.count().await?,
            schedules: share
                .run(async |db| sqlx::query_as(SCHEDULES).bind(&names).fetch_all(db).await)
                .await?,
            dead_letters: share
                .run(async |db| sqlx::query_as(DEAD_LETTERS).fetch_all(db).await)
                .await?,
        })
    }

    /// Queues a dead letter again with fresh attempts. It is false if there is no such one.
    pub(crate) async fn retry_dead_letter(&self, id: i64) -> Result<bool, DbError> {
        const RETRY: &str = "
            WITH dead AS (DELETE FROM gmap_jobs.dead_letters WHERE id = $1 RETURNING *)
            SELECT 1 FROM dead, graphile_worker.add_job(job, payload,
                max_attempts => 32767, job_key => 'dead-letter-' || dead.id)";
        self.changes_a_row(RETRY, id).await
    }

    pub(crate) async fn discard_dead_letter(&self, id: i64) -> Result<bool, DbError> {
        self.changes_a_row("DELETE FROM gmap_jobs.dead_letters WHERE id = $1", id)
            .await
    }

    async fn changes_a_row(&self, statement: &'static str, id: i64) -> Result<bool, DbError> {
        Ok(self
            .database
            .jobs()
            .run(async |db| sqlx::query(statement).bind(id).execute(db).await)
            .await?
            .rows_affected()
            > 0)
    }
}
