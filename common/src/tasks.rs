//! Background tasks that are restarted when they die, and that escalate when restarting does not help.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use gmap_resilience::Backoff;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::database::DbError;
use crate::telemetry::Meters;

const DEATHS_IN_A_ROW: u32 = 5;
/// A task that lived this long starts its count of deaths again.
const HEALTHY_LIFE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    /// A dependency is down. Restarting the process would not help, so it never escalates.
    #[error("{0}")]
    Outage(String),
    #[error("{0}")]
    Fault(String),
}

impl From<DbError> for TaskError {
    fn from(error: DbError) -> Self {
        match error {
            DbError::Failed(_) => Self::Fault(error.to_string()),
            _ => Self::Outage(error.to_string()),
        }
    }
}

#[derive(Clone)]
pub struct Tasks {
    /// Cancelled once the database is reached and migrated.
    pub(crate) ready: CancellationToken,
    /// Cancelled when the service is to shut down.
    pub(crate) stopping: CancellationToken,
    /// Cancelled when a task keeps dying; the process then exits non-zero.
    pub(crate) failed: CancellationToken,
    /// Which task that was, and why.
    pub(crate) failure: Arc<OnceLock<String>>,
    /// What shutdown waits for.
    pub(crate) tracker: TaskTracker,
    meters: Meters,
}

impl Tasks {
    pub(crate) fn new(meters: Meters) -> Self {
        let token = CancellationToken::new;
        Self {
            ready: token(),
            stopping: token(),
            failed: token(),
            failure: Arc::default(),
            tracker: TaskTracker::new(),
            meters,
        }
    }

    /// Runs `task`, from when the database is migrated until it returns `Ok`. At shutdown it is dropped.
    pub fn spawn<F>(&self, name: &'static str, task: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<(), TaskError>> + Send + 'static,
    {
        let ready = self.ready.clone();
        self.spawn_now(name, move || {
            let work = task();
            ready.clone().cancelled_owned().then(|()| work)
        });
    }

    /// Like [`spawn`](Self::spawn), for a task that needs no database.
    pub(crate) fn spawn_now<F>(&self, name: &'static str, task: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<(), TaskError>> + Send + 'static,
    {
        self.spawn_graceful(name, move |stopping| {
            let work = task();
            async move { stopping.run_until_cancelled(work).await.unwrap_or(Ok(())) }
        });
    }

    /// Like [`spawn_now`](Self::spawn_now), for a task that ends by itself once its token is cancelled.
    pub(crate) fn spawn_graceful<F>(
        &self,
        name: &'static str,
        task: impl Fn(CancellationToken) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), TaskError>> + Send + 'static,
    {
        let restarts = self.meters.counter(
            "gmap.tasks.restarts",
            "Restarts of a background task",
            &[("task", name)],
        );
        let (stopping, failed) = (self.stopping.clone(), self.failed.clone());
        let failure = Arc::clone(&self.failure);
        let mut backoff = Backoff::exponential(Duration::from_millis(100), 2.0);
        backoff.max_wait = Some(Duration::from_secs(2));
        self.tracker.spawn(async move {
            let (mut deaths, mut faults) = (0_u32, 0);
            while !stopping.is_cancelled() {
                let born = Instant::now();
                let error = match AssertUnwindSafe(task(stopping.clone()))
                    .catch_unwind()
                    .await
                {
                    Ok(Ok(())) => return,
                    Ok(Err(error)) => error,
                    Err(_) => TaskError::Fault("it panicked".to_owned()),
                };
                if born.elapsed() >= HEALTHY_LIFE {
                    (deaths, faults) = (0, 0);
                }
                deaths = deaths.saturating_add(1);
                faults = if matches!(error, TaskError::Fault(_)) {
                    faults + 1
                } else {
                    0
                };
                if faults >= DEATHS_IN_A_ROW {
                    let news = format!("the task {name} died {faults} times in a row: {error}");
                    tracing::error!("{news}; the process exits");
                    let _ = failure.set(news);
                    return failed.cancel();
                }
                tracing::warn!("the task {name} stopped and will be restarted: {error}");
                restarts.increment();
                stopping
                    .run_until_cancelled(tokio::time::sleep(backoff.wait_after(deaths)))
                    .await;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn escalates(error: fn() -> TaskError) -> bool {
        let tasks = Tasks::new(Meters::default());
        tasks.spawn_now("test", move || async move { Err(error()) });
        tokio::time::timeout(Duration::from_secs(3600), tasks.failed.cancelled())
            .await
            .is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_that_keeps_dying_escalates_unless_a_dependency_is_down() {
        assert!(escalates(|| TaskError::Fault("broken".into())).await);
        assert!(escalates(|| panic!("broken")).await);
        assert!(!escalates(|| TaskError::Outage("down".into())).await);
    }
}
