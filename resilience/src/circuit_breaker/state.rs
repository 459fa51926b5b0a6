//! The breaker's rules, with no lock, clock or task of their own.

use std::time::Duration;

use tokio::time::Instant;

use super::config::Verdict;
use super::event::Tally;
use super::window::{Sample, Window};
use super::{
    CircuitBreakerConfig, CircuitBreakerEvent, CircuitBreakerMetrics, CircuitState,
    SlidingWindowType,
};
use crate::Refusal;

#[derive(Debug, Clone, Copy)]
enum Phase {
    Closed,
    Open {
        until: Instant,
    },
    HalfOpen {
        permits: u32,
        until: Option<Instant>,
    },
    Disabled,
    ForcedOpen,
    MetricsOnly {
        told_failures: bool,
        told_slow: bool,
    },
}

#[derive(Debug)]
pub(super) struct Machine {
    pub(super) config: CircuitBreakerConfig,
    phase: Phase,
    /// Counts transitions. A permit from an earlier period no longer has a say.
    pub(super) period: u64,
    window: Window,
    not_permitted: u64,
    /// Since the breaker was last closed.
    openings: u32,
    last_opening: Option<Instant>,
    epoch: Instant,
    successful: Tally,
    failed: Tally,
    ignored: Tally,
    not_permitted_total: u64,
    /// What the owner has yet to act on: events, and whether state or timer moved.
    pub(super) pending: Vec<CircuitBreakerEvent>,
    pub(super) changed: bool,
}

impl Machine {
    pub(super) fn new(config: CircuitBreakerConfig, now: Instant) -> Self {
        let initial = config.initial_state;
        let mut machine = Self {
            window: sliding_window(&config, now),
            config,
            phase: Phase::Closed,
            period: 0,
            not_permitted: 0,
            openings: u32::from(initial == CircuitState::HalfOpen),
            last_opening: None,
            epoch: now,
            successful: Tally::default(),
            failed: Tally::default(),
            ignored: Tally::default(),
            not_permitted_total: 0,
            pending: Vec::new(),
            changed: false,
        };
        machine.enter(initial, now);
        machine.pending.clear();
        machine
    }

    pub(super) fn state(&self) -> CircuitState {
        match self.phase {
            Phase::Closed => CircuitState::Closed,
            Phase::Open { .. } => CircuitState::Open,
            Phase::HalfOpen { .. } => CircuitState::HalfOpen,
            Phase::Disabled => CircuitState::Disabled,
            Phase::ForcedOpen => CircuitState::ForcedOpen,
            Phase::MetricsOnly { .. } => CircuitState::MetricsOnly,
        }
    }

    pub(super) fn admits_all(&self) -> bool {
        matches!(
            self.phase,
            Phase::Closed | Phase::Disabled | Phase::MetricsOnly { .. }
        )
    }

    #[inline]
    pub(super) fn reports_calls(&self) -> bool {
        !matches!(self.phase, Phase::Disabled | Phase::ForcedOpen)
    }

    /// When the state changes by itself, and to what.
    #[inline]
    pub(super) fn timer(&self) -> Option<(Instant, CircuitState)> {
        match self.phase {
            Phase::Open { until } if self.config.automatic_transition_from_open_to_half_open => {
                Some((until, CircuitState::HalfOpen))
            }
            Phase::HalfOpen { until, .. } => {
                Some((until?, self.config.transition_to_state_after_wait_duration))
            }
            _ => None,
        }
    }

    /// Fires the timers that are due, each at its own time, so nothing depends on a task being prompt.
    #[inline]
    pub(super) fn catch_up(&mut self, now: Instant) {
        while let Some((due, next)) = self.timer().filter(|(due, _)| *due <= now) {
            self.enter(next, due);
        }
    }

    pub(super) fn acquire(&mut self, now: Instant) -> Result<(), Refusal> {
        if matches!(self.phase, Phase::Open { until } if now > until) {
            self.enter(CircuitState::HalfOpen, now);
        }
        match &mut self.phase {
            Phase::HalfOpen { permits: 0, .. } | Phase::Open { .. } | Phase::ForcedOpen => {}
            Phase::HalfOpen { permits, .. } => {
                *permits -= 1;
                return Ok(());
            }
            _ => return Ok(()),
        }
        self.not_permitted += 1;
        self.not_permitted_total += u64::from(self.reports_calls());
        Err(Refusal::CircuitOpen {
            retry_after: self.open_for(now),
        })
    }

    #[inline]
    pub(super) fn finish(
        &mut self,
        period: u64,
        verdict: Verdict,
        duration: Duration,
        now: Instant,
    ) {
        if !self.reports_calls() {
            return;
        }
        match verdict {
            Verdict::Success => self.successful.add(duration),
            Verdict::Failure => self.failed.add(duration),
            Verdict::Ignored => self.ignored.add(duration),
            Verdict::NotCounted => {}
        }
        if period != self.period && !self.config.like_java {
            return;
        }
        if matches!(verdict, Verdict::Ignored | Verdict::NotCounted) {
            if let Phase::HalfOpen { permits, .. } = &mut self.phase {
                *permits += 1;
            }
            return;
        }
        let slow = duration > self.config.slow_call_duration_threshold;
        self.window.record(
            Sample {
                failed: verdict == Verdict::Failure,
                slow,
            },
            now,
        );
        let spotless = self.window.counts.failed == 0 && self.window.counts.slow == 0;
        if !(spotless && matches!(self.phase, Phase::Closed)) && self.window.has_minimum() {
            self.judge(now);
        }
    }

    fn judge(&mut self, now: Instant) {
        let reached = |count, threshold| self.window.rate(count).filter(|rate| *rate >= threshold);
        let failures = reached(
            self.window.counts.failed,
            self.config.failure_rate_threshold,
        )
        .map(|rate| CircuitBreakerEvent::FailureRateExceeded { rate });
        let slow = reached(
            self.window.counts.slow,
            self.config.slow_call_rate_threshold,
        )
        .map(|rate| CircuitBreakerEvent::SlowCallRateExceeded { rate });
        let trips = failures.is_some() || slow.is_some();
        match &mut self.phase {
            Phase::Closed if trips => {
                self.pending.extend(failures.into_iter().chain(slow));
                self.enter(CircuitState::Open, now);
            }
            Phase::HalfOpen { .. } => self.enter(
                if trips {
                    CircuitState::Open
                } else {
                    CircuitState::Closed
                },
                now,
            ),
            Phase::MetricsOnly {
                told_failures,
                told_slow,
            } => {
                for (event, told) in [(failures, told_failures), (slow, told_slow)] {
                    if let Some(event) = event.filter(|_| !*told) {
                        *told = true;
                        self.pending.push(event);
                        self.changed = true;
                    }
                }
            }
            _ => {}
        }
    }

    pub(super) fn enter(&mut self, to: CircuitState, now: Instant) {
        let from = self.state();
        let trials = self.config.permitted_number_of_calls_in_half_open_state;
        self.openings = match to {
            CircuitState::Open | CircuitState::ForcedOpen => self.openings.saturating_add(1),
            CircuitState::HalfOpen => self.openings,
            _ => 0,
        };
        self.phase = match to {
            CircuitState::Closed => Phase::Closed,
            CircuitState::Open => Phase::Open {
                until: now + self.config.wait_in_open_state.wait_after(self.openings),
            },
            CircuitState::HalfOpen => {
                let until = self
                    .config
                    .max_wait_duration_in_half_open_state
                    .map(|limit| now + limit);
                Phase::HalfOpen {
                    permits: trials,
                    until,
                }
            }
            CircuitState::Disabled => Phase::Disabled,
            CircuitState::ForcedOpen => Phase::ForcedOpen,
            CircuitState::MetricsOnly => Phase::MetricsOnly {
                told_failures: false,
                told_slow: false,
            },
        };
        if to == CircuitState::Open {
            // The window stays, to show why the breaker opened.
            self.last_opening = Some(now);
        } else {
            self.not_permitted = 0;
            self.window = match to {
                CircuitState::HalfOpen => {
                    Window::of_calls(trials, self.config.minimum_number_of_calls)
                }
                _ => sliding_window(&self.config, self.epoch),
            };
        }
        self.period += 1;
        self.changed = true;
        if from != to {
            self.pending
                .push(CircuitBreakerEvent::StateTransition { from, to });
        }
    }

    /// Keeps an open breaker open until `at` or later.
    pub(super) fn extend_opening(&mut self, at: Instant) {
        if let Phase::Open { until } = &mut self.phase
            && self.config.honor_retry_after
            && at > *until
        {
            *until = at;
            self.changed = true;
        }
    }

    /// The state and a running wait stay. The window starts again only if its shape changes.
    pub(super) fn reconfigure(&mut self, config: CircuitBreakerConfig) {
        let shape = |c: &CircuitBreakerConfig| {
            (
                c.sliding_window_type,
                c.sliding_window_size,
                c.minimum_number_of_calls,
            )
        };
        if shape(&config) != shape(&self.config) && self.admits_all() {
            self.window = sliding_window(&config, self.epoch);
        }
        self.config = config;
        self.changed = true;
    }

    fn open_for(&self, now: Instant) -> Option<Duration> {
        match self.phase {
            Phase::Open { until } => Some(until - now),
            _ => None,
        }
    }

    pub(super) fn metrics(&mut self, now: Instant) -> CircuitBreakerMetrics {
        self.window.expire(now);
        let counts = self.window.counts;
        CircuitBreakerMetrics {
            state: self.state(),
            failure_rate: self.window.rate(counts.failed),
            slow_call_rate: self.window.rate(counts.slow),
            buffered_calls: counts.calls,
            failed_calls: counts.failed,
            slow_calls: counts.slow,
            slow_failed_calls: counts.slow_failed,
            not_permitted_calls: self.not_permitted,
            open_for: self.open_for(now),
            since_last_opening: self.last_opening.map(|at| now - at),
            successful: self.successful.totals(),
            failed: self.failed.totals(),
            ignored: self.ignored.totals(),
            not_permitted_total: self.not_permitted_total,
        }
    }
}

fn sliding_window(config: &CircuitBreakerConfig, epoch: Instant) -> Window {
    let (size, minimum) = (config.sliding_window_size, config.minimum_number_of_calls);
    match config.sliding_window_type {
        SlidingWindowType::CountBased => Window::of_calls(size, minimum),
        SlidingWindowType::TimeBased => Window::of_seconds(size, minimum, epoch),
    }
}
