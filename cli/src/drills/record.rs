//! What a drill saw. Times are seconds since its first bid.

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A bid of a tenant that bidservice has seen before.
    Bid,
    /// A bid of a tenant that it has not, which may be deferred.
    Newcomer,
    /// A bid of the noisy tenant.
    Flood,
    Read,
    Health,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Answer {
    /// For a read, any success.
    Live,
    Stale,
    Pending,
    /// 429
    Throttled,
    /// 503 or 504
    Refused,
    /// Any other status, or no answer.
    Failed,
}

impl Answer {
    pub(super) const ALL: [Self; 6] = [
        Self::Live,
        Self::Stale,
        Self::Pending,
        Self::Throttled,
        Self::Refused,
        Self::Failed,
    ];

    pub(super) fn is_success(self) -> bool {
        self <= Self::Pending
    }

    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Debug, Clone)]
pub(super) struct Sample {
    pub(super) kind: Kind,
    pub(super) phase: usize,
    /// When it was due. The latency counts from then, so that a late sender hides nothing.
    pub(super) sent: f64,
    pub(super) answered: f64,
    pub(super) answer: Answer,
}

impl Sample {
    pub(super) fn latency(&self) -> f64 {
        self.answered - self.sent
    }

    pub(super) fn is_bid(&self) -> bool {
        matches!(self.kind, Kind::Bid | Kind::Newcomer | Kind::Flood)
    }
}

#[derive(Clone)]
pub(super) struct BreakerChange {
    /// When the state was first seen.
    pub(super) at: f64,
    pub(super) state: String,
}

#[derive(Default, Clone)]
pub(super) struct Record {
    /// In the order in which they were answered.
    pub(super) samples: Vec<Sample>,
    /// Each bid that got a 201 or 202: its unique name, and the id that it was given.
    pub(super) acknowledged: Vec<(String, i64)>,
    /// When each phase began, and when the last one ended.
    pub(super) boundaries: Vec<f64>,
    /// When the repair was complete.
    pub(super) repaired: f64,
    /// The breaker's states, in order.
    pub(super) breaker: Vec<BreakerChange>,
    /// Readings of the time, and of the calls to userservice until then.
    pub(super) calls: Vec<(f64, u64)>,
}

impl Record {
    pub(super) fn of(&self, kind: Kind) -> impl Iterator<Item = &Sample> + Clone {
        self.samples
            .iter()
            .filter(move |sample| sample.kind == kind)
    }

    pub(super) fn bids_in(&self, phase: usize) -> impl Iterator<Item = &Sample> + Clone {
        self.of(Kind::Bid)
            .filter(move |sample| sample.phase == phase)
    }

    /// When `phase` began and ended.
    pub(super) fn span(&self, phase: usize) -> (f64, f64) {
        let boundary = |at: usize| self.boundaries.get(at).copied().unwrap_or(f64::INFINITY);
        (boundary(phase), boundary(phase + 1))
    }

    pub(super) fn calls_until(&self, time: f64) -> u64 {
        self.calls
            .iter()
            .rfind(|(at, _)| *at <= time)
            .map_or(0, |(_, calls)| *calls)
    }

    pub(super) fn breaker_at(&self, time: f64) -> Option<&str> {
        let change = self.breaker.iter().rfind(|change| change.at <= time)?;
        Some(&change.state)
    }
}

/// The record while it is being made.
pub(super) struct Recorder {
    pub(super) began: Instant,
    pub(super) record: Mutex<Record>,
}

impl Recorder {
    pub(super) fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }
}
