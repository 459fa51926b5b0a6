//! How long a dependency takes to answer. A stub and the simulator share this.

use std::f64::consts::TAU;
use std::time::Duration;

use fastrand::Rng;

use crate::scenario::{Dependency, Fault};

/// How many standard deviations the 99th percentile lies above the median.
const Z_99: f64 = 2.326;
const COLD_CAPACITY: f64 = 0.1;

pub(crate) struct Model {
    /// Latency is log-normal, with this median in seconds and this spread.
    median: f64,
    sigma: f64,
    capacity: Option<f64>,
    warm_up: f64,
    /// When the queue will be empty.
    free_at: f64,
    /// When the last outage ended.
    restarted_at: f64,
    is_out: bool,
    random: Rng,
}

/// What becomes of one call, unless its fault is a breakage.
pub(crate) struct Fate {
    /// The queue and the latency.
    pub(crate) usual: Duration,
    /// What the fault adds.
    pub(crate) extra: Duration,
    pub(crate) is_error: bool,
}

impl Model {
    pub(crate) fn new(dependency: &Dependency, seed: u64) -> Self {
        let spread = dependency.latency.map(|latency| latency.spread());
        let (p50, p99) = spread.map_or((0.0, 0.0), |spread| {
            (spread.p50.seconds(), spread.p99.seconds())
        });
        Self {
            median: p50,
            sigma: if p99 > p50 {
                (p99 / p50).ln() / Z_99
            } else {
                0.0
            },
            capacity: dependency.capacity.map(|rate| rate.per_second()),
            warm_up: dependency.warm_up.unwrap_or_default().seconds(),
            free_at: 0.0,
            restarted_at: f64::NEG_INFINITY,
            is_out: false,
            random: Rng::with_seed(seed),
        }
    }

    /// After a total outage, the dependency starts cold and with an empty queue.
    pub(crate) fn begin_phase(&mut self, now: f64, fault: Option<&Fault>) {
        let is_out = fault.is_some_and(Fault::is_total);
        if self.is_out && !is_out {
            self.restarted_at = now;
            self.free_at = now;
        }
        self.is_out = is_out;
    }

    /// Gives a call that arrives `now` its turn.
    pub(crate) fn admit(&mut self, now: f64, fault: Option<&Fault>) -> Fate {
        let mut seconds = self.latency();
        if let Some(capacity) = self.capacity {
            let turn = self.free_at.max(now);
            let warmth = ((turn - self.restarted_at) / self.warm_up).min(1.0);
            self.free_at =
                turn + 1.0 / (capacity * (COLD_CAPACITY + (1.0 - COLD_CAPACITY) * warmth));
            seconds += turn - now;
        }
        let details = fault.and_then(Fault::details);
        Fate {
            usual: Duration::from_micros((seconds * 1e6).round() as u64),
            extra: details
                .and_then(|details| details.slow)
                .unwrap_or_default()
                .0,
            is_error: details.is_some_and(|details| self.random.f64() < details.error_share()),
        }
    }

    fn latency(&mut self) -> f64 {
        if self.sigma == 0.0 {
            return self.median;
        }
        // The Box-Muller transform.
        let radius = (-2.0 * (1.0 - self.random.f64()).ln()).sqrt();
        let normal = radius * (TAU * self.random.f64()).cos();
        self.median * (self.sigma * normal).exp()
    }
}
