//! Typed jobs and schedules on the service's own Postgres, as a thin layer over graphile_worker.
//!
//! A job is a struct that implements [`Job`] and a function given to [`Jobs::register`]. It runs at
//! least once, and after a crash maybe twice, so the function must be safe to repeat.

mod enqueue;
mod runner;
mod schedule;
mod scheduler;
mod status;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sqlx::{PgConnection, PgPool};

pub use enqueue::{Enqueue, MAX_PAYLOAD_BYTES};
use runner::Handler;
pub use schedule::Schedule;
pub(crate) use status::{Queue, Status};

use crate::config::{Config, ConfigError, Live, Section, TIMEOUTS};
use crate::database::{Database, DbError};
use crate::tasks::{TaskError, Tasks};
use crate::telemetry::Meters;

/// A job's payload. Queued payloads outlive releases: a field that is removed is ignored, and one
/// that is added needs `#[serde(default)]`.
pub trait Job: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Stored with each job, so it must not change.
    const NAME: &'static str;
    const DURABILITY: Durability;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// A few attempts, and then a dead letter that expires.
    Transient,
    /// Retried for ever.
    Journal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Not now. It is no failure, and holds no worker meanwhile.
    RetryIn(Duration),
}

pub type JobResult = anyhow::Result<Outcome>;

#[derive(Debug, Clone, Copy)]
pub(crate) struct JobSettings {
    pub(crate) timeout: Duration,
    concurrency: usize,
    attempts: u32,
    backoff: Duration,
    max_backoff: Duration,
    keep_dead_letters: Duration,
}

impl JobSettings {
    pub(crate) fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let section = root.section("gmap.jobs");
        Ok(Self {
            timeout: section.within("timeout", Duration::from_secs(60), TIMEOUTS)?,
            concurrency: section.within("concurrency", 4, 1..=256)?,
            attempts: section.within("attempts", 3, 1..=1000)?,
            backoff: section.within("backoff", Duration::from_secs(1), TIMEOUTS)?,
            max_backoff: section.within("maxBackoff", Duration::from_secs(30), TIMEOUTS)?,
            keep_dead_letters: section.get("keepDeadLetters", Duration::from_secs(7 * 24 * 3600))?,
        })
    }
}

#[derive(Clone)]
pub struct Jobs {
    settings: JobSettings,
    config: Config,
    database: Database,
    /// For the queue's own bookkeeping, which handlers must not be able to starve.
    queue_pool: PgPool,
    meters: Meters,
    handlers: BTreeMap<&'static str, Arc<Handler>>,
    schedules: BTreeMap<&'static str, (Schedule, Value)>,
    /// As last counted, for the meters.
    queues: Live<Vec<Queue>>,
}

impl Jobs {
    pub(crate) fn new(settings: JobSettings, config: &Config, database: &Database, meters: &Meters) -> Self {
        Self {
            settings,
            config: config.clone(),
            database: database.clone(),
            queue_pool: database.separate_pool(4, Duration::from_secs(30)),
            meters: meters.clone(),
            handlers: BTreeMap::new(),
            schedules: BTreeMap::new(),
            queues: Live::new(Vec::new()),
        }
    }

    /// Has workers run jobs of the type `J` with `run`, which gets a clone of `state`.
    pub fn register<S, J, F>(&mut self, state: S, run: impl Fn(S, J) -> F + Send + Sync + 'static)
    where
        S: Clone + Send + Sync + 'static,
        J: Job,
        F: Future<Output = JobResult> + Send + 'static,
    {
        let start = move |payload: &Value| Ok(run(state.clone(), J::deserialize(payload)?).boxed());
        self.handlers.insert(J::NAME, Arc::new(Handler::new::<J>(Box::new(start), &self.meters)));
    }

    /// Queues `job` on a schedule: `default`, unless `gmap.jobs.schedules.<its name>` gives another.
    pub fn schedule<J: Job>(&mut self, job: &J, default: Schedule) -> Result<(), ConfigError> {
        let key = format!("gmap.jobs.schedules.{}", J::NAME);
        let payload = serde_json::to_value(job).map_err(|error| ConfigError::new(&key, error.to_string()))?;
        let schedule = self.config.fixed(move |root| Schedule::read(&root.section(&key), &default))?;
        self.schedules.extend(schedule.map(|schedule| (J::NAME, (schedule, payload))));
        Ok(())
    }

    pub(crate) async fn migrate(&self, connection: &mut PgConnection) -> Result<(), TaskError> {
        let mut migrator = sqlx::migrate!();
        migrator.set_ignore_missing(true).set_locking(false).create_schema("gmap_jobs");
        migrator.dangerous_set_table_name("gmap_jobs.migrations");
        migrator.run_direct(None, connection, false).await?;
        let queue = graphile_worker::WorkerUtils::new(self.queue_pool.clone(), "graphile_worker");
        match queue.migrate().await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.blame(&error.to_string()).await),
        }
    }

    pub(crate) fn start(&self, tasks: &Tasks, works: bool) {
        let jobs = self.clone();
        tasks.spawn("job-counts", move || jobs.clone().keep_counting());
        let queues = self.queues.clone();
        self.meters.observe(move |samples| queues.get().iter().for_each(|queue| queue.observe(samples)));
        if works {
            let (jobs, ready) = (self.clone(), tasks.ready.clone());
            tasks.spawn_graceful("worker", move |stopping| jobs.clone().work(ready.clone(), stopping));
        }
    }

    /// graphile_worker's errors do not say whether Postgres is away, so this asks.
    async fn blame(&self, error: &str) -> TaskError {
        if self.database.is_up().await {
            TaskError::Fault(error.to_owned())
        } else {
            DbError::Unavailable(error.to_owned()).into()
        }
    }
}
