//! Whether this process's worker gets anywhere, for the health check.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const PATIENCE: Duration = Duration::from_secs(20);

pub(super) struct Progress {
    job_timeout: Duration,
    last_look: Mutex<Instant>,
    last_run: Mutex<Instant>,
}

impl Progress {
    pub(super) fn new(job_timeout: Duration) -> Self {
        let now = Instant::now();
        Self {
            job_timeout,
            last_look: Mutex::new(now),
            last_run: Mutex::new(now),
        }
    }

    pub(super) fn reached_the_queue(&self) {
        *self.last_look.lock() = Instant::now();
    }

    pub(super) fn ended_a_run(&self) {
        *self.last_run.lock() = Instant::now();
    }

    /// Why the worker counts as stalled, if it does. `longest_wait` is that of a job that is due.
    pub(super) fn stall(&self, longest_wait: Duration) -> Option<String> {
        let since_look = self.last_look.lock().elapsed();
        if since_look > PATIENCE {
            return Some(format!(
                "the worker has not been able to use its queue for {}s",
                since_look.as_secs()
            ));
        }
        let idle = self.last_run.lock().elapsed().min(longest_wait);
        (idle > self.job_timeout + PATIENCE).then(|| {
            format!(
                "jobs are due, but the worker has ended none for {}s",
                idle.as_secs()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_worker_is_stalled_if_it_cannot_reach_its_queue_or_leaves_due_jobs_alone() {
        let hour = Duration::from_secs(3600);
        let progress = Progress::new(Duration::from_secs(60));
        tokio::time::advance(hour).await;
        assert!(
            progress
                .stall(Duration::ZERO)
                .unwrap()
                .contains("use its queue for 3600s")
        );
        progress.reached_the_queue();
        assert_eq!(progress.stall(Duration::from_secs(79)), None);
        assert!(progress.stall(hour).unwrap().contains("jobs are due"));
        progress.ended_a_run();
        assert_eq!(progress.stall(hour), None);
    }
}
