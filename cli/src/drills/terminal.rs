//! A drill's progress and verdict as text.

use std::sync::Arc;
use std::time::Duration;

use gmap_properties::Property;
use serde_json::{Value, json};

use super::catalog::Drill;
use super::figures::{Second, time};
use super::plan::{PHASES, Plan};
use super::record::{Answer, Recorder};
use super::run::Outcome;
use super::setup::Setup;
use crate::say;

#[derive(Clone, Copy)]
pub(super) struct Terminal {
    pub(super) results_are_json: bool,
}

pub(super) fn catalog(as_json: bool) -> String {
    if as_json {
        return Value::from_iter(
            Drill::ALL.map(|drill| json!({ "drill": drill.name(), "breaks": drill.what_breaks() })),
        )
        .to_string();
    }
    Drill::ALL
        .map(|drill| format!("{:<19} {}", drill.name(), drill.what_breaks()))
        .join("\n")
}

impl Terminal {
    fn line(self, text: &str) {
        if self.results_are_json {
            eprintln!("{text}")
        } else {
            say!("{text}")
        }
    }

    pub(super) fn announce(self, plan: &Plan, setup: &Setup, in_containers: bool) {
        let phases: Vec<_> = PHASES
            .iter()
            .zip(plan.lengths)
            .map(|(name, length)| format!("{name} {}", length.show()))
            .collect();
        self.line(&format!(
            "\n== {} under {}: {}",
            plan.drill.name(),
            setup.label,
            plan.drill.what_breaks()
        ));
        self.line(&format!(
            "{}; deadline {}; active profiles: {}",
            setup.pipeline,
            setup.deadline.show(),
            setup.profiles.join(", ")
        ));
        let starting = if in_containers {
            "Building and starting containers"
        } else {
            "Starting a stack"
        };
        self.line(&format!(
            "{} bids a second; {}. {starting}…",
            plan.rate,
            phases.join(", ")
        ));
    }

    /// Prints a line a second, until it is dropped.
    pub(super) async fn follow(self, recorder: Arc<Recorder>) {
        let names = Answer::ALL
            .map(|answer| format!("{:>w$}", answer.name(), w = answer.name().len().max(5)));
        self.line(&format!(
            " time  phase     {}     p50     p99  breaker",
            names.join(" ")
        ));
        for number in 0.. {
            tokio::time::sleep_until(recorder.began + Duration::from_secs(number + 1)).await;
            let (second, phase) = {
                let record = recorder.record.lock();
                (
                    Second::of(&record, number),
                    record
                        .boundaries
                        .partition_point(|at| *at < number as f64 + 0.5),
                )
            };
            let phase = PHASES.get(phase.saturating_sub(1)).unwrap_or(&"draining");
            let count = |(answer, name): (&Answer, &String)| {
                format!(
                    "{:>w$}",
                    second
                        .answers
                        .get(answer)
                        .map_or("·".to_owned(), usize::to_string),
                    w = name.len()
                )
            };
            let counts: Vec<_> = Answer::ALL.iter().zip(&names).map(count).collect();
            let (p50, p99, breaker) = (
                time(second.p50_ms),
                time(second.p99_ms),
                second.breaker.unwrap_or("-".to_owned()),
            );
            self.line(&format!(
                "{:>4}s  {phase:<9} {} {p50:>7} {p99:>7}  {breaker}",
                number + 1,
                counts.join(" ")
            ));
        }
    }

    /// The configurations side by side.
    pub(super) fn verdict(self, outcomes: &[Outcome]) {
        let Some(first) = outcomes.first() else {
            return;
        };
        let row = |name: &str, cell: &dyn Fn(&Outcome) -> String| {
            [name.to_owned()]
                .into_iter()
                .chain(outcomes.iter().map(cell))
                .collect()
        };
        let mut rows: Vec<Vec<String>> = vec![row(first.drill.name(), &|outcome| {
            format!("{}: {}", outcome.configuration, word(outcome.passed))
        })];
        for (at, promise) in first.promises.iter().enumerate() {
            rows.push(row(promise.promise, &|outcome| {
                format!(
                    "{}  {}",
                    word(outcome.promises[at].held),
                    outcome.promises[at].seen
                )
            }));
        }
        rows.push(Vec::new());
        for (at, (name, _)) in first.figures.rows().iter().enumerate() {
            rows.push(row(name, &|outcome| {
                outcome.figures.rows().swap_remove(at).1
            }));
        }
        let width = |column: usize| {
            rows.iter()
                .filter_map(|row| row.get(column))
                .map(|cell| cell.chars().count())
                .max()
                .unwrap_or(0)
        };
        self.line("");
        for row in &rows {
            let cells: Vec<_> = row
                .iter()
                .enumerate()
                .map(|(column, cell)| format!("{cell:<w$}", w = width(column)))
                .collect();
            self.line(cells.join("   ").trim_end());
        }
    }

    pub(super) fn summary(self, results: &[Vec<Outcome>]) -> serde_json::Result<()> {
        let all: Vec<_> = results.iter().flatten().collect();
        if all.len() > 1 {
            self.line("");
            for outcome in &all {
                self.line(&format!(
                    "{}  {} under {}",
                    word(outcome.passed),
                    outcome.drill.name(),
                    outcome.configuration
                ));
            }
        }
        if self.results_are_json {
            say!("{}", serde_json::to_string_pretty(&all)?);
        }
        Ok(())
    }
}

pub(super) fn word(held: bool) -> &'static str {
    if held { "PASS" } else { "FAIL" }
}
