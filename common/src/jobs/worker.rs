//! The loop that takes jobs from the queue.

use std::sync::Arc;
use std::time::Duration;

use graphile_worker::{LocalQueueConfig, RefetchDelayConfig, WorkerOptions};
use tokio_util::sync::CancellationToken;

use super::Jobs;
use super::runner::Runner;
use crate::tasks::TaskError;

const POLL: Duration = Duration::from_millis(500);
/// A worker that has been silent for this long is taken for dead, and its jobs go to others.
const SILENCE: Duration = Duration::from_secs(5);
/// How long a worker holds jobs that it has fetched ahead.
pub(super) const FETCHED_AHEAD_FOR: Duration = Duration::from_secs(5);

impl Jobs {
    pub(super) async fn work(
        self,
        ready: CancellationToken,
        stopping: CancellationToken,
    ) -> Result<(), TaskError> {
        if stopping.run_until_cancelled(ready.cancelled()).await.is_none() {
            return Ok(());
        }
        let retiring = stopping.child_token();
        // Without a local queue a backlog drains slowly, and without its delay an idle worker spins.
        let fetch_ahead = LocalQueueConfig::default()
            .with_size(self.settings.concurrency * 4)
            .with_ttl(FETCHED_AHEAD_FOR)
            .with_refetch_delay(RefetchDelayConfig::default().with_duration(Duration::from_millis(200)));
        let options = self
            .options()
            .local_queue(fetch_ahead)
            .heartbeat_interval(Duration::from_secs(1))
            .sweep_interval(Duration::from_secs(1))
            .sweep_threshold(SILENCE)
            .recovery_delay(Duration::ZERO)
            .shutdown_signal(retiring.clone().cancelled_owned())
            .shutdown_grace_period(Duration::from_secs(5))
            .shutdown_interrupted_job_retry_delay(Duration::ZERO);
        let worker = match stopping.run_until_cancelled(options.init()).await {
            None => return Ok(()),
            Some(Ok(worker)) => worker,
            Some(Err(error)) => return Err(self.blame(&error.to_string()).await),
        };
        // An outage may leave jobs locked that this worker does not know it has. So when the
        // scheduler meets one, the worker retires, and its successor takes them up.
        let scheduling = async {
            let result = retiring.run_until_cancelled(self.keep_schedules()).await;
            retiring.cancel();
            result.unwrap_or(Ok(()))
        };
        let working = async {
            let result = worker.run().await;
            retiring.cancel();
            result
        };
        let (scheduled, worked) = tokio::join!(scheduling, working);
        scheduled?;
        match worked {
            Err(error) if !stopping.is_cancelled() => Err(self.blame(&error.to_string()).await),
            _ => Ok(()),
        }
    }

    pub(super) fn options(&self) -> WorkerOptions {
        let options = WorkerOptions::default()
            .pg_pool(self.queue_pool.clone())
            .concurrency(self.settings.concurrency)
            .poll_interval(POLL)
            .listen_os_shutdown_signals(false)
            .add_extension(Runner(Arc::new(self.clone())));
        self.handlers.values().fold(options, |options, handler| (handler.define)(options))
    }

    /// Runs each queued job now, whatever its delay, and then those that they queue, for `rounds`
    /// rounds or until none is left.
    #[cfg(feature = "testing")]
    pub(crate) async fn run_inline(&self, rounds: usize) -> anyhow::Result<()> {
        let worker = self.options().init().await?;
        let names: Vec<_> = self.handlers.keys().copied().collect();
        for _ in 0..rounds {
            let due = sqlx::query(
                "SELECT graphile_worker.reschedule_jobs(array_agg(id), run_at => now()) FROM graphile_worker.jobs
                 WHERE task_identifier = ANY($1) AND locked_at IS NULL HAVING count(*) > 0",
            );
            if due.bind(&names).fetch_all(&self.queue_pool).await?.is_empty() {
                break;
            }
            worker.run_once().await?;
        }
        Ok(())
    }
}
