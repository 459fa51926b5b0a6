//! Caps the calls in progress. Waiters are served in order, for a bounded time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use gmap_properties::MAX_DURATION;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::error::{ensure, ensure_bounded};
use crate::rate_limiter::Waiting;
use crate::{Events, InvalidConfig, Refusal};

pub(crate) const MAX_CONCURRENT_CALLS: u32 = 100_000_000;

/// A bulkhead's settings. Start from [`Default`], which has Resilience4j's values.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BulkheadConfig {
    /// Calls in progress at once (25).
    pub max_concurrent_calls: u32,
    /// The longest wait for a slot (0: refuse at once).
    pub max_wait_duration: Duration,
    /// Callers waiting at once; the next is refused (10,000).
    pub queue_capacity: u32,
}

impl Default for BulkheadConfig {
    fn default() -> Self {
        Self {
            max_concurrent_calls: 25,
            max_wait_duration: Duration::ZERO,
            queue_capacity: 10_000,
        }
    }
}

impl BulkheadConfig {
    fn validate(&self) -> Result<(), InvalidConfig> {
        let fits = (1..=MAX_CONCURRENT_CALLS).contains(&self.max_concurrent_calls);
        ensure(fits, "max_concurrent_calls", "from 1 to 100000000")?;
        ensure_bounded(self.max_wait_duration, "max_wait_duration")
    }
}

/// Something that a bulkhead did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum BulkheadEvent {
    /// It gave a slot.
    CallPermitted,
    /// It refused one.
    CallRejected,
    /// A slot came back.
    CallFinished,
}

/// A bulkhead at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct BulkheadMetrics {
    /// Free slots.
    pub available: u32,
    /// Calls in progress.
    pub in_use: u32,
    /// Callers waiting for a slot.
    pub waiting: u32,
    /// Refusals since the bulkhead was made.
    pub rejected: u64,
}

/// A bulkhead. Clones share their slots.
#[derive(Debug, Clone)]
pub struct Bulkhead(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    slots: Semaphore,
    /// Slots in use that a lowered limit has abolished; they are not handed on.
    surplus: AtomicU32,
    waiting: AtomicU32,
    events: Events<BulkheadEvent>,
}

#[derive(Debug)]
struct State {
    config: BulkheadConfig,
    rejected: u64,
}

/// One call's place in a bulkhead, given back when dropped.
#[derive(Debug)]
#[must_use = "dropping the slot gives it back"]
pub struct BulkheadSlot<'b>(&'b Shared);

impl Bulkhead {
    /// An empty bulkhead, or what is wrong with `config`.
    pub fn new(name: &str, config: BulkheadConfig) -> Result<Self, InvalidConfig> {
        config.validate()?;
        Ok(Self::from_valid(name, config))
    }

    pub(crate) fn from_valid(name: &str, config: BulkheadConfig) -> Self {
        Self(Arc::new(Shared {
            slots: Semaphore::new(config.max_concurrent_calls as usize),
            state: Mutex::new(State {
                config,
                rejected: 0,
            }),
            surplus: AtomicU32::new(0),
            waiting: AtomicU32::new(0),
            events: Events::new(name),
        }))
    }

    /// The name it was given.
    pub fn name(&self) -> &str {
        self.0.events.name()
    }

    /// The settings in effect.
    pub fn config(&self) -> BulkheadConfig {
        self.0.state.lock().config.clone()
    }

    /// Changes the settings in place. Calls in progress finish, even above a lowered limit.
    pub fn reconfigure(&self, config: BulkheadConfig) -> Result<(), InvalidConfig> {
        config.validate()?;
        self.apply(config);
        Ok(())
    }

    pub(crate) fn apply(&self, config: BulkheadConfig) {
        let mut state = self.0.state.lock();
        let (old, new) = (
            state.config.max_concurrent_calls,
            config.max_concurrent_calls,
        );
        if new >= old {
            self.0.add_slots(new - old);
        } else {
            let removed = self.0.slots.forget_permits((old - new) as usize) as u32;
            self.0
                .surplus
                .fetch_add(old - new - removed, Ordering::AcqRel);
        }
        state.config = config;
    }

    /// Takes a slot, waiting for one as long as the settings allow.
    pub async fn acquire(&self) -> Result<BulkheadSlot<'_>, Refusal> {
        self.acquire_within(|| MAX_DURATION).await
    }

    pub(crate) async fn acquire_within(
        &self,
        time_left: impl FnOnce() -> Duration,
    ) -> Result<BulkheadSlot<'_>, Refusal> {
        let mut permit = self.0.slots.try_acquire().ok();
        if permit.is_none() {
            let config = self.config();
            let (wait, waiting) = (
                config.max_wait_duration.min(time_left()),
                Waiting::new(&self.0.waiting),
            );
            if !wait.is_zero() && waiting.ahead < config.queue_capacity {
                permit = tokio::time::timeout(wait, self.0.slots.acquire())
                    .await
                    .ok()
                    .and_then(Result::ok);
            }
        }
        let Some(permit) = permit else {
            self.0.state.lock().rejected += 1;
            self.0.events.publish(|| BulkheadEvent::CallRejected);
            return Err(Refusal::BulkheadFull);
        };
        permit.forget();
        self.0.events.publish(|| BulkheadEvent::CallPermitted);
        Ok(BulkheadSlot(&self.0))
    }

    /// Slots and waiters now.
    pub fn metrics(&self) -> BulkheadMetrics {
        let state = self.0.state.lock();
        let available = self.0.slots.available_permits() as u32;
        let existing = state.config.max_concurrent_calls + self.0.surplus.load(Ordering::Acquire);
        let waiting = self.0.waiting.load(Ordering::Relaxed);
        BulkheadMetrics {
            available,
            in_use: existing.saturating_sub(available),
            waiting,
            rejected: state.rejected,
        }
    }

    /// Its events.
    pub fn events(&self) -> &Events<BulkheadEvent> {
        &self.0.events
    }
}

impl Shared {
    /// Cancels surplus first, and hands out the rest.
    fn add_slots(&self, count: u32) {
        let cancel = |surplus: u32| (surplus > 0).then(|| surplus.saturating_sub(count));
        let surplus = self
            .surplus
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, cancel)
            .unwrap_or(0);
        self.slots
            .add_permits(count.saturating_sub(surplus) as usize);
    }
}

impl Drop for BulkheadSlot<'_> {
    fn drop(&mut self) {
        self.0.events.publish(|| BulkheadEvent::CallFinished);
        self.0.add_slots(1);
    }
}
