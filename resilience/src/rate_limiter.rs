//! Admits so many calls per fixed period. A caller may reserve a permit of a later period and wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use gmap_properties::MAX_DURATION;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{ensure, ensure_bounded};
use crate::{Events, InvalidConfig, Refusal};

/// A rate limiter's settings. Start from [`Default`], which has Resilience4j's values.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateLimiterConfig {
    /// Permits per period (50).
    pub limit_for_period: u32,
    /// The period (500 nanoseconds, which limits nothing: set it).
    pub limit_refresh_period: Duration,
    /// The longest wait for a permit (5s).
    pub timeout_duration: Duration,
    /// For the simulator: sleep for the timeout before refusing, as Resilience4j does.
    pub(crate) like_java: bool,
}

impl Default for RateLimiterConfig {
    fn default() -> Self {
        Self {
            limit_for_period: 50,
            limit_refresh_period: Duration::from_nanos(500),
            timeout_duration: Duration::from_secs(5),
            like_java: false,
        }
    }
}

impl RateLimiterConfig {
    fn validate(&self) -> Result<(), InvalidConfig> {
        ensure(self.limit_for_period >= 1, "limit_for_period", "at least 1")?;
        ensure(
            !self.limit_refresh_period.is_zero(),
            "limit_refresh_period",
            "above 0",
        )?;
        ensure_bounded(self.timeout_duration, "timeout_duration")
    }
}

/// Something that a rate limiter did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RateLimiterEvent {
    /// It gave a permit.
    SuccessfulAcquire,
    /// It refused one.
    FailedAcquire,
    /// [`RateLimiter::drain`] took the period's permits.
    Drained,
}

/// A rate limiter at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateLimiterMetrics {
    /// Permits left in this period; below 0 when later ones are reserved.
    pub available_permissions: i64,
    /// Callers that are waiting for a reserved permit.
    pub waiting: u32,
    /// How long a new caller would have to wait.
    pub next_wait: Duration,
}

/// A rate limiter. Clones share their permits.
#[derive(Debug, Clone)]
pub struct RateLimiter(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    waiting: AtomicU32,
    events: Events<RateLimiterEvent>,
}

#[derive(Debug)]
struct State {
    config: RateLimiterConfig,
    epoch: Instant,
    cycle: u128,
    permits: i64,
}

impl State {
    /// Adds the permits of the periods that have begun, and gives the wait for the next free one.
    fn refresh(&mut self, now: Instant) -> Duration {
        let (period, limit) = (
            self.config.limit_refresh_period.as_nanos(),
            self.config.limit_for_period,
        );
        let elapsed = (now - self.epoch).as_nanos();
        let begun =
            i64::try_from((elapsed / period).saturating_sub(self.cycle)).unwrap_or(i64::MAX);
        self.permits = self
            .permits
            .saturating_add(begun.saturating_mul(limit.into()))
            .min(limit.into());
        self.cycle = elapsed / period;
        if self.permits > 0 {
            return Duration::ZERO;
        }
        let periods = u128::from(self.permits.unsigned_abs() / u64::from(limit)) + 1;
        let nanos = periods.saturating_mul(period) - elapsed % period;
        Duration::from_nanos(u64::try_from(nanos).unwrap_or(u64::MAX))
    }
}

impl RateLimiter {
    /// A rate limiter whose first period starts now, or what is wrong with `config`.
    pub fn new(name: &str, config: RateLimiterConfig) -> Result<Self, InvalidConfig> {
        config.validate()?;
        Ok(Self::from_valid(name, config))
    }

    pub(crate) fn from_valid(name: &str, config: RateLimiterConfig) -> Self {
        let state = State {
            permits: config.limit_for_period.into(),
            config,
            epoch: Instant::now(),
            cycle: 0,
        };
        Self(Arc::new(Shared {
            state: Mutex::new(state),
            waiting: AtomicU32::new(0),
            events: Events::new(name),
        }))
    }

    /// The name it was given.
    pub fn name(&self) -> &str {
        self.0.events.name()
    }

    /// The settings in effect.
    pub fn config(&self) -> RateLimiterConfig {
        self.0.state.lock().config.clone()
    }

    /// Changes the settings in place. A higher limit counts from the next period.
    pub fn reconfigure(&self, config: RateLimiterConfig) -> Result<(), InvalidConfig> {
        config.validate()?;
        self.apply(config);
        Ok(())
    }

    pub(crate) fn apply(&self, config: RateLimiterConfig) {
        let mut state = self.0.state.lock();
        let now = Instant::now();
        state.refresh(now);
        if config.limit_refresh_period != state.config.limit_refresh_period {
            (state.epoch, state.cycle) = (now, 0);
        }
        state.config = config;
    }

    /// Takes a permit, waiting for it if that fits the timeout, and otherwise refuses at once.
    pub async fn acquire(&self) -> Result<(), Refusal> {
        self.acquire_within(MAX_DURATION).await
    }

    pub(crate) async fn acquire_within(&self, time_left: Duration) -> Result<(), Refusal> {
        let wait = match self.reserve(time_left) {
            Ok(wait) => wait,
            Err(refusal) => {
                let config = self.config();
                if config.like_java {
                    tokio::time::sleep(config.timeout_duration).await;
                }
                self.0.events.publish(|| RateLimiterEvent::FailedAcquire);
                return Err(refusal);
            }
        };
        if !wait.is_zero() {
            // A waiter that gives up keeps its reservation: handing it back would let two
            // callers into the period of whoever reserved last.
            let _waiting = Waiting::new(&self.0.waiting);
            tokio::time::sleep(wait).await;
        }
        self.0
            .events
            .publish(|| RateLimiterEvent::SuccessfulAcquire);
        Ok(())
    }

    fn reserve(&self, time_left: Duration) -> Result<Duration, Refusal> {
        let mut state = self.0.state.lock();
        let wait = state.refresh(Instant::now());
        if wait > state.config.timeout_duration.min(time_left) {
            return Err(Refusal::RateLimited { retry_after: wait });
        }
        state.permits -= 1;
        Ok(wait)
    }

    /// Uses up this period's permits, as when the dependency says that its own limit is reached.
    pub fn drain(&self) {
        let mut state = self.0.state.lock();
        state.refresh(Instant::now());
        state.permits = state.permits.min(0);
        drop(state);
        self.0.events.publish(|| RateLimiterEvent::Drained);
    }

    /// Permits and waiters now.
    pub fn metrics(&self) -> RateLimiterMetrics {
        let mut state = self.0.state.lock();
        let next_wait = state.refresh(Instant::now());
        let waiting = self.0.waiting.load(Ordering::Relaxed);
        RateLimiterMetrics {
            available_permissions: state.permits,
            waiting,
            next_wait,
        }
    }

    /// Its events.
    pub fn events(&self) -> &Events<RateLimiterEvent> {
        &self.0.events
    }
}

/// Counts one waiter for as long as it lives.
pub(crate) struct Waiting<'c> {
    count: &'c AtomicU32,
    pub(crate) ahead: u32,
}

impl<'c> Waiting<'c> {
    pub(crate) fn new(count: &'c AtomicU32) -> Self {
        Self {
            count,
            ahead: count.fetch_add(1, Ordering::Relaxed),
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Ordering::Relaxed);
    }
}
