//! A drill's progress and verdict as text.

use std::sync::Arc;
use std::time::Duration;

use gmap_properties::Property;
use serde_json::{Value, json};

use super::catalog::Drill;
use super::figures::{Second, show_millis};
use super::outcome::Outcome;
use super::plan::{PHASES, Plan};
use super::record::{Answer, Record, Recorder};
use super::setup::Setup;
use crate::say;

#[derive(Clone, Copy)]
pub(super) struct Terminal {
    pub(super) results_are_json: bool,
}

pub(super) fn catalog(as_json: bool) -> String {
    if as_json {
        let describe =
            |drill: Drill| json!({ "drill": drill.name(), "breaks": drill.what_breaks() });
        return Value::from_iter(Drill::ALL.map(describe)).to_string();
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
        let headings = Answer::ALL
            .map(|answer| in_column(answer, &answer.name()))
            .join(" ");
        self.line(&format!(
            " time  phase     {headings}     p50     p99  breaker"
        ));
        for number in 0.. {
            tokio::time::sleep_until(recorder.began + Duration::from_secs(number + 1)).await;
            let line = progress_line(&recorder.record.lock(), number);
            self.line(&line);
        }
    }

    /// The configurations side by side.
    pub(super) fn verdict(self, outcomes: &[Outcome]) {
        let Some(first) = outcomes.first() else {
            return;
        };
        let row = |name: &str, cell: &dyn Fn(&Outcome) -> String| {
            let mut cells = vec![name.to_owned()];
            cells.extend(outcomes.iter().map(cell));
            cells
        };
        let mut rows = vec![row(first.drill.name(), &|outcome| {
            format!(
                "{}: {}",
                outcome.configuration,
                pass_or_fail(outcome.passed)
            )
        })];
        for (at, promise) in first.promises.iter().enumerate() {
            rows.push(row(promise.promise, &|outcome| {
                let promise = &outcome.promises[at];
                format!("{}  {}", pass_or_fail(promise.held), promise.seen)
            }));
        }
        rows.push(Vec::new());
        for (at, figure) in first.figures.rows().iter().enumerate() {
            rows.push(row(&figure.name, &|outcome| {
                outcome.figures.rows()[at].value.clone()
            }));
        }
        self.line("");
        self.table(&rows);
    }

    fn table(self, rows: &[Vec<String>]) {
        let width_of = |column: usize| {
            let cells = rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        for row in rows {
            let mut cells = Vec::new();
            for (column, cell) in row.iter().enumerate() {
                let width = width_of(column);
                cells.push(format!("{cell:<width$}"));
            }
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
                    pass_or_fail(outcome.passed),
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

/// What happened in the second `number`, counted from 0.
fn progress_line(record: &Record, number: u64) -> String {
    let middle = number as f64 + 0.5;
    let phases_begun = record.boundaries.partition_point(|at| *at < middle);
    let phase = PHASES
        .get(phases_begun.saturating_sub(1))
        .unwrap_or(&"draining");
    let second = Second::of(record, number);
    let count = |answer| match second.answers.get(&answer) {
        Some(count) => in_column(answer, &count.to_string()),
        None => in_column(answer, "·"),
    };
    let counts = Answer::ALL.map(count).join(" ");
    let p50 = show_millis(second.p50_ms);
    let p99 = show_millis(second.p99_ms);
    let breaker = second.breaker.as_deref().unwrap_or("-");
    let elapsed = number + 1;
    format!("{elapsed:>4}s  {phase:<9} {counts} {p50:>7} {p99:>7}  {breaker}")
}

/// Aligns `text` to the right of the column for `answer`.
fn in_column(answer: Answer, text: &str) -> String {
    let width = answer.name().len().max(5);
    format!("{text:>width$}")
}

pub(super) fn pass_or_fail(held: bool) -> &'static str {
    if held { "PASS" } else { "FAIL" }
}
