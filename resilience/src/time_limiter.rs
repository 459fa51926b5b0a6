//! Gives up on a call that takes too long, by dropping its future.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::error::ensure_bounded;
use crate::{Error, Events, InvalidConfig};

/// A time limiter's settings. Start from [`Default`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimeLimiterConfig {
    /// How long a call may take (1s).
    pub timeout_duration: Duration,
}

impl Default for TimeLimiterConfig {
    fn default() -> Self {
        Self {
            timeout_duration: Duration::from_secs(1),
        }
    }
}

/// How a call ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeLimiterEvent {
    /// In time, with a value.
    Success,
    /// Not in time.
    Timeout,
    /// In time, with an error.
    Error,
}

/// Calls since the time limiter was made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimeLimiterMetrics {
    /// In time, with a value.
    pub successful: u64,
    /// In time, with an error.
    pub failed: u64,
    /// Not in time.
    pub timed_out: u64,
}

/// A time limiter. It runs as part of a [`Pipeline`](crate::Pipeline); clones share their totals.
#[derive(Debug, Clone)]
pub struct TimeLimiter(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    config: Mutex<TimeLimiterConfig>,
    metrics: Mutex<TimeLimiterMetrics>,
    events: Events<TimeLimiterEvent>,
}

impl TimeLimiter {
    /// A time limiter, or what is wrong with `config`.
    pub fn new(name: &str, config: TimeLimiterConfig) -> Result<Self, InvalidConfig> {
        ensure_bounded(config.timeout_duration, "timeout_duration")?;
        Ok(Self::from_valid(name, config))
    }

    pub(crate) fn from_valid(name: &str, config: TimeLimiterConfig) -> Self {
        Self(Arc::new(Shared {
            config: Mutex::new(config),
            metrics: Mutex::default(),
            events: Events::new(name),
        }))
    }

    /// The name it was given.
    pub fn name(&self) -> &str {
        self.0.events.name()
    }

    /// The settings in effect.
    pub fn config(&self) -> TimeLimiterConfig {
        self.0.config.lock().clone()
    }

    /// Changes the settings for calls that start from now on.
    pub fn reconfigure(&self, config: TimeLimiterConfig) -> Result<(), InvalidConfig> {
        ensure_bounded(config.timeout_duration, "timeout_duration")?;
        self.apply(config);
        Ok(())
    }

    pub(crate) fn apply(&self, config: TimeLimiterConfig) {
        *self.0.config.lock() = config;
    }

    /// The totals now.
    pub fn metrics(&self) -> TimeLimiterMetrics {
        *self.0.metrics.lock()
    }

    /// Its events.
    pub fn events(&self) -> &Events<TimeLimiterEvent> {
        &self.0.events
    }

    pub(crate) async fn limit<T, E>(
        &self,
        mut call: Pin<&mut impl Future<Output = Result<T, Error<E>>>>,
    ) -> Result<T, Error<E>> {
        let end = Instant::now() + self.config().timeout_duration;
        // A timer is set only for a call that has to wait.
        let result = match poll_fn(|context| Poll::Ready(call.as_mut().poll(context))).await {
            Poll::Ready(result) => Ok(result),
            Poll::Pending => timeout_at(end, call).await,
        };
        let mut metrics = self.0.metrics.lock();
        let (event, count) = match result {
            Ok(Ok(_)) => (TimeLimiterEvent::Success, &mut metrics.successful),
            Ok(Err(_)) => (TimeLimiterEvent::Error, &mut metrics.failed),
            Err(_) => (TimeLimiterEvent::Timeout, &mut metrics.timed_out),
        };
        *count += 1;
        drop(metrics);
        self.0.events.publish(|| event);
        result.unwrap_or(Err(Error::TimedOut))
    }
}
