//! The statistics of a drill's record.

use std::collections::BTreeMap;

use serde::Serialize;

use super::plan::{BROKEN, PHASES, RESTORED};
use super::record::{Answer, Kind, Record, Sample};

/// Of the bids of known tenants, unless it says otherwise.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Figures {
    pub(super) success_share: f64,
    pub(super) phases: Vec<PhaseFigures>,
    /// From the start of the outage.
    pub(super) seconds_until_open: Option<f64>,
    /// From the repair until every bid is `live` again.
    pub(super) seconds_to_recover: Option<f64>,
    /// During the outage, for all bids.
    pub(super) calls_per_bid: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PhaseFigures {
    name: &'static str,
    sent: usize,
    pub(super) success_share: f64,
    pub(super) live_share: f64,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
}

/// The bids of every kind that were answered in one second.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Second {
    pub(super) answers: BTreeMap<Answer, usize>,
    pub(super) p50_ms: Option<f64>,
    pub(super) p99_ms: Option<f64>,
    pub(super) breaker: Option<String>,
}

/// One figure, as it is shown to people.
pub(super) struct Row {
    pub(super) name: String,
    pub(super) value: String,
}

impl Figures {
    pub(super) fn of(record: &Record) -> Self {
        let phases = PHASES
            .into_iter()
            .enumerate()
            .map(|(phase, name)| PhaseFigures {
                name,
                sent: record.bids_in(phase).count(),
                success_share: share(record.bids_in(phase), Answer::is_success),
                live_share: share(record.bids_in(phase), |answer| answer == Answer::Live),
                p50_ms: percentile_ms(record.bids_in(phase), 0.5),
                p99_ms: percentile_ms(record.bids_in(phase), 0.99),
            });
        let (broke, restored) = record.span(BROKEN);
        let opening = record
            .breaker
            .iter()
            .find(|change| change.at >= broke && change.state == "OPEN");
        let bids = record
            .samples
            .iter()
            .filter(|sample| sample.is_bid() && sample.phase == BROKEN)
            .count();
        let calls = record.calls_until(restored) - record.calls_until(broke);
        Self {
            success_share: share(record.of(Kind::Bid), Answer::is_success),
            phases: phases.collect(),
            seconds_until_open: opening.map(|change| change.at - broke),
            seconds_to_recover: seconds_until_all(record, |answer| answer == Answer::Live),
            calls_per_bid: calls as f64 / bids.max(1) as f64,
        }
    }

    pub(super) fn rows(&self) -> Vec<Row> {
        let seconds =
            |time: Option<f64>| time.map_or("never".to_owned(), |time| format!("{time:.1}s"));
        let mut rows = Vec::new();
        let mut add = |name: &str, value: String| {
            let name = name.to_owned();
            rows.push(Row { name, value });
        };
        add("bids that succeeded", percent(self.success_share));
        for phase in &self.phases {
            let name = phase.name;
            let succeeded = percent(phase.success_share);
            let live = percent(phase.live_share);
            add(
                &format!("{name}: succeeded / live"),
                format!("{succeeded} / {live}"),
            );
            let p50 = show_millis(phase.p50_ms);
            let p99 = show_millis(phase.p99_ms);
            add(&format!("{name}: p50 / p99"), format!("{p50} / {p99}"));
        }
        add(
            "time until the breaker opened",
            seconds(self.seconds_until_open),
        );
        add("time to recover", seconds(self.seconds_to_recover));
        add(
            "calls to userservice per bid, broken",
            format!("{:.2}", self.calls_per_bid),
        );
        rows
    }
}

impl Second {
    pub(super) fn all(record: &Record) -> Vec<Self> {
        let last = record
            .samples
            .iter()
            .map(|sample| sample.answered)
            .fold(0.0, f64::max);
        (0..=last as u64)
            .map(|second| Self::of(record, second))
            .collect()
    }

    pub(super) fn of(record: &Record, second: u64) -> Self {
        let answered_before = |second: u64| {
            record
                .samples
                .partition_point(|sample| sample.answered < second as f64)
        };
        let from = answered_before(second);
        let to = answered_before(second + 1);
        let bids = record.samples[from..to]
            .iter()
            .filter(|sample| sample.is_bid());
        let mut answers = BTreeMap::new();
        for bid in bids.clone() {
            *answers.entry(bid.answer).or_default() += 1;
        }
        let breaker = record.breaker_at((second + 1) as f64).map(str::to_owned);
        Self {
            answers,
            p50_ms: percentile_ms(bids.clone(), 0.5),
            p99_ms: percentile_ms(bids, 0.99),
            breaker,
        }
    }
}

/// From the repair until every later bid's answer is `good`; `None` if the last one's is not.
pub(super) fn seconds_until_all(record: &Record, good: impl Fn(Answer) -> bool) -> Option<f64> {
    let last_sent = |of_good: bool| {
        record
            .bids_in(RESTORED)
            .filter(|bid| good(bid.answer) == of_good)
            .map(|bid| bid.sent)
            .reduce(f64::max)
    };
    let last_bad = last_sent(false).unwrap_or(0.0);
    let last_good = last_sent(true)?;
    if last_good <= last_bad {
        return None;
    }
    Some((last_bad - record.repaired).max(0.0))
}

/// 0 if there are no samples.
pub(super) fn share<'s>(
    samples: impl Iterator<Item = &'s Sample> + Clone,
    counts: impl Fn(Answer) -> bool,
) -> f64 {
    let counted = samples
        .clone()
        .filter(|sample| counts(sample.answer))
        .count();
    counted as f64 / samples.count().max(1) as f64
}

pub(super) fn percentile_ms<'s>(
    samples: impl Iterator<Item = &'s Sample>,
    quantile: f64,
) -> Option<f64> {
    let mut latencies: Vec<_> = samples.map(Sample::latency).collect();
    latencies.sort_by(f64::total_cmp);
    let rank = (latencies.len() as f64 * quantile).ceil() as usize;
    latencies
        .get(rank.checked_sub(1)?)
        .map(|seconds| (seconds * 10_000.0).round() / 10.0)
}

/// Rounded down, so that nearly all never reads as all.
pub(super) fn percent(share: f64) -> String {
    format!("{}%", (share * 1000.0).floor() / 10.0)
}

pub(super) fn show_millis(millis: Option<f64>) -> String {
    match millis {
        None => "-".to_owned(),
        Some(millis) if millis < 1000.0 => format!("{millis:.0}ms"),
        Some(millis) => format!("{:.1}s", millis / 1000.0),
    }
}
