//! Whether what was expected held. What could not be measured never did.

use serde::Serialize;

use crate::engine::LATE;
use crate::figures::{percent, percentile_ms, share, show_millis};
use crate::record::{Answer, Calls, Record, Sample};
use crate::recovery::seconds_to_recover;
use crate::scenario::{Expectation, Share, Slo, Time};

/// The first phase is healthy if this share of its requests succeeds.
const HEALTHY: f64 = 0.9;
/// The sender keeps up if no more than this share of its requests is late.
const MAY_BE_LATE: f64 = 0.01;
const NEEDS_DRILL: &str = "only a drill's proxy or stub sees that";

#[derive(Debug, Clone, Serialize)]
pub struct Promise {
    pub promise: String,
    pub held: bool,
    pub seen: String,
    /// How far it is from holding, for the search. Twice a limit is about 1.
    #[serde(skip)]
    pub(crate) shortfall: f64,
}

impl Promise {
    pub fn new(promise: impl Into<String>, held: bool, seen: impl Into<String>) -> Self {
        Self {
            promise: promise.into(),
            held,
            seen: seen.into(),
            shortfall: if held { 0.0 } else { 1.0 },
        }
    }

    fn unmeasured(promise: String, why: &str) -> Self {
        Self::new(promise, false, format!("not measured: {why}"))
    }

    fn short_by(self, shortfall: f64) -> Self {
        let shortfall = if self.held {
            0.0
        } else {
            shortfall.max(0.0) + 0.05
        };
        Self { shortfall, ..self }
    }

    /// Whether it is about connections or writes, which a simulation does not have.
    pub(crate) fn needs_drill(&self) -> bool {
        self.seen.ends_with(NEEDS_DRILL)
    }
}

/// `slo` in one phase.
pub fn slo(record: &Record, slo: Slo, phase: usize) -> Promise {
    let scope = Scope {
        record,
        phase: Some(phase),
        dependencies: Vec::new(),
    };
    scope.answered(slo.share, Some(slo.within))
}

pub fn sender_keeps_up(record: &Record) -> Promise {
    let (late, all) = (record.late, record.samples.len());
    let has_kept_up = late as f64 <= all as f64 * MAY_BE_LATE;
    let verdict = if has_kept_up {
        "only"
    } else {
        "it fell behind:"
    };
    let seen = match late {
        0 => "none was late".to_owned(),
        _ => format!(
            "{verdict} {late} of {all} requests were over {}ms late or not sent",
            LATE * 1000.0
        ),
    };
    Promise::new("the sender keeps up", has_kept_up, seen)
}

/// What makes a run worth judging at all.
pub(crate) fn soundness(record: &Record) -> Vec<Promise> {
    let mut promises = Vec::new();
    if !record.phases[0].has_fault {
        let succeeded = share(record.load(0), |sample| sample.answer == Answer::Success);
        let promise = Promise::new(
            "the first phase is healthy",
            succeeded >= HEALTHY,
            format!("{} succeeded", percent(succeeded)),
        );
        promises.push(promise.short_by(HEALTHY - succeeded));
    }
    for calls in &record.dependencies {
        let seen = match calls.total() {
            0 => "it was never called".to_owned(),
            total => format!("{total} calls"),
        };
        promises.push(Promise::new(
            format!("{} is called", calls.name),
            calls.total() > 0,
            seen,
        ));
    }
    promises
}

/// One promise for each thing that `expectation` asks.
pub(crate) fn check(expectation: &Expectation, record: &Record) -> Vec<Promise> {
    let is_meant = |calls: &&Calls| {
        expectation
            .dependency
            .as_ref()
            .is_none_or(|name| *name == calls.name)
    };
    let scope = Scope {
        record,
        phase: record
            .phases
            .iter()
            .position(|phase| Some(&phase.name) == expectation.during.as_ref()),
        dependencies: record.dependencies.iter().filter(is_meant).collect(),
    };
    let within = expectation.within;
    let promises = [
        expectation
            .answered
            .map(|wanted| scope.answered(wanted, within)),
        expectation
            .succeeded
            .map(|wanted| scope.requests("succeed", wanted, within, Answer::is_success)),
        expectation
            .calls_per_request
            .map(|limit| scope.calls_per_request(limit)),
        expectation
            .recovers_within
            .map(|limit| scope.recovers_within(limit)),
        expectation
            .leaked_connections
            .map(|limit| scope.leaked_connections(limit)),
        expectation
            .repeated_writes
            .map(|limit| scope.repeated_writes(limit)),
    ];
    promises.into_iter().flatten().collect()
}

/// The part of a record that an expectation is about.
struct Scope<'r> {
    record: &'r Record,
    /// `None` for the whole run.
    phase: Option<usize>,
    dependencies: Vec<&'r Calls>,
}

impl Scope<'_> {
    fn answered(&self, wanted: Share, within: Option<Time>) -> Promise {
        self.requests("are answered", wanted, within, |answer| {
            answer != Answer::Unanswered
        })
    }

    fn requests(
        &self,
        verb: &str,
        wanted: Share,
        within: Option<Time>,
        counts: fn(Answer) -> bool,
    ) -> Promise {
        let time = within.map_or(String::new(), |within| format!(" within {within}"));
        let promise = format!("{wanted} {verb}{time}{}", self.when());
        let samples = self.record.load(self.phase);
        if samples.clone().next().is_none() {
            return Promise::unmeasured(promise, "no request was due");
        }
        let limit = within.map_or(f64::INFINITY, Time::seconds);
        let is_good = |sample: &Sample| counts(sample.answer) && sample.latency() <= limit + 1e-9;
        let seen = share(samples.clone(), is_good);
        let latency = percentile_ms(samples, wanted.fraction()).unwrap_or(0.0) / 1000.0;
        let shortfall = wanted.fraction() - seen + (latency / limit).log2().clamp(0.0, 20.0);
        Promise::new(promise, seen + 1e-9 >= wanted.fraction(), percent(seen)).short_by(shortfall)
    }

    fn calls_per_request(&self, limit: f64) -> Promise {
        let promise = format!(
            "at most {limit} calls to {} per request{}",
            self.names(),
            self.when()
        );
        let requests = self.record.load(self.phase).count();
        if requests == 0 {
            return Promise::unmeasured(promise, "no request was due");
        }
        let is_uncounted = |calls: &&Calls| {
            calls
                .uncounted_phases
                .iter()
                .any(|phase| self.covers(*phase))
        };
        if self.dependencies.iter().any(is_uncounted) {
            return Promise::unmeasured(
                promise,
                "refused connections cannot be counted; use `reset` for `down`",
            );
        }
        let calls = self
            .dependencies
            .iter()
            .map(|calls| self.sum(&calls.by_phase))
            .max();
        let seen = calls.unwrap_or(0) as f64 / requests as f64;
        Promise::new(promise, seen <= limit + 1e-9, format!("{seen:.2}"))
            .short_by((seen / limit).log2().min(20.0))
    }

    fn recovers_within(&self, limit: Time) -> Promise {
        let promise = format!("it recovers within {limit}");
        if self.record.repaired.is_none() {
            return Promise::unmeasured(promise, "no healthy phase follows a fault");
        }
        if self.record.phases[0].has_fault {
            return Promise::unmeasured(
                promise,
                "the first phase has a fault, so there is nothing to compare with",
            );
        }
        let after = seconds_to_recover(self.record, &self.dependencies);
        let seen = match after {
            Some(seconds) => format!("after {}", show_millis(Some(seconds * 1000.0))),
            None => "not by the end of the run".to_owned(),
        };
        let held = after.is_some_and(|seconds| seconds <= limit.seconds());
        let whole_run = self.record.boundaries.last().copied().unwrap_or(0.0);
        Promise::new(promise, held, seen).short_by(
            (after.unwrap_or(whole_run) / limit.seconds())
                .log2()
                .min(20.0),
        )
    }

    fn leaked_connections(&self, limit: u32) -> Promise {
        let promise = format!(
            "at most {limit} connections to {} are left open{}",
            self.names(),
            self.when()
        );
        self.count(promise, limit, NEEDS_DRILL, |calls| {
            Some(&calls.connections.as_ref()?.leaked)
        })
    }

    fn repeated_writes(&self, limit: u32) -> Promise {
        let promise = format!(
            "at most {limit} writes to {} are repeated without a key{}",
            self.names(),
            self.when()
        );
        let is_drill = self
            .dependencies
            .iter()
            .any(|calls| calls.connections.is_some());
        let why = if is_drill {
            "a tcp proxy cannot tell writes"
        } else {
            NEEDS_DRILL
        };
        self.count(promise, limit, why, |calls| {
            calls.connections.as_ref()?.repeated_writes.as_ref()
        })
    }

    fn count(
        &self,
        promise: String,
        limit: u32,
        why_not: &str,
        by_phase: fn(&Calls) -> Option<&Vec<u32>>,
    ) -> Promise {
        let counts = self
            .dependencies
            .iter()
            .map(|calls| Some(self.sum(by_phase(calls)?)));
        match counts.sum::<Option<u64>>() {
            Some(seen) => Promise::new(promise, seen <= u64::from(limit), seen.to_string()),
            None => Promise::unmeasured(promise, why_not),
        }
    }

    fn covers(&self, phase: usize) -> bool {
        self.phase.is_none_or(|own| own == phase)
    }

    fn sum<N: Copy + Into<u64>>(&self, by_phase: &[N]) -> u64 {
        let covered = by_phase
            .iter()
            .enumerate()
            .filter(|(phase, _)| self.covers(*phase));
        covered.map(|(_, count)| (*count).into()).sum()
    }

    fn when(&self) -> String {
        self.phase.map_or(String::new(), |phase| {
            format!(" in {}", self.record.phases[phase].name)
        })
    }

    fn names(&self) -> &str {
        match self.dependencies[..] {
            [only] => &only.name,
            _ => "any dependency",
        }
    }
}
