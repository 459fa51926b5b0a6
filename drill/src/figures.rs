//! The statistics of a record.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Serialize, Serializer};

use crate::record::{Answer, Record, Sample, Traffic};
use crate::recovery::seconds_to_recover;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub success_share: f64,
    pub phases: Vec<PhaseFigures>,
    /// From the first fault.
    pub seconds_until_open: Option<f64>,
    /// From the end of the last fault.
    pub seconds_to_recover: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PhaseFigures {
    pub name: String,
    pub sent: usize,
    pub success_share: f64,
    /// The share that succeeded with no fallback, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live_share: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub calls: IndexMap<String, u64>,
}

/// The requests that ended in one second.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Second {
    #[serde(serialize_with = "by_label")]
    pub(crate) answers: BTreeMap<(Answer, &'static str), usize>,
    pub(crate) p50_ms: Option<f64>,
    pub(crate) p99_ms: Option<f64>,
    pub(crate) breaker: Option<String>,
    /// To each dependency.
    pub(crate) calls: Vec<u64>,
}

fn by_label<S: Serializer>(
    answers: &BTreeMap<(Answer, &str), usize>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(answers.iter().map(|((_, label), count)| (label, count)))
}

impl Figures {
    pub fn of(record: &Record) -> Self {
        let phase = |index: usize| PhaseFigures {
            name: record.phases[index].name.clone(),
            sent: record.load(index).count(),
            success_share: share(record.load(index), |sample| sample.answer.is_success()),
            live_share: record.knows_fallbacks().then(|| {
                share(record.load(index), |sample| {
                    sample.answer == Answer::Success
                })
            }),
            p50_ms: percentile_ms(record.load(index), 0.5),
            p99_ms: percentile_ms(record.load(index), 0.99),
            calls: record
                .dependencies
                .iter()
                .map(|calls| (calls.name.clone(), calls.by_phase[index]))
                .collect(),
        };
        Self {
            success_share: share(record.load(None), |sample| sample.answer.is_success()),
            phases: (0..record.phases.len()).map(phase).collect(),
            seconds_until_open: seconds_until_open(record),
            seconds_to_recover: seconds_to_recover(record, &Vec::from_iter(&record.dependencies)),
        }
    }

    /// Each figure's name and value, for people.
    pub(crate) fn rows(&self, record: &Record) -> IndexMap<String, String> {
        let seconds =
            |time: Option<f64>| time.map_or("never".to_owned(), |time| format!("{time:.1}s"));
        let mut rows = IndexMap::new();
        for (index, phase) in self.phases.iter().enumerate() {
            let name = &phase.name;
            let succeeded = percent(phase.success_share);
            match phase.live_share {
                Some(live) => rows.insert(
                    format!("{name}: succeeded / live"),
                    format!("{succeeded} / {}", percent(live)),
                ),
                None => rows.insert(format!("{name}: succeeded"), succeeded),
            };
            let latency = format!(
                "{} / {}",
                show_millis(phase.p50_ms),
                show_millis(phase.p99_ms)
            );
            rows.insert(format!("{name}: p50 / p99"), latency);
            for calls in &record.dependencies {
                let each = record.calls_per_request(calls, index);
                let is_counted = !calls.uncounted_phases.contains(&index);
                let value = if is_counted {
                    format!("{each:.2}")
                } else {
                    "unknown".to_owned()
                };
                rows.insert(
                    format!("{name}: calls to {} per request", calls.name),
                    value,
                );
            }
        }
        if record.breaker.is_some() {
            rows.insert(
                "time until a breaker opened".to_owned(),
                seconds(self.seconds_until_open),
            );
        }
        if record.repaired.is_some() {
            rows.insert(
                "time to recover".to_owned(),
                seconds(self.seconds_to_recover),
            );
        }
        rows
    }
}

fn seconds_until_open(record: &Record) -> Option<f64> {
    let (broke, _) = record.span(record.phases.iter().position(|phase| phase.has_fault)?);
    let mut changes = record.breaker_changes().iter();
    let opening = changes.find(|change| change.at >= broke && change.state == "OPEN")?;
    Some(((opening.at - broke) * 1000.0).round() / 1000.0)
}

impl Second {
    pub(crate) fn all(record: &Record) -> Vec<Self> {
        let last = record.samples.last().map_or(0.0, |sample| sample.ended);
        (0..=last as u64)
            .map(|second| Self::of(record, second))
            .collect()
    }

    pub(crate) fn of(record: &Record, second: u64) -> Self {
        let (from, until) = (second as f64, (second + 1) as f64);
        let ended_before = |time: f64| record.samples.partition_point(|sample| sample.ended < time);
        let samples = record
            .samples
            .get(ended_before(from)..ended_before(until))
            .unwrap_or_default();
        let samples = samples
            .iter()
            .filter(|sample| sample.traffic != Traffic::Probe);
        let mut answers = BTreeMap::new();
        for sample in samples.clone() {
            *answers.entry(record.label(sample.answer)).or_default() += 1;
        }
        Self {
            answers,
            p50_ms: percentile_ms(samples.clone(), 0.5),
            p99_ms: percentile_ms(samples, 0.99),
            breaker: record.breaker_at(until).map(str::to_owned),
            calls: record
                .dependencies
                .iter()
                .map(|calls| calls.between(from, until))
                .collect(),
        }
    }
}

/// 0 if there are no samples.
pub fn share<'s>(
    samples: impl Iterator<Item = &'s Sample>,
    counts: impl Fn(&Sample) -> bool,
) -> f64 {
    let (mut counted, mut all) = (0_usize, 0_usize);
    for sample in samples {
        counted += usize::from(counts(sample));
        all += 1;
    }
    counted as f64 / all.max(1) as f64
}

/// By nearest rank. A request with no answer counts with the time that it waited.
pub fn percentile_ms<'s>(samples: impl Iterator<Item = &'s Sample>, quantile: f64) -> Option<f64> {
    let seconds = percentile(samples.map(Sample::latency).collect(), quantile)?;
    Some((seconds * 10_000.0).round() / 10.0)
}

pub(crate) fn percentile(mut values: Vec<f64>, quantile: f64) -> Option<f64> {
    let rank = (values.len() as f64 * quantile - 1e-9).ceil() as usize;
    let (_, value, _) = values.select_nth_unstable_by(rank.checked_sub(1)?, f64::total_cmp);
    Some(*value)
}

/// Rounded down, so that nearly all never reads as all.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 1000.0 + 1e-9).floor() / 10.0)
}

pub fn show_millis(millis: Option<f64>) -> String {
    match millis {
        None => "-".to_owned(),
        Some(millis) if millis < 1000.0 => format!("{millis:.0}ms"),
        Some(millis) => format!("{:.1}s", millis / 1000.0),
    }
}
