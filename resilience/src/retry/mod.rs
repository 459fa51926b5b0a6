//! Tries a failed call again, within its attempts, budget and deadline.

mod config;
mod event;

use std::sync::Arc;
use std::time::Duration;

use gmap_properties::Property;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

pub use config::{RetryBudget, RetryConfig};
pub use event::{RetryEvent, RetryMetrics};

use crate::failure::describe;
use crate::{Classify, Error, Events, FailureKind, InvalidConfig};

/// A retry. It runs as part of a [`Pipeline`](crate::Pipeline); clones share one budget.
#[derive(Debug, Clone)]
pub struct Retry(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    stopped: watch::Sender<bool>,
    events: Events<RetryEvent>,
}

#[derive(Debug)]
struct State {
    config: RetryConfig,
    /// Taken from the budget's reserve and not yet earned back, in hundredths of a retry.
    spent: f64,
    metrics: RetryMetrics,
}

impl Retry {
    /// A retry, or what is wrong with `config`.
    pub fn new(name: &str, config: RetryConfig) -> Result<Self, InvalidConfig> {
        config.validate()?;
        Ok(Self::from_valid(name, config))
    }

    pub(crate) fn from_valid(name: &str, config: RetryConfig) -> Self {
        let state = Mutex::new(State {
            config,
            spent: 0.0,
            metrics: RetryMetrics::default(),
        });
        Self(Arc::new(Shared {
            state,
            stopped: watch::Sender::new(false),
            events: Events::new(name),
        }))
    }

    /// The name it was given.
    pub fn name(&self) -> &str {
        self.0.events.name()
    }

    /// The settings in effect.
    pub fn config(&self) -> RetryConfig {
        self.0.state.lock().config.clone()
    }

    /// Changes the settings in place, also for calls in progress.
    pub fn reconfigure(&self, config: RetryConfig) -> Result<(), InvalidConfig> {
        config.validate()?;
        self.apply(config);
        Ok(())
    }

    pub(crate) fn apply(&self, config: RetryConfig) {
        self.0.state.lock().config = config;
    }

    /// The totals now.
    pub fn metrics(&self) -> RetryMetrics {
        self.0.state.lock().metrics
    }

    /// Its events.
    pub fn events(&self) -> &Events<RetryEvent> {
        &self.0.events
    }

    /// For shutdown: calls that are waiting return their last error now, and none is retried again.
    pub fn stop_retrying(&self) {
        self.0.stopped.send_replace(true);
    }

    pub(crate) fn begin(&self, deadline: Option<Instant>, may_repeat: bool) -> Attempts<'_> {
        Attempts {
            retry: self,
            deadline,
            may_repeat,
            failed: 0,
            last_error: String::new(),
        }
    }
}

impl State {
    fn earn(&mut self) {
        if let Some(budget) = self.config.budget {
            self.spent = (self.spent - budget.percent).max(0.0);
        }
    }

    fn try_spend(&mut self) -> bool {
        let Some(budget) = self.config.budget else {
            return true;
        };
        let affordable = self.spent + 100.0 <= f64::from(budget.reserve) * 100.0;
        if affordable {
            self.spent += 100.0;
        } else {
            self.metrics.budget_exhausted += 1;
        }
        affordable
    }
}

/// One call's way through a retry.
pub(crate) struct Attempts<'r> {
    retry: &'r Retry,
    deadline: Option<Instant>,
    /// Whether an attempt that may have reached the dependency can be made again.
    may_repeat: bool,
    failed: u32,
    last_error: String,
}

impl Attempts<'_> {
    pub(crate) fn succeeded(&mut self) {
        let shared = &self.retry.0;
        let mut state = shared.state.lock();
        if self.failed == 0 {
            state.earn();
            state.metrics.successful_without_retry += 1;
        } else {
            state.metrics.successful_with_retry += 1;
            drop(state);
            shared.events.publish(|| RetryEvent::Success {
                attempts: self.failed,
                error: std::mem::take(&mut self.last_error),
            });
        }
    }

    /// The wait before the next attempt, or `None` if `error` is final.
    pub(crate) fn after_error(&mut self, error: &impl Classify) -> Option<Duration> {
        self.plan(Some(error.kind()), describe(error), error.retry_after())
    }

    /// Likewise, for a result that asks for a retry.
    pub(crate) fn after_result(&mut self) -> Option<Duration> {
        self.plan(None, "the result asks for a retry".to_owned(), None)
    }

    /// Whether a refusal at the end gives way to the failure before it. In Java it does not.
    pub(crate) fn prefers_earlier_failure(&self) -> bool {
        !self.retry.0.state.lock().config.like_java
    }

    /// What a call returns when its last result still asked for a retry.
    pub(crate) fn unacceptable<T, E>(&self, value: T) -> Result<T, Error<E>> {
        let fails = self.retry.0.state.lock().config.fail_after_max_attempts;
        if fails {
            Err(Error::MaxRetriesExceeded)
        } else {
            Ok(value)
        }
    }

    fn plan(
        &mut self,
        kind: Option<FailureKind>,
        error: String,
        pause: Option<Duration>,
    ) -> Option<Duration> {
        let (shared, name) = (&self.retry.0, self.retry.name());
        let mut state = shared.state.lock();
        if self.failed == 0 {
            state.earn();
        }
        let was_never_sent =
            kind.is_some_and(|kind| kind == FailureKind::Connect || kind.is_local());
        let is_retried = kind.is_none_or(|kind| state.config.retries(kind));
        if !(is_retried && (self.may_repeat || was_never_sent)) {
            state.metrics.failed_without_retry += 1;
            drop(state);
            shared.events.publish(|| RetryEvent::IgnoredError { error });
            return None;
        }
        self.failed += 1;
        self.last_error = error;
        let (attempts, most) = (self.failed, state.config.max_attempts);
        let pause = pause
            .filter(|_| state.config.honor_retry_after)
            .unwrap_or_default()
            .min(state.config.max_retry_after);
        let wait = state.config.backoff.wait_after(attempts).max(pause);
        let obstacle = if attempts >= most {
            Some("no attempts left")
        } else if self
            .deadline
            .is_some_and(|deadline| Instant::now() + wait >= deadline)
        {
            Some("the wait would pass the deadline")
        } else if !state.try_spend() {
            Some("the retry budget is used up")
        } else {
            None
        };
        drop(state);

        let error = &self.last_error;
        if let Some(obstacle) = obstacle {
            tracing::warn!(
                "retry {name}: attempt {attempts} of {most} failed: {error}; {obstacle}"
            );
            self.give_up();
            return None;
        }
        tracing::warn!(
            "retry {name}: attempt {attempts} of {most} failed: {error}; next in {}",
            wait.show()
        );
        shared.events.publish(|| RetryEvent::Retry {
            attempts,
            wait,
            error: error.clone(),
        });
        Some(wait)
    }

    /// Waits, and says whether to go on.
    pub(crate) async fn wait(&self, wait: Duration) -> bool {
        let mut stopped = self.retry.0.stopped.subscribe();
        let go_on = tokio::time::timeout(wait, stopped.wait_for(|stopped| *stopped))
            .await
            .is_err();
        if !go_on {
            self.give_up();
        }
        go_on
    }

    fn give_up(&self) {
        let shared = &self.retry.0;
        shared.state.lock().metrics.failed_with_retry += 1;
        shared.events.publish(|| RetryEvent::Error {
            attempts: self.failed,
            error: self.last_error.clone(),
        });
    }
}
