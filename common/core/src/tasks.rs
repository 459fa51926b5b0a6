//! Background tasks that are restarted when they die, and that escalate when restarting does not help.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use gmap_resilience::Backoff;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::lifecycle::Lifecycle;
use crate::telemetry::{Counter, Meters};

const MAX_FAULTS_IN_A_ROW: u32 = 5;
/// A task that lived this long starts its count of deaths again.
const HEALTHY_LIFE: Duration = Duration::from_secs(30);

/// Why a background task has ended before its time.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TaskError {
    /// A dependency is down. Restarting the process would not help, so it never escalates.
    #[error("{0}")]
    Outage(String),
    /// Anything else. Five in a row end the process.
    #[error("{0}")]
    Fault(String),
}

type Life = BoxFuture<'static, Result<(), TaskError>>;

/// A service's background tasks.
#[derive(Clone)]
pub struct Tasks {
    #[doc(hidden)]
    pub lifecycle: Lifecycle,
    meters: Meters,
}

impl Tasks {
    pub(crate) fn new(meters: Meters) -> Self {
        Self {
            lifecycle: Lifecycle::default(),
            meters,
        }
    }

    /// Runs `task`, from when the service is ready until it returns `Ok`. At shutdown it is dropped.
    pub fn spawn<F>(&self, name: &'static str, task: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<(), TaskError>> + Send + 'static,
    {
        let lifecycle = self.lifecycle.clone();
        self.spawn_now(name, move || {
            let work = task();
            lifecycle.until_ready().then(|()| work)
        });
    }

    /// Like [`spawn`](Self::spawn), without waiting for the service to be ready.
    #[doc(hidden)]
    pub fn spawn_now<F>(&self, name: &'static str, task: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<(), TaskError>> + Send + 'static,
    {
        self.spawn_graceful(name, move |stopping| {
            let until_stopped = stopping.run_until_cancelled_owned(task());
            until_stopped.map(|ended| ended.unwrap_or(Ok(()))).boxed()
        });
    }

    /// Like [`spawn_now`](Self::spawn_now), for a task that ends by itself once its token is cancelled.
    #[doc(hidden)]
    pub fn spawn_graceful(
        &self,
        name: &'static str,
        task: impl Fn(CancellationToken) -> Life + Send + 'static,
    ) {
        let restarts = self.meters.counter(
            "gmap.tasks.restarts",
            "Restarts of a background task",
            &[("task", name)],
        );
        self.lifecycle.track(supervise(
            name,
            Box::new(task),
            self.lifecycle.clone(),
            restarts,
        ));
    }
}

async fn supervise(
    name: &'static str,
    task: Box<dyn Fn(CancellationToken) -> Life + Send>,
    lifecycle: Lifecycle,
    restarts: Counter,
) {
    let mut backoff = Backoff::exponential(Duration::from_millis(100), 2.0);
    backoff.max_wait = Some(Duration::from_secs(2));
    let mut deaths = 0_u32;
    let mut faults_in_a_row = 0;
    while !lifecycle.is_stopping() {
        let born = Instant::now();
        let error = match AssertUnwindSafe(task(lifecycle.stopping()))
            .catch_unwind()
            .await
        {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error,
            Err(_) => TaskError::Fault("it panicked".to_owned()),
        };
        if born.elapsed() >= HEALTHY_LIFE {
            deaths = 0;
            faults_in_a_row = 0;
        }
        deaths = deaths.saturating_add(1);
        faults_in_a_row = match error {
            TaskError::Fault(_) => faults_in_a_row + 1,
            TaskError::Outage(_) => 0,
        };
        if faults_in_a_row >= MAX_FAULTS_IN_A_ROW {
            return lifecycle.fail(format!(
                "the task {name} died {faults_in_a_row} times in a row: {error}"
            ));
        }
        tracing::warn!("the task {name} stopped and will be restarted: {error}");
        restarts.increment();
        let pause = tokio::time::sleep(backoff.wait_after(deaths));
        lifecycle.stopping().run_until_cancelled(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn escalates(error: fn() -> TaskError) -> bool {
        let tasks = Tasks::new(Meters::default());
        tasks.spawn_now("test", move || async move { Err(error()) });
        let failed = tasks.lifecycle.until_failed();
        tokio::time::timeout(Duration::from_secs(3600), failed)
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
