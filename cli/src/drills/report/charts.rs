//! Outcomes, latency and the breaker's state over time, as SVG.

use maud::{Markup, html};

use crate::drills::figures::{Second, show_millis};
use crate::drills::outcome::Outcome;
use crate::drills::plan::BROKEN;
use crate::drills::record::Answer;

const WIDTH: f64 = 460.0;
const LEFT: f64 = 44.0;
const TOP: f64 = 8.0;
const HEIGHT: f64 = 120.0;

/// One set for all configurations, so that their charts can be compared by eye.
pub(super) struct Scales {
    seconds: usize,
    bids: f64,
    /// Latency is drawn from 1ms to ten to this power.
    decades: i32,
}

impl Scales {
    pub(super) fn shared_by(outcomes: &[Outcome]) -> Self {
        let seconds = || outcomes.iter().flat_map(|outcome| &outcome.seconds);
        let slowest = seconds()
            .filter_map(|second| second.p99_ms)
            .fold(100.0, f64::max);
        Self {
            seconds: outcomes
                .iter()
                .map(|outcome| outcome.seconds.len())
                .fold(1, Ord::max),
            bids: seconds()
                .map(|second| second.answers.values().sum::<usize>())
                .fold(1, Ord::max)
                .next_multiple_of(20) as f64,
            decades: slowest.log10().ceil() as i32,
        }
    }

    fn x(&self, seconds: f64) -> f64 {
        tenths(LEFT + (WIDTH - LEFT - 12.0) * (seconds / self.seconds as f64).min(1.0))
    }
}

/// A labelled grid line, at `share` of the chart's height.
struct Tick {
    share: f64,
    label: String,
}

/// `share` is of the chart's height, from the bottom.
fn y(share: f64) -> f64 {
    tenths(TOP + HEIGHT * (1.0 - share.clamp(0.0, 1.0)))
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

pub(super) fn legend() -> Markup {
    html! {
        p.legend {
            @for answer in Answer::ALL { span { i class=(answer.name()) {} (answer.name()) } }
        }
    }
}

pub(super) fn all(outcome: &Outcome, scales: &Scales) -> Markup {
    let bid_ticks = [0.0, 0.5, 1.0].map(|share| Tick {
        share,
        label: (scales.bids * share).to_string(),
    });
    let latency_ticks: Vec<_> = (0..=scales.decades)
        .map(|power| Tick {
            share: f64::from(power) / f64::from(scales.decades),
            label: show_millis(Some(10_f64.powi(power))).replace(".0s", "s"),
        })
        .collect();
    let bars = answers(outcome, scales);
    let lines = latency(outcome, scales);
    html! {
        (chart("Bids answered each second", outcome, scales, &bid_ticks, &bars))
        (chart("Latency: p50 solid, p99 dashed", outcome, scales, &latency_ticks, &lines))
        h3 { "Breaker" }
        svg viewBox={ "0 0 " (WIDTH) " 20" } role="img"
            aria-label="The breaker's state over time" {
            (breaker(outcome, scales))
        }
    }
}

fn chart(
    title: &str,
    outcome: &Outcome,
    scales: &Scales,
    ticks: &[Tick],
    marks: &Markup,
) -> Markup {
    let (broke, restored) = outcome.record.span(BROKEN);
    let every = scales.seconds.div_ceil(8).next_multiple_of(5);
    html! {
        h3 { (title) }
        svg viewBox={ "0 0 " (WIDTH) " " (TOP + HEIGHT + 18.0) } role="img" aria-label=(title) {
            @let width = tenths(scales.x(restored) - scales.x(broke));
            rect.outage x=(scales.x(broke)) y=(TOP) width=(width) height=(HEIGHT) {}
            @for tick in ticks {
                @let level = y(tick.share);
                line.grid x1=(LEFT) x2=(scales.x(f64::INFINITY)) y1=(level) y2=(level) {}
                text x=(LEFT - 5.0) y=(level + 3.0) text-anchor="end" { (tick.label) }
            }
            @for second in (0..=scales.seconds).step_by(every) {
                @let x = scales.x(second as f64);
                text x=(x) y=(TOP + HEIGHT + 14.0) text-anchor="middle" { (second) "s" }
            }
            (marks)
        }
    }
}

fn answers(outcome: &Outcome, scales: &Scales) -> Markup {
    let width = tenths(((scales.x(1.0) - LEFT) * 0.85).max(0.2));
    let mut bars = Vec::new();
    for (at, second) in outcome.seconds.iter().enumerate() {
        let x = scales.x(at as f64);
        let mut stacked = 0;
        for (answer, count) in &second.answers {
            stacked += count;
            let top = y(stacked as f64 / scales.bids);
            let height = tenths(HEIGHT * *count as f64 / scales.bids);
            bars.push(html! {
                rect class=(answer.name()) x=(x) y=(top) width=(width) height=(height) {
                    title { (at) "s: " (count) " " (answer.name()) }
                }
            });
        }
    }
    html! { @for bar in bars { (bar) } }
}

fn latency(outcome: &Outcome, scales: &Scales) -> Markup {
    // A second without answers leaves a gap.
    let path = |value: fn(&Second) -> Option<f64>| {
        let mut path = String::new();
        let mut is_drawing = false;
        for (at, second) in outcome.seconds.iter().enumerate() {
            let Some(millis) = value(second) else {
                is_drawing = false;
                continue;
            };
            let command = if is_drawing { 'L' } else { 'M' };
            let x = scales.x(at as f64 + 0.5);
            let share = millis.max(1.0).log10() / f64::from(scales.decades);
            path += &format!("{command}{x} {}h.1", y(share));
            is_drawing = true;
        }
        path
    };
    html! {
        path.p99 d=(path(|second| second.p99_ms)) {}
        path.p50 d=(path(|second| second.p50_ms)) {}
    }
}

fn breaker(outcome: &Outcome, scales: &Scales) -> Markup {
    let states = &outcome.record.breaker;
    let end = outcome.seconds.len() as f64;
    html! {
        @if states.is_empty() { text x=(LEFT) y="14" { "There is none." } }
        @for (at, change) in states.iter().enumerate() {
            @let until = states.get(at + 1).map_or(end, |next| next.at);
            @let left = scales.x(change.at);
            @let width = tenths(scales.x(until) - left).max(0.0);
            @let name = change.state.to_lowercase().replace('_', "-");
            rect class={ "state " (name) } x=(left) y="1" width=(width) height="18" {
                title { (name) }
            }
            @if width > 6.0 * name.len() as f64 {
                text.state x=(left + width / 2.0) y="14" text-anchor="middle" { (name) }
            }
        }
    }
}
