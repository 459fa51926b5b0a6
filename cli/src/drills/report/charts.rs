//! Outcomes, latency and the breaker's state over time, as SVG.

use maud::{Markup, html};

use crate::drills::figures::{Second, time};
use crate::drills::plan::BROKEN;
use crate::drills::record::Answer;
use crate::drills::run::Outcome;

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

/// `share` is of the chart's height, from the bottom.
fn y(share: f64) -> f64 {
    tenths(TOP + HEIGHT * (1.0 - share.clamp(0.0, 1.0)))
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

pub(super) fn legend() -> Markup {
    html! { p.legend { @for answer in Answer::ALL { span { i class=(answer.name()) {} (answer.name()) } } } }
}

pub(super) fn all(outcome: &Outcome, scales: &Scales) -> Markup {
    let bids = [0.0, 0.5, 1.0].map(|share| (share, (scales.bids * share).to_string()));
    let decades = (0..=scales.decades).map(|power| {
        (
            f64::from(power) / f64::from(scales.decades),
            time(Some(10_f64.powi(power))).replace(".0s", "s"),
        )
    });
    html! {
        (chart("Bids answered each second", outcome, scales, bids.into(), &answers(outcome, scales)))
        (chart("Latency: p50 solid, p99 dashed", outcome, scales, decades.collect(), &latency(outcome, scales)))
        h3 { "Breaker" }
        svg viewBox={ "0 0 " (WIDTH) " 20" } role="img" aria-label="The breaker's state over time" {
            (breaker(outcome, scales))
        }
    }
}

fn chart(
    title: &str,
    outcome: &Outcome,
    scales: &Scales,
    ticks: Vec<(f64, String)>,
    marks: &Markup,
) -> Markup {
    let (broke, restored) = outcome.record.span(BROKEN);
    let every = scales.seconds.div_ceil(8).next_multiple_of(5);
    html! {
        h3 { (title) }
        svg viewBox={ "0 0 " (WIDTH) " " (TOP + HEIGHT + 18.0) } role="img" aria-label=(title) {
            @let width = tenths(scales.x(restored) - scales.x(broke));
            rect.outage x=(scales.x(broke)) y=(TOP) width=(width) height=(HEIGHT) {}
            @for (share, label) in ticks {
                line.grid x1=(LEFT) x2=(scales.x(f64::INFINITY)) y1=(y(share)) y2=(y(share)) {}
                text x=(LEFT - 5.0) y=(y(share) + 3.0) text-anchor="end" { (label) }
            }
            @for second in (0..=scales.seconds).step_by(every) {
                text x=(scales.x(second as f64)) y=(TOP + HEIGHT + 14.0) text-anchor="middle" { (second) "s" }
            }
            (marks)
        }
    }
}

fn answers(outcome: &Outcome, scales: &Scales) -> Markup {
    let width = tenths(((scales.x(1.0) - LEFT) * 0.85).max(0.2));
    let stack = |second: &Second| -> Vec<_> {
        let piled = second.answers.iter().scan(0, |below, (answer, count)| {
            *below += count;
            Some((answer.name(), *count, *below as f64 / scales.bids))
        });
        piled.collect()
    };
    html! {
        @for (at, second) in outcome.seconds.iter().enumerate() {
            @for (name, count, top) in stack(second) {
                @let height = tenths(HEIGHT * count as f64 / scales.bids);
                rect class=(name) x=(scales.x(at as f64)) y=(y(top)) width=(width) height=(height) {
                    title { (at) "s: " (count) " " (name) }
                }
            }
        }
    }
}

fn latency(outcome: &Outcome, scales: &Scales) -> Markup {
    // A second without answers leaves a gap.
    let path = |value: fn(&Second) -> Option<f64>| {
        let mut is_drawing = false;
        let step = |(at, second)| {
            let command = if std::mem::replace(&mut is_drawing, value(second).is_some()) {
                'L'
            } else {
                'M'
            };
            Some(format!(
                "{command}{} {}h.1",
                scales.x(at as f64 + 0.5),
                y(value(second)?.max(1.0).log10() / f64::from(scales.decades))
            ))
        };
        outcome
            .seconds
            .iter()
            .enumerate()
            .filter_map(step)
            .collect::<String>()
    };
    html! {
        path.p99 d=(path(|second| second.p99_ms)) {}
        path.p50 d=(path(|second| second.p50_ms)) {}
    }
}

fn breaker(outcome: &Outcome, scales: &Scales) -> Markup {
    let states = &outcome.record.breaker;
    html! {
        @if states.is_empty() { text x=(LEFT) y="14" { "There is none." } }
        @for (at, (since, state)) in states.iter().enumerate() {
            @let until = states.get(at + 1).map_or(outcome.seconds.len() as f64, |(next, _)| *next);
            @let (left, width) = (scales.x(*since), tenths(scales.x(until) - scales.x(*since)).max(0.0));
            @let name = state.to_lowercase().replace('_', "-");
            rect class={ "state " (name) } x=(left) y="1" width=(width) height="18" { title { (name) } }
            @if width > 6.0 * name.len() as f64 {
                text.state x=(left + width / 2.0) y="14" text-anchor="middle" { (name) }
            }
        }
    }
}
