//! How long to wait after the n-th failure, for retries and for an open breaker.

use std::ops::RangeInclusive;
use std::time::Duration;

use gmap_properties::MAX_DURATION;

use crate::error::{InvalidConfig, ensure, ensure_bounded};

/// A sequence of waits.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Backoff {
    /// The first wait.
    pub wait: Duration,
    /// How later waits follow from it.
    pub growth: Growth,
    /// Spreads each wait evenly over this share of itself either way; at least 0 and below 1.
    pub jitter: Option<f64>,
    /// A cap, applied after growth and jitter.
    pub max_wait: Option<Duration>,
}

/// How waits grow.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Growth {
    /// Every wait is the first.
    Fixed,
    /// The n-th wait is n times the first.
    Linear,
    /// Each wait is the one before times this multiplier, cut to whole milliseconds.
    Exponential(f64),
}

impl Backoff {
    /// The same wait each time.
    pub fn fixed(wait: Duration) -> Self {
        Self {
            wait,
            growth: Growth::Fixed,
            jitter: None,
            max_wait: None,
        }
    }

    /// `wait`, then twice that, then three times, and so on.
    pub fn linear(wait: Duration) -> Self {
        Self {
            growth: Growth::Linear,
            ..Self::fixed(wait)
        }
    }

    /// `wait`, then each wait times `multiplier`.
    pub fn exponential(wait: Duration, multiplier: f64) -> Self {
        Self {
            growth: Growth::Exponential(multiplier),
            ..Self::fixed(wait)
        }
    }

    /// The wait after the `failures`-th failure, counted from 1.
    pub fn wait_after(&self, failures: u32) -> Duration {
        self.at(failures, fastrand::f64())
    }

    /// The least and the most that [`wait_after`](Self::wait_after) can give.
    pub fn bounds(&self, failures: u32) -> RangeInclusive<Duration> {
        self.at(failures, 0.0)..=self.at(failures, 1.0)
    }

    fn at(&self, failures: u32, random: f64) -> Duration {
        let mut wait = match self.growth {
            Growth::Fixed => self.wait,
            Growth::Linear => self.wait.saturating_mul(failures),
            Growth::Exponential(multiplier) => grow(self.wait, multiplier, failures),
        };
        if let Some(factor) = self.jitter {
            let middle = wait.as_millis() as f64;
            let (low, high) = (middle - factor * middle, middle + factor * middle);
            // The range is half-open, so stay clear of rounding up to its end.
            let millis = low + random.min(1.0 - 1e-9) * (high - low + 1.0);
            wait = Duration::from_millis(millis.max(1.0) as u64);
        }
        wait.min(self.max_wait.unwrap_or(MAX_DURATION))
            .min(MAX_DURATION)
    }

    pub(crate) fn validate(&self) -> Result<(), InvalidConfig> {
        if let Growth::Exponential(multiplier) = self.growth {
            ensure(
                multiplier > 0.0 && multiplier.is_finite(),
                "the multiplier",
                "above 0",
            )?;
        }
        ensure(
            self.jitter
                .is_none_or(|factor| (0.0..1.0).contains(&factor)),
            "jitter",
            "at least 0 and below 1",
        )?;
        ensure_bounded(self.wait, "wait")
    }
}

fn grow(first: Duration, multiplier: f64, failures: u32) -> Duration {
    let mut millis = first.as_millis() as i64;
    for _ in 1..failures {
        let next = (millis as f64 * multiplier) as i64;
        if next == millis {
            break;
        }
        millis = next;
    }
    Duration::from_millis(millis.unsigned_abs())
}
