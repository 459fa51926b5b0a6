//! Fires schedules and tidies the queue. Every worker does both; a row lock lets one fire each tick.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::worker::FETCHED_AHEAD_FOR;
use super::{Enqueue, Jobs};
use crate::database::DbError;
use crate::tasks::TaskError;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const LOOKS_PER_TIDYING: u32 = 60;

impl Jobs {
    /// Ends only with an error.
    pub(super) async fn keep_schedules(&self) -> Result<(), TaskError> {
        self.store_schedules().await?;
        loop {
            self.tidy().await?;
            for _ in 0..LOOKS_PER_TIDYING {
                self.fire_due_schedules().await?;
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
    }

    /// Times come from Postgres, so that replicas need not agree on the time.
    async fn store_schedules(&self) -> Result<(), DbError> {
        let now = sqlx::query_scalar("SELECT now()").fetch_one(&self.queue_pool).await?;
        for (name, (schedule, _)) in &self.schedules {
            sqlx::query(
                "INSERT INTO gmap_jobs.schedules AS stored (job, schedule, next_run)
                 VALUES ($1, $2, coalesce($3, 'infinity'))
                 ON CONFLICT (job) DO UPDATE SET schedule = excluded.schedule, next_run = excluded.next_run
                 WHERE stored.schedule <> excluded.schedule",
            )
            .bind(name)
            .bind(schedule.to_string())
            .bind(schedule.first(now))
            .execute(&self.queue_pool)
            .await?;
        }
        Ok(())
    }

    async fn fire_due_schedules(&self) -> Result<(), DbError> {
        let names: Vec<_> = self.schedules.keys().copied().collect();
        let mut transaction = self.queue_pool.begin().await?;
        let due: Vec<(String, DateTime<Utc>, DateTime<Utc>)> = sqlx::query_as(
            "SELECT job, next_run, now() FROM gmap_jobs.schedules
             WHERE job = ANY($1) AND next_run <= now() FOR UPDATE SKIP LOCKED",
        )
        .bind(names)
        .fetch_all(&mut *transaction)
        .await?;
        for (name, due_at, now) in due {
            let Some((schedule, payload)) = self.schedules.get(name.as_str()) else { continue };
            Enqueue::untyped(&name, Ok(payload.clone())).on(&mut transaction).await?;
            sqlx::query(
                "UPDATE gmap_jobs.schedules SET last_run = now(), next_run = coalesce($2, 'infinity')
                 WHERE job = $1",
            )
            .bind(&name)
            .bind(schedule.next(due_at, now))
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn tidy(&self) -> Result<(), DbError> {
        sqlx::query("DELETE FROM gmap_jobs.dead_letters WHERE expires_at < now()")
            .execute(&self.queue_pool)
            .await?;
        // Rows that a newer job with their key has replaced, and that no worker has deleted.
        let replaced = "DELETE FROM graphile_worker._private_jobs
            WHERE key IS NULL AND locked_at IS NULL AND attempts >= max_attempts";
        sqlx::query(replaced).execute(&self.queue_pool).await?;
        // No run lasts this long, so such a lock belongs to a fetch whose answer was lost.
        let longest_lock = self.settings.timeout * 2 + FETCHED_AHEAD_FOR;
        sqlx::query(
            "UPDATE graphile_worker._private_jobs SET locked_at = NULL, locked_by = NULL
             WHERE locked_at < now() - make_interval(secs => $1)",
        )
        .bind(longest_lock.as_secs_f64())
        .execute(&self.queue_pool)
        .await?;
        Ok(())
    }
}
