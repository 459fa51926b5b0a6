//! Caps the calls in progress at a number that it finds by itself.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{ensure, ensure_bounded};
use crate::{InvalidConfig, Refusal};

/// An adaptive limit's settings. Start from [`Default`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdaptiveLimitConfig {
    /// How long a call may take on average (1s). The limit is set four times in this span.
    pub target_latency: Duration,
    /// The limit never falls below this (32).
    pub min_limit: u32,
    /// It starts at this, and never rises above it (1,000,000).
    pub max_limit: u32,
}

impl Default for AdaptiveLimitConfig {
    fn default() -> Self {
        Self {
            target_latency: Duration::from_secs(1),
            min_limit: 32,
            max_limit: 1_000_000,
        }
    }
}

/// A bulkhead that sizes itself. Clones share their slots.
///
/// When calls take longer than the target, the limit falls to as many as were finished in that
/// time, which by Little's law brings them back to it. When they are quicker, it rises again.
/// Calls that have never been twice as quick are slow by nature, and leave the limit alone.
///
/// ```
/// # use gmap_resilience::*;
/// let limit = AdaptiveLimit::new(AdaptiveLimitConfig::default())?;
/// if let Ok(slot) = limit.try_acquire() {
///     // Do the work.
///     slot.finish();
/// }
/// # Ok::<(), InvalidConfig>(())
/// ```
#[derive(Debug, Clone)]
pub struct AdaptiveLimit(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    config: AdaptiveLimitConfig,
    limit: AtomicU32,
    in_use: AtomicU32,
    window: Mutex<Window>,
}

/// The calls that have finished since the limit was last set.
#[derive(Debug)]
struct Window {
    began: Instant,
    calls: u32,
    total: Duration,
    /// The least that any call has ever taken.
    quickest: Duration,
}

/// One call's place, given back when dropped. Only a call that is finished moves the limit.
#[derive(Debug)]
#[must_use = "dropping the slot gives it back"]
pub struct AdaptiveSlot<'l> {
    shared: &'l Shared,
    began: Instant,
}

impl AdaptiveLimit {
    /// A limit at its highest, or what is wrong with `config`.
    pub fn new(config: AdaptiveLimitConfig) -> Result<Self, InvalidConfig> {
        ensure_bounded(config.target_latency, "target_latency")?;
        ensure(
            !config.target_latency.is_zero(),
            "target_latency",
            "above 0",
        )?;
        let fits = (1..=config.max_limit).contains(&config.min_limit);
        ensure(fits, "min_limit", "from 1 to max_limit")?;
        Ok(Self(Arc::new(Shared {
            limit: AtomicU32::new(config.max_limit),
            in_use: AtomicU32::new(0),
            window: Mutex::new(Window {
                began: Instant::now(),
                calls: 0,
                total: Duration::ZERO,
                quickest: Duration::MAX,
            }),
            config,
        })))
    }

    /// The limit now.
    pub fn limit(&self) -> u32 {
        self.0.limit.load(Relaxed)
    }

    /// The calls in progress.
    pub fn in_use(&self) -> u32 {
        self.0.in_use.load(Relaxed)
    }

    /// Takes a slot if the limit allows.
    pub fn try_acquire(&self) -> Result<AdaptiveSlot<'_>, Refusal> {
        self.try_acquire_below(self.limit())
    }

    /// Takes a slot if fewer than `cap` are in use. For priorities, derive each one's cap from
    /// [`limit`](Self::limit).
    pub fn try_acquire_below(&self, cap: u32) -> Result<AdaptiveSlot<'_>, Refusal> {
        let admit = |count| (count < cap).then(|| count + 1);
        let admitted = self.0.in_use.fetch_update(Relaxed, Relaxed, admit);
        admitted.map_err(|_| Refusal::BulkheadFull)?;
        Ok(AdaptiveSlot {
            shared: &self.0,
            began: Instant::now(),
        })
    }
}

impl AdaptiveSlot<'_> {
    /// The call has ended, well or not.
    pub fn finish(self) {
        self.finish_excusing(Duration::ZERO);
    }

    /// Like [`finish`](Self::finish), for a call that spent `excused` on something that fewer calls
    /// would not make quicker, such as a dependency's outage.
    pub fn finish_excusing(self, excused: Duration) {
        let now = Instant::now();
        self.shared
            .record(now, (now - self.began).saturating_sub(excused));
    }
}

impl Drop for AdaptiveSlot<'_> {
    fn drop(&mut self) {
        self.shared.in_use.fetch_sub(1, Relaxed);
    }
}

impl Shared {
    fn record(&self, now: Instant, took: Duration) {
        let mut window = self.window.lock();
        if window.calls == 0 {
            window.began = now;
        }
        window.calls = window.calls.saturating_add(1);
        window.total += took;
        window.quickest = window.quickest.min(took);
        let length = now - window.began;
        if length < self.config.target_latency / 4 || length.is_zero() {
            return;
        }
        let target = self.config.target_latency.max(window.quickest * 2);
        let mean = std::mem::take(&mut window.total) / window.calls;
        let calls = f64::from(std::mem::take(&mut window.calls));
        let limit = f64::from(self.limit.load(Relaxed));
        let limit = if mean > target {
            limit.min(calls * target.div_duration_f64(length))
        } else {
            // By the root, since the calls that a rise lets in finish only some windows later.
            limit * target.div_duration_f64(mean).sqrt().min(2.0)
        };
        let limit = (limit as u32).clamp(self.config.min_limit, self.config.max_limit);
        self.limit.store(limit, Relaxed);
    }
}
