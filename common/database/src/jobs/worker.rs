//! The loop that takes jobs from the queue.

use std::time::Duration;

use graphile_worker::{LocalQueueConfig, RefetchDelayConfig, WorkerOptions};
use tokio_util::sync::CancellationToken;

use super::queue::QueueResult;
use super::runner::Runner;
use super::scheduler::Schedules;
use super::tidy::tidy;
use gmap_core::tasks::TaskError;

const POLL: Duration = Duration::from_millis(500);
const POLLS_PER_TIDYING: u32 = 20;
/// A worker that has been silent for this long is taken for dead, and its jobs go to others.
const SILENCE: Duration = Duration::from_secs(5);
/// How long a worker holds jobs that it has fetched ahead.
const FETCHED_AHEAD_FOR: Duration = Duration::from_secs(5);
const GRACE_FOR_RUNNING_JOBS: Duration = Duration::from_secs(5);

/// Works until `stopping` is cancelled, or until an outage. An outage may leave jobs locked that
/// this worker does not know it has, so it then retires, and its successor takes them up.
pub(super) async fn work(
    runner: Runner,
    schedules: Schedules,
    stopping: CancellationToken,
) -> Result<(), TaskError> {
    let queue = &runner.queue;
    let retiring = stopping.child_token();
    // Without a local queue a backlog drains slowly, and without its delay an idle worker spins.
    let fetch_ahead = LocalQueueConfig::default()
        .with_size(runner.settings.concurrency * 4)
        .with_ttl(FETCHED_AHEAD_FOR)
        .with_refetch_delay(
            RefetchDelayConfig::default().with_duration(Duration::from_millis(200)),
        );
    let options = options(&runner)
        .local_queue(fetch_ahead)
        .heartbeat_interval(Duration::from_secs(1))
        .sweep_interval(Duration::from_secs(1))
        .sweep_threshold(SILENCE)
        .recovery_delay(Duration::ZERO)
        .shutdown_signal(retiring.clone().cancelled_owned())
        .shutdown_grace_period(GRACE_FOR_RUNNING_JOBS)
        .shutdown_interrupted_job_retry_delay(Duration::ZERO);
    let Some(worker) = stopping.run_until_cancelled(options.init()).await else {
        return Ok(());
    };
    let worker = worker.map_err(|error| queue.task_error(error))?;

    let housekeeping = async {
        let _then_retire = retiring.clone().drop_guard();
        tokio::select! {
            result = keep_house(&runner, &schedules) => result,
            () = queue.lost.cancelled() => Ok(()),
            () = retiring.cancelled() => Ok(()),
        }
    };
    let working = async {
        let _then_retire = retiring.clone().drop_guard();
        worker.run().await
    };
    let (kept_house, worked) = tokio::join!(housekeeping, working);
    if stopping.is_cancelled() {
        return Ok(());
    }
    kept_house.map_err(|error| queue.task_error(error))?;
    worked.map_err(|error| queue.task_error(error))?;
    Err(queue.task_error("the worker ended by itself"))
}

/// Ends only with an error.
async fn keep_house(runner: &Runner, schedules: &Schedules) -> QueueResult<()> {
    let queue = &runner.queue;
    let longest_lock = runner.settings.timeout * 2 + FETCHED_AHEAD_FOR;
    queue.run(async |db| schedules.store(db).await).await?;
    loop {
        queue.run(async |db| tidy(db, longest_lock).await).await?;
        for _ in 0..POLLS_PER_TIDYING {
            schedules.fire_due(queue).await?;
            runner.progress.reached_the_queue();
            tokio::time::sleep(POLL).await;
        }
    }
}

fn options(runner: &Runner) -> WorkerOptions {
    let options = WorkerOptions::default()
        .database(graphile_worker::Database::new(runner.queue.clone()))
        .concurrency(runner.settings.concurrency)
        .poll_interval(POLL)
        .listen_os_shutdown_signals(false)
        .add_extension(runner.clone());
    runner
        .handlers
        .values()
        .fold(options, |options, handler| (handler.define)(options))
}

/// Runs each queued job now, whatever its delay, and then those that they queue, for `rounds`
/// rounds or until none is left.
pub(super) async fn run_inline(runner: Runner, rounds: usize) -> anyhow::Result<()> {
    let worker = options(&runner).init().await?;
    let names: Vec<_> = runner.handlers.keys().copied().collect();
    for _ in 0..rounds {
        let make_due = sqlx::query(
            "SELECT graphile_worker.reschedule_jobs(array_agg(id), run_at => now()) FROM graphile_worker.jobs
             WHERE task_identifier = ANY($1) AND locked_at IS NULL HAVING count(*) > 0",
        );
        if runner
            .queue
            .run(async |db| make_due.bind(&names).fetch_all(db).await)
            .await?
            .is_empty()
        {
            break;
        }
        worker.run_once().await?;
    }
    Ok(())
}
