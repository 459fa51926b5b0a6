//! How long and how hard a drill runs. Configurations that are compared share one plan.

use std::time::Duration;

use anyhow::{Result, ensure};
use gmap_drill::Rate;
use gmap_properties::Property;
use gmap_resilience::SlidingWindowType;

use super::catalog::Drill;
use super::setup::Setup;

const LONGEST_PHASE: Duration = Duration::from_secs(3600);
const MAX_BIDS: f64 = 1e6;
pub(super) const PHASES: [&str; 3] = ["healthy", "broken", "restored"];
pub(super) const HEALTHY: usize = 0;
pub(super) const BROKEN: usize = 1;
pub(super) const RESTORED: usize = 2;

#[derive(clap::Args)]
pub(super) struct Shape {
    /// Requests a second, such as 40, 0.5 or 50/m; for `overload`, the capacity
    #[arg(long)]
    pub(super) rate: Option<Rate>,
    /// The length of the first phase, such as 5s or 2m
    #[arg(long, value_name = "TIME", value_parser = phase_length)]
    healthy: Option<Duration>,
    /// The length of the outage [default: stretched to fit the configured waits]
    #[arg(long, visible_alias = "for", value_name = "TIME", value_parser = phase_length)]
    broken: Option<Duration>,
    /// The length of the last phase [default: likewise]
    #[arg(long, value_name = "TIME", value_parser = phase_length)]
    restored: Option<Duration>,
}

impl Shape {
    pub(super) fn has_lengths(&self) -> bool {
        self.healthy.or(self.broken).or(self.restored).is_some()
    }
}

fn phase_length(text: &str) -> Result<Duration, String> {
    let length = text
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| Duration::parse(text))?;
    if !(Duration::from_secs(1)..=LONGEST_PHASE).contains(&length) {
        return Err("from 1s to 1h".to_owned());
    }
    Ok(length)
}

#[derive(Clone)]
pub(super) struct Plan {
    pub(super) drill: Drill,
    pub(super) rate: f64,
    pub(super) lengths: [Duration; 3],
    /// What `userservice-slow` adds to each answer, or `overload` to each write.
    pub(super) delay: Duration,
    /// The noisy tenant's bids a second.
    pub(super) flood: f64,
    /// Of the faults in `chaos`.
    pub(super) seed: u64,
}

impl Plan {
    pub(super) fn new(drill: Drill, setups: &[Setup], shape: &Shape, seed: u64) -> Result<Self> {
        let [first, ..] = setups else {
            anyhow::bail!("there is nothing to drill")
        };
        let default_rate = match drill {
            // It takes many bids before the share of live ones stops depending on chance.
            Drill::Flaky => 100,
            Drill::Overload => first.write_connections * 10,
            _ => 40,
        };
        let rate = shape.rate.map_or(f64::from(default_rate), Rate::per_second);
        ensure!(
            shape.rate.is_none() || (0.01..=2000.0).contains(&rate),
            "--rate: expected from 0.01 to 2000 bids a second"
        );
        let lengths = phase_lengths(drill, setups, shape, rate);
        let delay = if drill == Drill::Overload {
            Duration::from_secs_f64(f64::from(first.write_connections) / rate)
        } else {
            slow_answer(first)
        };
        let tenant_limit = first.tenant_limit.unwrap_or(0);
        let flood = f64::from(tenant_limit.saturating_mul(2).clamp(300, 2000));
        let plan = Self {
            drill,
            rate,
            lengths,
            delay,
            flood,
            seed,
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

/// The lengths that were given, or else ones long enough for every breaker to open and close.
fn phase_lengths(drill: Drill, setups: &[Setup], shape: &Shape, rate: f64) -> [Duration; 3] {
    let healthy = Duration::from_secs_f64((2.0 / rate).max(4.0));
    let (broken, restored) = match drill {
        Drill::Flaky => (12, 6),
        Drill::PostgresCrash | Drill::IssuerDown => (8, 8),
        // The failovers take as long as they take.
        Drill::Failover => (60, 8),
        Drill::Chaos => (60, 10),
        _ => (8, 6),
    };
    let (mut broken, mut restored) = (Duration::from_secs(broken), Duration::from_secs(restored));
    if matches!(drill, Drill::Down | Drill::Hung | Drill::Slow) {
        let margin = Duration::from_secs(3);
        for setup in setups {
            broken = broken.max(time_to_open(setup, rate) + margin);
        }
        let outage = shape.broken.unwrap_or(broken);
        for setup in setups {
            restored = restored.max(time_to_close(setup, rate, outage) + margin);
        }
    }
    if drill == Drill::Chaos {
        let slowest = setups
            .iter()
            .map(|setup| time_to_close(setup, rate, broken));
        restored += slowest.max().unwrap_or_default();
    }
    let whole_seconds = |length: Duration| Duration::from_secs(length.min(LONGEST_PHASE).as_secs());
    [
        shape.healthy.unwrap_or(whole_seconds(healthy)),
        shape.broken.unwrap_or(whole_seconds(broken)),
        shape.restored.unwrap_or(whole_seconds(restored)),
    ]
}

fn time_to_open(setup: &Setup, rate: f64) -> Duration {
    let Some(breaker) = &setup.breaker else {
        return setup.longest_lookup;
    };
    let size = f64::from(breaker.sliding_window_size);
    let minimum = f64::from(breaker.minimum_number_of_calls);
    let to_fill = if breaker.sliding_window_type == SlidingWindowType::TimeBased {
        size.max(minimum / rate)
    } else {
        size / rate
    };
    setup.longest_lookup + Duration::from_secs_f64(to_fill)
}

/// A trial call from during the outage may still fail, and open the breaker for one more wait.
fn time_to_close(setup: &Setup, rate: f64, outage: Duration) -> Duration {
    let Some(breaker) = &setup.breaker else {
        return setup.longest_lookup;
    };
    let mut waited = Duration::ZERO;
    let mut wait = Duration::ZERO;
    for opening in 1..100 {
        wait = (*breaker.wait_in_open_state.bounds(opening).end()).min(LONGEST_PHASE);
        waited += wait;
        if waited > outage {
            break;
        }
    }
    let trial_calls = f64::from(breaker.permitted_number_of_calls_in_half_open_state);
    setup.longest_lookup + wait + Duration::from_secs_f64(trial_calls / rate)
}

/// A delay within the time limit and, where there is room, above the breaker's slow-call threshold.
fn slow_answer(setup: &Setup) -> Duration {
    let limit = setup.attempt_limit.min(setup.deadline.mul_f64(0.9));
    let threshold = setup
        .breaker
        .as_ref()
        .map(|breaker| breaker.slow_call_duration_threshold);
    let delay = match threshold {
        Some(threshold) if threshold < limit => threshold.mul_f64(1.3).min((threshold + limit) / 2),
        _ => limit.mul_f64(0.7),
    };
    delay.max(Duration::from_millis(1))
}
