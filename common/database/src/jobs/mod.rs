//! Typed jobs and schedules on the service's own Postgres, as a thin layer over graphile_worker.
//!
//! A job is a struct that implements [`Job`] and a function given to [`Jobs::register`]. It runs at
//! least once, and after a crash maybe twice, so the function must be safe to repeat.

mod enqueue;
mod job;
mod progress;
mod queue;
mod report;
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
use gmap_core::config::ConfigError;
use gmap_core::report::Reports;
use gmap_core::tasks::TaskError;
use gmap_core::{Core, Role};
use serde_json::Value;

pub use enqueue::{Enqueue, MAX_PAYLOAD_BYTES};
pub use job::{Durability, Job, JobResult, Outcome};
use progress::Progress;
use queue::Queue;
pub use report::report_none;
use runner::{Handler, Handlers, Runner};
pub use schedule::Schedule;
use scheduler::Schedules;
pub use settings::JobSettings;
use status::Inspector;

use crate::connections::Connections;
use crate::database::Database;
use crate::start_up::MIGRATION_TIMEOUT;

/// For each statement of the queue's own.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);

/// A service's types of job, and its schedules.
#[derive(Clone)]
pub struct Jobs {
    core: Core,
    settings: JobSettings,
    database: Database,
    queue_connections: Connections,
    handlers: Handlers,
    schedules: Schedules,
    progress: Arc<Progress>,
}

impl Jobs {
    #[doc(hidden)]
    pub fn new(core: &Core, settings: JobSettings, database: &Database) -> Self {
        Self {
            core: core.clone(),
            settings,
            database: database.clone(),
            queue_connections: database.separate_connections(4, QUEUE_TIMEOUT),
            handlers: Handlers::new(),
            schedules: Schedules::default(),
            progress: Arc::new(Progress::new(settings.timeout)),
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
            Arc::new(Handler::new::<J>(Box::new(start), &self.core.meters)),
        );
    }

    /// Queues `job` on a schedule: `default`, unless `gmap.jobs.schedules.<its name>` gives another.
    pub fn schedule<J: Job>(&mut self, job: &J, default: Schedule) -> Result<(), ConfigError> {
        let key = format!("gmap.jobs.schedules.{}", J::NAME);
        let payload =
            serde_json::to_value(job).map_err(|error| ConfigError::new(&key, error.to_string()))?;
        let schedule = self
            .core
            .config
            .fixed(move |root| Schedule::read(&root.section(&key), &default))?;
        self.schedules
            .0
            .extend(schedule.map(|schedule| (J::NAME, (schedule, payload))));
        Ok(())
    }

    #[doc(hidden)]
    pub async fn migrate(&self) -> Result<(), TaskError> {
        let mut migrator = sqlx::migrate!();
        migrator.create_schema("gmap_jobs");
        migrator.dangerous_set_table_name("gmap_jobs.migrations");
        self.database.migrate(migrator).await?;

        let connections = self.database.separate_connections(2, MIGRATION_TIMEOUT);
        let queue = Queue::new(&connections);
        let driver = graphile_worker::Database::new(queue.clone());
        let utils = graphile_worker::WorkerUtils::new(driver, "graphile_worker");
        utils
            .migrate()
            .await
            .map_err(|error| queue.task_error(error))
    }

    /// For when all jobs are registered. The worker begins once the service is ready.
    #[doc(hidden)]
    pub fn start(&self, reports: &mut Reports) {
        let inspector = Inspector {
            pool: self.database.jobs().clone(),
            known: self.handlers.keys().copied().collect(),
            scheduled: self.schedules.names(),
        };
        report::report(&self.core, inspector, Arc::clone(&self.progress), reports);
        if self.core.role == Role::Api {
            return;
        }
        let jobs = self.clone();
        self.core.tasks.spawn_graceful("worker", move |stopping| {
            let ready = stopping
                .clone()
                .run_until_cancelled_owned(jobs.core.lifecycle().until_ready());
            let work = worker::work(jobs.runner(), jobs.schedules.clone(), stopping);
            Box::pin(async {
                if ready.await.is_some() {
                    work.await
                } else {
                    Ok(())
                }
            })
        });
    }

    /// For tests: runs the queued jobs now, and then those that they queue, for `rounds` rounds.
    #[doc(hidden)]
    pub async fn run_inline(&self, rounds: usize) -> anyhow::Result<()> {
        worker::run_inline(self.runner(), rounds).await
    }

    fn runner(&self) -> Runner {
        Runner {
            settings: self.settings,
            handlers: self.handlers.clone(),
            queue: Queue::new(&self.queue_connections),
            progress: Arc::clone(&self.progress),
        }
    }
}
