//! How long and how hard a drill runs. Configurations that are compared share one plan.

use std::time::Duration;

use anyhow::{Result, ensure};
use gmap_resilience::SlidingWindowType;

use super::Shape;
use super::catalog::Drill;
use super::setup::Setup;

pub(super) const LONGEST_PHASE: Duration = Duration::from_secs(3600);
const MAX_BIDS: f64 = 1e6;
pub(super) const PHASES: [&str; 3] = ["healthy", "broken", "restored"];
pub(super) const HEALTHY: usize = 0;
pub(super) const BROKEN: usize = 1;
pub(super) const RESTORED: usize = 2;

#[derive(Clone)]
pub(super) struct Plan {
    pub(super) drill: Drill,
    pub(super) rate: f64,
    pub(super) lengths: [Duration; 3],
    /// What `userservice-slow` adds to each answer, or `overload` to each write.
    pub(super) delay: Duration,
    /// The noisy tenant's bids a second.
    pub(super) flood: f64,
}

impl Plan {
    pub(super) fn new(drill: Drill, setups: &[Setup], shape: &Shape) -> Result<Self> {
        let [first, ..] = setups else {
            anyhow::bail!("there is nothing to drill")
        };
        // A share of live bids needs many of them before chance stops deciding it.
        let (rate, broken) = match drill {
            Drill::Flaky => (100, 12),
            Drill::Overload => (first.write_connections * 10, 8),
            _ => (40, 8),
        };
        let rate = f64::from(shape.rate.unwrap_or(rate));
        let (mut broken, mut restored) = (Duration::from_secs(broken), Duration::from_secs(6));
        if matches!(drill, Drill::Down | Drill::Hung | Drill::Slow) {
            let needed = setups
                .iter()
                .map(|setup| time_to_open(setup, rate) + Duration::from_secs(3));
            broken = shape.broken.unwrap_or(needed.fold(broken, Ord::max));
            restored = setups
                .iter()
                .map(|setup| time_to_close(setup, rate, broken) + Duration::from_secs(3))
                .fold(restored, Ord::max);
        } else if drill == Drill::PostgresCrash {
            restored = Duration::from_secs(8);
        }
        let lengths = [
            (shape.healthy, Duration::from_secs(4)),
            (shape.broken, broken),
            (shape.restored, restored),
        ];
        let lengths = lengths.map(|(given, fitted)| {
            given.unwrap_or(Duration::from_secs(fitted.min(LONGEST_PHASE).as_secs()))
        });
        let delay = if drill == Drill::Overload {
            Duration::from_secs_f64(f64::from(first.write_connections) / rate)
        } else {
            slow_answer(first)
        };
        let flood = f64::from(
            first
                .tenant_limit
                .unwrap_or(0)
                .saturating_mul(2)
                .clamp(300, 2000),
        );
        let plan = Self {
            drill,
            rate,
            lengths,
            delay,
            flood,
        };
        let bids: f64 = (0..3)
            .map(|phase| plan.rate_in(phase) * lengths[phase].as_secs_f64())
            .sum();
        ensure!(
            bids <= MAX_BIDS,
            "that would be over a million bids; lower --rate or shorten the phases"
        );
        Ok(plan)
    }

    pub(super) fn rate_in(&self, phase: usize) -> f64 {
        match (self.drill, phase) {
            (Drill::Overload, BROKEN) => self.rate * 3.0,
            (Drill::Overload, RESTORED) => self.rate / 2.0,
            _ => self.rate,
        }
    }
}

fn time_to_open(setup: &Setup, rate: f64) -> Duration {
    let Some((_, breaker)) = &setup.breaker else {
        return setup.longest_lookup;
    };
    let (size, minimum) = (
        f64::from(breaker.sliding_window_size),
        f64::from(breaker.minimum_number_of_calls),
    );
    let to_fill = if breaker.sliding_window_type == SlidingWindowType::TimeBased {
        size.max(minimum / rate)
    } else {
        size / rate
    };
    setup.longest_lookup + Duration::from_secs_f64(to_fill)
}

/// A trial call that began during the outage may still fail, and open the breaker for one more wait.
fn time_to_close(setup: &Setup, rate: f64, outage: Duration) -> Duration {
    let Some((_, breaker)) = &setup.breaker else {
        return setup.longest_lookup;
    };
    let (mut waited, mut wait) = (Duration::ZERO, Duration::ZERO);
    for opening in 1..100 {
        wait = (*breaker.wait_in_open_state.bounds(opening).end()).min(LONGEST_PHASE);
        waited += wait;
        if waited > outage {
            break;
        }
    }
    setup.longest_lookup
        + wait
        + Duration::from_secs_f64(
            f64::from(breaker.permitted_number_of_calls_in_half_open_state) / rate,
        )
}

/// Slow to the breaker, if it has such a notion below the time limit, and yet in time.
fn slow_answer(setup: &Setup) -> Duration {
    let limit = setup.attempt_limit.min(setup.deadline.mul_f64(0.9));
    match setup
        .breaker
        .as_ref()
        .map(|(_, breaker)| breaker.slow_call_duration_threshold)
    {
        Some(threshold) if threshold < limit => threshold.mul_f64(1.3).min((threshold + limit) / 2),
        _ => limit.mul_f64(0.7),
    }
    .max(Duration::from_millis(1))
}
