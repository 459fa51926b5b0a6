//! Puts a job in the queue, inside whatever transaction the connection is in.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::PgConnection;

use super::job::Job;
use gmap_core::telemetry::traces;

/// The most that a job's JSON may take.
pub const MAX_PAYLOAD_BYTES: usize = 8 << 20;

/// What is stored for a job: its payload, and what this layer knows about it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Envelope {
    pub(super) data: Value,
    #[serde(default)]
    pub(super) failures: u32,
    #[serde(default)]
    pub(super) traceparent: Option<String>,
}

/// One job, not yet queued.
#[must_use = "nothing is queued until `on` is awaited"]
pub struct Enqueue {
    name: String,
    data: serde_json::Result<Value>,
    key: Option<String>,
    delay: Duration,
}

impl Enqueue {
    /// `job`, due at once.
    pub fn new<J: Job>(job: &J) -> Self {
        Self::untyped(J::NAME, serde_json::to_value(job))
    }

    pub(super) fn untyped(name: &str, data: serde_json::Result<Value>) -> Self {
        Self {
            name: name.to_owned(),
            data,
            key: None,
            delay: Duration::ZERO,
        }
    }

    /// Adds a delay.
    pub fn after(self, delay: Duration) -> Self {
        Self {
            delay: self.delay.saturating_add(delay),
            ..self
        }
    }

    /// Adds a random delay, which spreads a fan-out over time.
    pub fn within(self, longest: Duration) -> Self {
        self.after(longest.mul_f64(fastrand::f64()))
    }

    /// At most one job of this type and key waits at a time: a second gives it its payload. A job
    /// that is running does not count, since it may have read the world as it was before.
    pub fn key(self, key: &str) -> Self {
        Self {
            key: Some(full_key(&self.name, key)),
            ..self
        }
    }

    /// Queues it, as part of the connection's transaction if it is in one.
    pub async fn on(self, connection: &mut PgConnection) -> sqlx::Result<()> {
        let envelope = Envelope {
            data: self.data.map_err(unfit)?,
            failures: 0,
            traceparent: traces::traceparent(),
        };
        // Every job has a key, since a job reschedules itself by being added under it again.
        let key = self.key.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        add(connection, &self.name, &key, &envelope, self.delay).await
    }
}

pub(super) fn full_key(name: &str, key: &str) -> String {
    format!("{name}:{key}")
}

/// Whether a job with this key waits. The answer holds until the transaction ends.
pub(super) async fn is_waiting(db: &mut PgConnection, key: &str) -> sqlx::Result<bool> {
    // The lock that `add_job` takes.
    sqlx::query("SELECT pg_advisory_xact_lock(hashtext($1))")
        .bind(key)
        .execute(&mut *db)
        .await?;
    sqlx::query_scalar("SELECT EXISTS (SELECT FROM graphile_worker.jobs WHERE key = $1)")
        .bind(key)
        .fetch_one(db)
        .await
}

pub(super) async fn add(
    connection: &mut PgConnection,
    name: &str,
    key: &str,
    envelope: &Envelope,
    delay: Duration,
) -> sqlx::Result<()> {
    let text = serde_json::to_string(envelope).map_err(unfit)?;
    // The envelope's own fields get room of their own, so that a job that fitted once always does.
    if text.len() > MAX_PAYLOAD_BYTES + 200 && envelope.failures == 0 {
        return Err(unfit(format!(
            "the payload of the job {name} is over 8 MiB"
        )));
    }
    // One that is nested too deeply to be read back would fail every fetch of the queue.
    serde_json::from_str::<Value>(&text).map_err(unfit)?;
    sqlx::query(
        "SELECT 1 FROM graphile_worker.add_job($1, $2::json, run_at => now() + make_interval(secs => $3),
             max_attempts => 32767, job_key => $4, job_key_mode => 'preserve_run_at')",
    )
    .bind(name)
    .bind(text)
    .bind(delay.min(gmap_properties::MAX_DURATION).as_secs_f64())
    .bind(key)
    .execute(connection)
    .await?;
    Ok(())
}

fn unfit(error: impl Into<sqlx::error::BoxDynError>) -> sqlx::Error {
    sqlx::Error::Encode(error.into())
}
