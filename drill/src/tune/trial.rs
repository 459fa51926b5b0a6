//! Tries one set of changes: in the scenarios, and on the ordinary days that it must not spoil.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use gmap_resilience::Loader;
use serde_json::{Map, Value};

use super::knobs::{Knob, items};
use crate::figures::{percent, percentile_ms, share, show_millis};
use crate::record::{Answer, Record};
use crate::scenario::{Details, Fault, Phase, Scenario, Share, Time};
use crate::simulate::{self, Guards};
use crate::verdict::Promise;

/// Enough to show a breaker that opens by chance once in a few thousand calls.
const ORDINARY_REQUESTS: f64 = 20_000.0;
const FLAKY_PERCENT: f64 = 2.0;

/// For each knob that is changed, by its index, the index of its choice.
pub(super) type Changes = BTreeMap<usize, usize>;

pub(super) struct Trials<'t> {
    pub(super) scenarios: &'t [Scenario],
    pub(super) loaders: Vec<Loader>,
    pub(super) knobs: Vec<Knob>,
    /// For one call, by scenario.
    longest_allowed: Vec<Duration>,
    /// Requests and calls simulated so far.
    work: AtomicU64,
}

/// A scenario's load with no outage, and how the original settings do in it.
pub(super) struct OrdinaryDay {
    scenario: Scenario,
    /// Of the scenario that it was made from.
    index: usize,
    is_flaky: bool,
    seed: u64,
    original: Quality,
}

struct Quality {
    succeeded: f64,
    calls_per_request: f64,
    p99_ms: f64,
    openings: usize,
}

impl<'t> Trials<'t> {
    pub(super) fn new(
        scenarios: &'t [Scenario],
        loaders: Vec<Loader>,
        knobs: Vec<Knob>,
    ) -> Result<Self> {
        let mut longest_allowed = Vec::new();
        for (scenario, loader) in scenarios.iter().zip(&loaders) {
            let outages = scenario
                .parts
                .phases
                .iter()
                .filter(|phase| phase.faults.values().any(Fault::is_total));
            let shortest = outages
                .map(|phase| phase.length.0)
                .min()
                .unwrap_or(Duration::MAX);
            longest_allowed.push(
                Guards::load(scenario, loader)?
                    .longest_call()
                    .max(shortest / 4),
            );
        }
        Ok(Self {
            scenarios,
            loaders,
            knobs,
            longest_allowed,
            work: AtomicU64::new(0),
        })
    }

    pub(super) fn work(&self) -> u64 {
        self.work.load(Relaxed)
    }

    pub(super) fn value(&self, knob: usize, choice: usize) -> &str {
        &self.knobs[knob].choices[choice].0
    }

    /// How far the changes go. A new policy needs code too, so it counts as far.
    pub(super) fn distance(&self, changes: &Changes) -> f64 {
        let each = changes.iter().map(|(knob, choice)| {
            let knob = &self.knobs[*knob];
            knob.choices[*choice].1 + if knob.adds_policy { 10.0 } else { 0.0 }
        });
        each.sum()
    }

    pub(super) fn guards(&self, index: usize, changes: &Changes) -> Result<Guards> {
        let mut overlay = Map::new();
        for (knob, choice) in changes {
            let value = self.value(*knob, *choice);
            overlay.insert(
                self.knobs[*knob].path(),
                items(value).map_or(value.into(), Value::from),
            );
        }
        let loader = self.loaders[index]
            .clone()
            .yaml("the changes", &Value::Object(overlay).to_string());
        Guards::load(&self.scenarios[index], &loader)
    }

    fn record(
        &self,
        scenario: &Scenario,
        index: usize,
        changes: &Changes,
        seed: u64,
    ) -> Result<Record> {
        let record = simulate::record(scenario, &self.guards(index, changes)?, seed)?;
        let calls: u64 = record.dependencies.iter().map(|calls| calls.total()).sum();
        // Reading the settings takes about as long as this many requests.
        self.work
            .fetch_add(record.samples.len() as u64 + calls + 1000, Relaxed);
        Ok(record)
    }

    /// The promises that do not hold, each with its scenario's index. One that no simulation can
    /// measure is left to a drill.
    pub(super) fn broken_promises(
        &self,
        changes: &Changes,
        seed: u64,
    ) -> Result<Vec<(usize, Promise)>> {
        let mut broken = Vec::new();
        for (index, scenario) in self.scenarios.iter().enumerate() {
            let promises = scenario
                .promises(&self.record(scenario, index, changes, seed)?)
                .into_iter();
            let failed = promises.filter(|promise| !promise.held && !promise.needs_drill());
            broken.extend(failed.map(|promise| (index, promise)));
        }
        Ok(broken)
    }

    /// 0 if every promise holds. Settings that cannot even be run are as bad as can be.
    pub(super) fn shortfall(&self, changes: &Changes, seed: u64) -> f64 {
        if (0..self.scenarios.len()).any(|index| self.sits_out_the_outage(index, changes)) {
            return f64::INFINITY;
        }
        let broken = self.broken_promises(changes, seed);
        broken.map_or(f64::INFINITY, |broken| {
            broken.iter().map(|(_, promise)| promise.shortfall).sum()
        })
    }

    /// Requests that wait until the dependency is back would succeed, but only in so short an outage.
    fn sits_out_the_outage(&self, index: usize, changes: &Changes) -> bool {
        let guards = self.guards(index, changes);
        guards.is_ok_and(|guards| guards.longest_call() > self.longest_allowed[index])
    }

    /// Each scenario with a healthy dependency, and with one that fails now and then.
    pub(super) fn ordinary_days(&self, seed: u64) -> Result<Vec<OrdinaryDay>> {
        let mut days = Vec::new();
        for is_flaky in [true, false] {
            for (index, original) in self.scenarios.iter().enumerate() {
                let scenario = without_outage(original, is_flaky);
                let original =
                    Quality::of(&self.record(&scenario, index, &Changes::new(), seed)?);
                days.push(OrdinaryDay {
                    scenario,
                    index,
                    is_flaky,
                    seed,
                    original,
                });
            }
        }
        Ok(days)
    }

    /// How the changes do worse than the original on one of `days`, if they do.
    pub(super) fn harm(&self, changes: &Changes, days: &[OrdinaryDay]) -> Option<String> {
        days.iter().find_map(|day| {
            let harm = match self.record(&day.scenario, day.index, changes, day.seed) {
                Ok(record) => Quality::of(&record).worse_than(&day.original, day.is_flaky)?,
                Err(error) => error.to_string(),
            };
            let when = if day.is_flaky {
                format!("{FLAKY_PERCENT}% of calls fail")
            } else {
                "nothing fails".to_owned()
            };
            Some(format!("when {when}, {harm}"))
        })
    }
}

fn without_outage(scenario: &Scenario, is_flaky: bool) -> Scenario {
    let mut day = scenario.clone();
    let rate = day.parts.phases[0].rate.unwrap_or(day.parts.load.rate);
    let flaky = Fault::Degraded(Details {
        errors: Some(Share::of_percent(FLAKY_PERCENT)),
        ..Details::default()
    });
    let names = day.parts.dependencies.keys().filter(|_| is_flaky);
    day.parts.phases = vec![Phase {
        name: "ordinary".to_owned(),
        length: Time(Duration::from_secs_f64(
            (ORDINARY_REQUESTS / rate.per_second()).clamp(10.0, 86_400.0),
        )),
        rate: Some(rate),
        faults: names.map(|name| (name.clone(), flaky.clone())).collect(),
    }];
    day
}

impl Quality {
    fn of(record: &Record) -> Self {
        let calls: u64 = record.dependencies.iter().map(|calls| calls.total()).sum();
        Self {
            succeeded: share(record.load(None), |sample| sample.answer == Answer::Success),
            calls_per_request: calls as f64 / record.samples.len().max(1) as f64,
            p99_ms: percentile_ms(record.load(None), 0.99).unwrap_or(0.0),
            openings: record
                .breaker_changes()
                .iter()
                .filter(|change| change.state == "OPEN")
                .count(),
        }
    }

    /// The margins are for chance, since the two runs draw different numbers once they differ.
    fn worse_than(&self, original: &Self, is_flaky: bool) -> Option<String> {
        let margin = if is_flaky { 0.002 } else { 0.0002 };
        if self.openings > original.openings {
            Some("a breaker opens by chance".to_owned())
        } else if self.succeeded < original.succeeded - margin {
            Some(format!(
                "{} of requests succeed, down from {}",
                percent(self.succeeded),
                percent(original.succeeded)
            ))
        } else if !is_flaky && self.calls_per_request > original.calls_per_request + margin {
            Some("a timeout cuts off healthy calls".to_owned())
        } else if self.p99_ms > original.p99_ms * 1.25 + 10.0 {
            Some(format!(
                "the p99 rises to {}",
                show_millis(Some(self.p99_ms))
            ))
        } else {
            None
        }
    }
}
