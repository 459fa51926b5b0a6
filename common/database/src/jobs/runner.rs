//! Runs one job and records what came of it.
//!
//! graphile_worker deletes a job whose handler returns `Ok`. So a job that is to run again is added
//! anew under its key, and a dead one is copied aside, before that.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use gmap_properties::Property;
use graphile_worker::{IntoTaskHandlerResult, TaskHandler, WorkerContext, WorkerOptions};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::PgConnection;
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::enqueue::{self, Envelope};
use super::job::{Durability, Job, JobResult, Outcome};
use super::progress::Progress;
use super::queue::{Queue, QueueResult};
use super::settings::JobSettings;
use gmap_core::context::{Context, Deadline};
use gmap_core::telemetry::{Counter, Meters, SPANS, traces};

const MAX_ERROR_CHARS: usize = 1000;

type Work = BoxFuture<'static, JobResult>;
type Start = Box<dyn Fn(&Value) -> serde_json::Result<Work> + Send + Sync>;
pub(super) type Handlers = BTreeMap<&'static str, Arc<Handler>>;

/// The function for one type of job, and the counts of its runs.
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
        let runs = |outcome| {
            meters.counter(
                "gmap.jobs.runs",
                "Runs of a job",
                &[("task", J::NAME), ("outcome", outcome)],
            )
        };
        Self {
            name: J::NAME,
            durability: J::DURABILITY,
            start,
            define: WorkerOptions::define_job::<Task<J>>,
            done: runs("done"),
            postponed: runs("postponed"),
            failed: runs("failed"),
            dead: runs("dead"),
        }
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
        let runner: &Runner = context.get_ext().ok_or("no runner".to_owned())?;
        let run = Run {
            runner,
            handler: runner
                .handlers
                .get(J::NAME)
                .ok_or("no handler".to_owned())?,
            id: *context.job().id(),
            key: context.job().key().as_deref(),
        };
        run.perform(self.stored)
            .await
            .map_err(|error| error.to_string())?;
        runner.progress.ended_a_run();
        Ok::<_, String>(())
    }
}

/// What every run needs.
#[derive(Clone)]
pub(super) struct Runner {
    pub(super) settings: JobSettings,
    pub(super) handlers: Handlers,
    pub(super) queue: Queue,
    pub(super) progress: Arc<Progress>,
}

impl std::fmt::Debug for Runner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Runner")
    }
}

/// One run of one row of the queue.
struct Run<'r> {
    runner: &'r Runner,
    handler: &'r Handler,
    id: i64,
    key: Option<&'r str>,
}

impl Run<'_> {
    /// An error leaves the job in the queue as it was.
    async fn perform(&self, stored: Value) -> QueueResult<()> {
        self.release_key().await?;
        let (work, envelope) = match self.open(&stored) {
            Ok(opened) => opened,
            Err(error) => {
                return self
                    .bury(
                        &stored,
                        &format!("the payload cannot be read: {error}"),
                        None,
                    )
                    .await;
            }
        };
        drop(stored);

        let span = tracing::info_span!(
            target: SPANS,
            parent: None,
            "job",
            job = self.handler.name,
            trace_id = Empty,
            otel.kind = traces::kind("consumer")
        );
        match self.finish(work, &envelope, &span).await {
            Ok(Outcome::Done) => {
                self.handler.done.increment();
                Ok(())
            }
            Ok(Outcome::RetryIn(wait)) => {
                self.handler.postponed.increment();
                self.run_again(&envelope, wait).await
            }
            Err(error) => self.fail(envelope, &error).instrument(span).await,
        }
    }

    /// After a stall the row may have been unlocked under us. Without its key, no other job can
    /// be merged into it, and so be deleted with it.
    async fn release_key(&self) -> QueueResult<()> {
        let release =
            sqlx::query("UPDATE graphile_worker._private_jobs SET key = NULL WHERE id = $1")
                .bind(self.id);
        self.runner
            .queue
            .run(async |db| release.execute(db).await)
            .await?;
        Ok(())
    }

    fn open(&self, stored: &Value) -> serde_json::Result<(Work, Envelope)> {
        let envelope = Envelope::deserialize(stored)?;
        let work = (self.handler.start)(&envelope.data)?;
        Ok((work, envelope))
    }

    /// Runs `work` within the time limit, as part of the trace that queued it.
    async fn finish(&self, work: Work, envelope: &Envelope, span: &Span) -> JobResult {
        let limit = self.runner.settings.timeout;
        let context = Context {
            request_id: format!("job-{}", self.id).into(),
            trace: traces::join(span, envelope.traceparent.as_deref()),
            deadline: Deadline::after(limit),
        };
        let work = AssertUnwindSafe(context.scope(work.instrument(span.clone())));
        let result = match tokio::time::timeout(limit, work.catch_unwind()).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(anyhow!("it panicked")),
            Err(_) => Err(anyhow!("it took longer than {}", limit.show())),
        };
        traces::describe(
            span,
            || format!("job {}", self.handler.name),
            None,
            result.is_err(),
        );
        result
    }

    async fn fail(&self, mut envelope: Envelope, error: &anyhow::Error) -> QueueResult<()> {
        let settings = &self.runner.settings;
        envelope.failures = envelope.failures.saturating_add(1);
        if self.handler.durability == Durability::Transient
            && envelope.failures >= settings.attempts
        {
            let stored = json!({ "data": envelope.data });
            return self
                .bury(
                    &stored,
                    &error.to_string(),
                    Some(settings.keep_dead_letters),
                )
                .await;
        }
        let wait = settings.backoff.wait_after(envelope.failures);
        self.handler.failed.increment();
        tracing::warn!(
            "attempt {} failed: {error}; next in {}",
            envelope.failures,
            wait.show()
        );
        self.run_again(&envelope, wait).await
    }

    async fn run_again(&self, envelope: &Envelope, wait: Duration) -> QueueResult<()> {
        let key = self
            .key
            .map_or_else(|| format!("job-{}", self.id), str::to_owned);
        let add = async |db: &mut PgConnection| {
            // If a newer job has taken over the key, it stands for this one.
            if enqueue::is_waiting(db, &key).await? {
                return Ok(());
            }
            enqueue::add(db, self.handler.name, &key, envelope, wait).await
        };
        self.runner.queue.transaction(add).await
    }

    async fn bury(&self, stored: &Value, error: &str, keep: Option<Duration>) -> QueueResult<()> {
        let error: String = error
            .chars()
            .filter(|c| *c != '\0')
            .take(MAX_ERROR_CHARS)
            .collect();
        let insert = sqlx::query(
            "INSERT INTO gmap_jobs.dead_letters (job, key, payload, error, expires_at)
             VALUES ($1, $2, $3::json, $4, now() + make_interval(secs => $5))",
        )
        .bind(self.handler.name)
        .bind(self.key.unwrap_or_default())
        .bind(stored.to_string())
        .bind(&error)
        .bind(keep.map(|keep| keep.as_secs_f64()));
        self.runner
            .queue
            .run(async |db| insert.execute(db).await)
            .await?;
        self.handler.dead.increment();
        tracing::error!(
            "the job {} is now a dead letter: {error:?}",
            self.handler.name
        );
        Ok(())
    }
}
