//! Runs one job and records what came of it.
//!
//! graphile_worker deletes a job whose handler returns `Ok`. So a job that is to run again is added
//! anew under its key, and a dead one is copied aside, before that.

use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use gmap_properties::Property;
use gmap_resilience::Backoff;
use graphile_worker::{IntoTaskHandlerResult, TaskHandler, WorkerContext, WorkerOptions};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::Instrument;
use tracing::field::Empty;

use super::enqueue::{self, Envelope};
use super::{Durability, Job, JobResult, Jobs, Outcome};
use crate::context::{Context, Deadline};
use crate::database::DbError;
use crate::telemetry::{Counter, Meters, SPANS, traces};

const MAX_ERROR_CHARS: usize = 1000;

type Start = Box<dyn Fn(&Value) -> serde_json::Result<BoxFuture<'static, JobResult>> + Send + Sync>;

pub(super) struct Handler {
    name: &'static str,
    durability: Durability,
    start: Start,
    pub(super) define: fn(WorkerOptions) -> WorkerOptions,
    done: Counter,
    postponed: Counter,
    failed: Counter,
    dead: Counter,
}

impl Handler {
    pub(super) fn new<J: Job>(start: Start, meters: &Meters) -> Self {
        let outcomes = ["done", "postponed", "failed", "dead"];
        let [done, postponed, failed, dead] = outcomes.map(|outcome| {
            meters.counter("gmap.jobs.runs", "Runs of a job", &[("task", J::NAME), ("outcome", outcome)])
        });
        let define = WorkerOptions::define_job::<Task<J>>;
        Self { name: J::NAME, durability: J::DURABILITY, start, define, done, postponed, failed, dead }
    }
}

/// Takes any payload, so that it is this layer that decides about one it cannot read.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "")]
struct Task<J> {
    stored: Value,
    job: PhantomData<J>,
}

impl<J: Job> TaskHandler for Task<J> {
    const IDENTIFIER: &'static str = J::NAME;

    async fn run(self, context: WorkerContext) -> impl IntoTaskHandlerResult {
        let Runner(jobs) = context.get_ext().ok_or("no runner".to_owned())?;
        let handler = jobs.handlers.get(J::NAME).ok_or("no handler".to_owned())?;
        let row = Row { id: *context.job().id(), key: context.job().key().clone() };
        jobs.run(handler, &row, self.stored).await.map_err(|error| error.to_string())
    }
}

#[derive(Clone)]
pub(super) struct Runner(pub(super) Arc<Jobs>);

impl std::fmt::Debug for Runner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Runner")
    }
}

struct Row {
    id: i64,
    key: Option<String>,
}

impl Jobs {
    /// An error leaves the job in the queue as it was.
    async fn run(&self, handler: &Handler, row: &Row, stored: Value) -> Result<(), DbError> {
        // After a stall the row may have been unlocked under us. Without its key, no other job can
        // be merged into it, and so be deleted with it.
        let release_key = sqlx::query("UPDATE graphile_worker._private_jobs SET key = NULL WHERE id = $1");
        release_key.bind(row.id).execute(&self.queue_pool).await?;
        let name = handler.name;
        let parts = Envelope::deserialize(&stored)
            .and_then(|envelope| Ok(((handler.start)(&envelope.data)?, envelope)));
        let (work, mut envelope) = match parts {
            Ok(parts) => parts,
            Err(error) => {
                return self
                    .bury(handler, row, &stored, &format!("the payload cannot be read: {error}"), None)
                    .await;
            }
        };
        drop(stored);

        let span = tracing::info_span!(
            target: SPANS,
            parent: None,
            "job",
            job = name,
            trace_id = Empty,
            otel.kind = traces::kind("consumer")
        );
        let trace = traces::join(&span, envelope.traceparent.as_deref());
        let deadline = Deadline::after(self.settings.timeout);
        let work = Context { request_id: format!("job-{}", row.id).into(), trace, deadline }
            .scope(work.instrument(span.clone()));
        let result = match tokio::time::timeout_at(deadline.at, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(anyhow!("it panicked")),
            Err(_) => Err(anyhow!("it took longer than {}", self.settings.timeout.show())),
        };
        traces::describe(&span, || format!("job {name}"), None, result.is_err());

        let wait = match result {
            Ok(Outcome::Done) => {
                handler.done.increment();
                return Ok(());
            }
            Ok(Outcome::RetryIn(wait)) => {
                handler.postponed.increment();
                wait
            }
            Err(error) => {
                envelope.failures = envelope.failures.saturating_add(1);
                if handler.durability == Durability::Transient && envelope.failures >= self.settings.attempts
                {
                    let stored = serde_json::json!({ "data": envelope.data });
                    return self
                        .bury(
                            handler,
                            row,
                            &stored,
                            &error.to_string(),
                            Some(self.settings.keep_dead_letters),
                        )
                        .await;
                }
                let mut backoff = Backoff::exponential(self.settings.backoff, 2.0);
                backoff.max_wait = Some(self.settings.max_backoff);
                let wait = backoff.wait_after(envelope.failures);
                handler.failed.increment();
                span.in_scope(|| {
                    tracing::warn!("attempt {} failed: {error}; next in {}", envelope.failures, wait.show())
                });
                wait
            }
        };
        self.run_again(name, row, &envelope, wait).await
    }

    async fn run_again(
        &self,
        name: &str,
        row: &Row,
        envelope: &Envelope,
        wait: Duration,
    ) -> Result<(), DbError> {
        let key = row.key.clone().unwrap_or_else(|| format!("job-{}", row.id));
        let mut transaction = self.queue_pool.begin().await?;
        // The lock that `add_job` takes. If a newer job has taken over the key, it stands for this one.
        sqlx::query("SELECT pg_advisory_xact_lock(hashtext($1))")
            .bind(&key)
            .execute(&mut *transaction)
            .await?;
        let superseded =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM graphile_worker.jobs WHERE key = $1)");
        if !superseded.bind(&key).fetch_one(&mut *transaction).await? {
            enqueue::add(&mut transaction, name, &key, envelope, wait).await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn bury(
        &self,
        handler: &Handler,
        row: &Row,
        stored: &Value,
        error: &str,
        keep: Option<Duration>,
    ) -> Result<(), DbError> {
        let error: String = error.chars().filter(|c| *c != '\0').take(MAX_ERROR_CHARS).collect();
        sqlx::query(
            "INSERT INTO gmap_jobs.dead_letters (job, key, payload, error, expires_at)
             VALUES ($1, $2, $3::json, $4, now() + make_interval(secs => $5))",
        )
        .bind(handler.name)
        .bind(row.key.as_deref().unwrap_or_default())
        .bind(stored.to_string())
        .bind(&error)
        .bind(keep.map(|keep| keep.as_secs_f64()))
        .execute(&self.queue_pool)
        .await?;
        handler.dead.increment();
        tracing::error!("the job {} is now a dead letter: {error:?}", handler.name);
        Ok(())
    }
}
