//! What a run saw. Times are seconds since its start.

use std::time::Duration;

/// Calls are counted in steps of this many seconds.
pub(crate) const TICK: f64 = 0.1;

/// How a request ended, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    /// A 2xx.
    Success,
    /// A 2xx that is known to come from a fallback.
    Fallback,
    /// A 2xx that only accepts the work.
    Deferred,
    /// A 429.
    Throttled,
    /// A 503 or 504.
    Refused,
    /// Any other status.
    Error,
    /// A broken connection, or silence.
    Unanswered,
}

impl Answer {
    pub fn of_status(status: u16) -> Self {
        match status {
            200..=299 => Self::Success,
            429 => Self::Throttled,
            503 | 504 => Self::Refused,
            _ => Self::Error,
        }
    }

    pub fn is_success(self) -> bool {
        self <= Self::Deferred
    }
}

/// The answers that a run can give, in order, each with its name. An answer that is not listed
/// takes the name of the one before it.
pub type Labels = &'static [(Answer, &'static str)];

/// What a request is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    /// The load, which the figures are about.
    Load,
    /// A part of the load that some promise singles out.
    MarkedLoad,
    /// Other clients' requests, which count only in the charts and in the calls per request.
    Noise,
    /// Requests that only some promise looks at.
    Probe,
}

#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub traffic: Traffic,
    pub phase: u8,
    /// The latency counts from then, so that a late sender hides nothing.
    pub due: f64,
    pub ended: f64,
    pub answer: Answer,
}

impl Sample {
    pub fn latency(&self) -> f64 {
        self.ended - self.due
    }
}

#[derive(Debug, Clone)]
pub struct Phase {
    pub name: String,
    pub length: Duration,
    pub has_fault: bool,
}

#[derive(Debug, Clone)]
pub struct BreakerChange {
    /// When the state was first seen.
    pub at: f64,
    pub state: String,
}

/// What one dependency saw.
#[derive(Debug, Clone, Default)]
pub struct Calls {
    pub name: String,
    /// By the phase in which they were made. The last has also those made after its end.
    pub by_phase: Vec<u64>,
    pub(crate) by_tick: Vec<u32>,
    /// The phases in which calls were refused before they could be counted.
    pub(crate) uncounted_phases: Vec<usize>,
    /// Only a proxy or a stub knows these.
    pub(crate) connections: Option<Connections>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Connections {
    /// The most that were open in each second.
    pub(crate) open: Vec<u32>,
    /// By the phase in which the proxy closed its side or fell silent.
    pub(crate) leaked: Vec<u32>,
    /// By phase. A TCP proxy cannot tell.
    pub(crate) repeated_writes: Option<Vec<u32>>,
    /// How long the service waited for each call that got no answer, if it gave up.
    pub(crate) given_up_after: Vec<f64>,
    /// The longest that it has waited for one that it never gave up.
    pub(crate) still_waiting_for: Option<f64>,
    /// Why the real dependency could not be reached, if that happened.
    pub(crate) upstream_error: Option<String>,
}

impl Calls {
    pub(crate) fn add(&mut self, phase: usize, now: f64, count: u32) {
        let tick = tick_of(now);
        if self.by_tick.len() <= tick {
            self.by_tick.resize(tick + 1, 0);
        }
        self.by_tick[tick] += count;
        self.by_phase[phase] += u64::from(count);
    }

    pub(crate) fn between(&self, from: f64, until: f64) -> u64 {
        let ticks = self.by_tick.iter().take(tick_of(until)).skip(tick_of(from));
        ticks.map(|count| u64::from(*count)).sum()
    }

    pub fn total(&self) -> u64 {
        self.by_phase.iter().sum()
    }
}

/// A moment at the very start of a tick belongs to it, whatever the rounding.
pub(crate) fn tick_of(time: f64) -> usize {
    (time / TICK + 1e-6) as usize
}

#[derive(Debug, Clone, Default)]
pub struct Record {
    pub labels: Labels,
    pub phases: Vec<Phase>,
    /// In the order in which they ended.
    pub samples: Vec<Sample>,
    /// When each phase began, and when the last one ended.
    pub boundaries: Vec<f64>,
    /// When the last fault had ended, if it did.
    pub repaired: Option<f64>,
    /// The breaker's states in order, if they can be seen.
    pub breaker: Option<Vec<BreakerChange>>,
    pub dependencies: Vec<Calls>,
    /// Requests that were sent late, or not at all.
    pub(crate) late: usize,
}

impl Record {
    pub fn new(labels: Labels, phases: Vec<Phase>, dependencies: Vec<String>) -> Self {
        let calls = |name| Calls {
            name,
            by_phase: vec![0; phases.len()],
            ..Calls::default()
        };
        Self {
            labels,
            dependencies: dependencies.into_iter().map(calls).collect(),
            phases,
            ..Self::default()
        }
    }

    pub fn of(&self, traffic: Traffic) -> impl Iterator<Item = &Sample> + Clone {
        self.samples
            .iter()
            .filter(move |sample| sample.traffic == traffic)
    }

    /// The load of one phase, or of the whole run.
    pub fn load(&self, phase: impl Into<Option<usize>>) -> impl Iterator<Item = &Sample> + Clone {
        let phase = phase.into();
        self.samples.iter().filter(move |sample| {
            matches!(sample.traffic, Traffic::Load | Traffic::MarkedLoad)
                && phase.is_none_or(|phase| phase == usize::from(sample.phase))
        })
    }

    /// Other clients' requests count too, since their calls cannot be told from the load's.
    pub fn calls_per_request(&self, calls: &Calls, phase: usize) -> f64 {
        let samples = self.samples.iter();
        let requests = samples.filter(|sample| {
            usize::from(sample.phase) == phase && sample.traffic != Traffic::Probe
        });
        calls.by_phase[phase] as f64 / requests.count().max(1) as f64
    }

    /// When `phase` began and ended.
    pub fn span(&self, phase: usize) -> (f64, f64) {
        let boundary = |at: usize| self.boundaries.get(at).copied().unwrap_or(f64::INFINITY);
        (boundary(phase), boundary(phase + 1))
    }

    /// The phase that is under way, or else the last.
    pub(crate) fn phase_now(&self) -> usize {
        self.boundaries.len().clamp(1, self.phases.len()) - 1
    }

    pub(crate) fn label(&self, answer: Answer) -> (Answer, &'static str) {
        let listed = self.labels.iter().rfind(|(listed, _)| *listed <= answer);
        listed.copied().unwrap_or((answer, "other"))
    }

    pub(crate) fn knows_fallbacks(&self) -> bool {
        self.labels
            .iter()
            .any(|(answer, _)| *answer == Answer::Fallback)
    }

    pub fn breaker_changes(&self) -> &[BreakerChange] {
        self.breaker.as_deref().unwrap_or_default()
    }

    pub(crate) fn breaker_at(&self, time: f64) -> Option<&str> {
        let changes = self.breaker_changes();
        let earlier = changes.partition_point(|change| change.at <= time);
        Some(&changes.get(earlier.checked_sub(1)?)?.state)
    }
}
