//! Typed jobs and schedules on the service's own Postgres, as a thin layer over graphile_worker.
//!
//! A job is a struct that implements [`Job`] and a function given to [`Jobs::register`]. It runs at
//! least once, and after a crash maybe twice, so the function must be safe to repeat.

mod enqueue;
mod job;
mod progress;
mod queue;
mod runner;
mod schedule;
mod scheduler;
mod settings;
mod status;
mod tidy;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;

pub use enqueue::{Enqueue, MAX_PAYLOAD_BYTES};
pub use job::{Durability, Job, JobResult, Outcome};
use progress::Progress;
use queue::Queue;
use runner::{Handler, Handlers, Runner};
pub use schedule::Schedule;
use scheduler::Schedules;
pub(crate) use settings::JobSettings;
pub(crate) use status::{Backlog, Status};

use crate::config::{Config, ConfigError, Live};
use crate::database::{Connections, Database, MIGRATION_TIMEOUT};
use crate::tasks::{TaskError, Tasks};
use crate::telemetry::Meters;

/// For each statement of the queue's own.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Jobs {
    settings: JobSettings,
    config: Config,
    database: Database,
    queue_connections: Connections,
    meters: Meters,
    handlers: Handlers,
    schedules: Schedules,
    progress: Arc<Progress>,
    /// As last counted, for the meters.
    backlogs: Live<Vec<Backlog>>,
}

impl Jobs {
    pub(crate) fn new(
        settings: JobSettings,
        config: &Config,
        database: &Database,
        meters: &Meters,
    ) -> Self {
        Self {
            settings,
            config: config.clone(),
            database: database.clone(),
            queue_connections: database.separate_connections(4, QUEUE_TIMEOUT),
            meters: meters.clone(),
            handlers: Handlers::new(),
            schedules: Schedules::default(),
            progress: Arc::new(Progress::new(settings.timeout)),
            backlogs: Live::new(Vec::new()),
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
        self.handlers.insert(
            J::NAME,
            Arc::new(Handler::new::<J>(Box::new(start), &self.meters)),
        );
    }

    /// Queues `job` on a schedule: `default`, unless `gmap.jobs.schedules.<its name>` gives another.
    pub fn schedule<J: Job>(&mut self, job: &J, default: Schedule) -> Result<(), ConfigError> {
        let key = format!("gmap.jobs.schedules.{}", J::NAME);
        let payload =
            serde_json::to_value(job).map_err(|error| ConfigError::new(&key, error.to_string()))?;
        let schedule = self
            .config
            .fixed(move |root| Schedule::read(&root.section(&key), &default))?;
        self.schedules
            .0
            .extend(schedule.map(|schedule| (J::NAME, (schedule, payload))));
        Ok(())
    }

    pub(crate) async fn migrate(&self) -> Result<(), TaskError> {
        let mut migrator = sqlx::migrate!();
        migrator.create_schema("gmap_jobs");
        migrator.dangerous_set_table_name("gmap_jobs.migrations");
        self.database.migrate(migrator).await?;

        let connections = self.database.separate_connections(2, MIGRATION_TIMEOUT);
        let queue = Queue::new(&connections, MIGRATION_TIMEOUT);
        let driver = graphile_worker::Database::new(queue.clone());
        let utils = graphile_worker::WorkerUtils::new(driver, "graphile_worker");
        utils
            .migrate()
            .await
            .map_err(|error| queue.task_error(error))
    }

    pub(crate) fn start(&self, tasks: &Tasks, works: bool) {
        let jobs = self.clone();
        tasks.spawn("job-counts", move || jobs.clone().keep_counting());
        let backlogs = self.backlogs.clone();
        self.meters.observe(move |samples| {
            backlogs
                .get()
                .iter()
                .for_each(|backlog| backlog.observe(samples))
        });
        if works {
            let (jobs, ready) = (self.clone(), tasks.ready.clone());
            tasks.spawn_graceful("worker", move |stopping| {
                let work = worker::work(jobs.runner(), jobs.schedules.clone(), stopping.clone());
                let ready = ready.clone();
                async move {
                    match stopping.run_until_cancelled(ready.cancelled()).await {
                        Some(()) => work.await,
                        None => Ok(()),
                    }
                }
            });
        }
    }

    /// Why this process's worker counts as stalled, if it does.
    pub(crate) fn stall(&self) -> Option<String> {
        let backlogs = self.backlogs.get();
        let waits = backlogs
            .iter()
            .filter(|backlog| backlog.known)
            .map(|backlog| backlog.oldest_age_seconds);
        let longest_wait = Duration::try_from_secs_f64(waits.fold(0.0, f64::max));
        self.progress.stall(longest_wait.unwrap_or_default())
    }

    #[cfg(feature = "testing")]
    pub(crate) async fn run_inline(&self, rounds: usize) -> anyhow::Result<()> {
        worker::run_inline(self.runner(), rounds).await
    }

    fn runner(&self) -> Runner {
        Runner {
            settings: self.settings,
            handlers: self.handlers.clone(),
            queue: Queue::new(&self.queue_connections, QUEUE_TIMEOUT),
            progress: Arc::clone(&self.progress),
        }
    }
}
