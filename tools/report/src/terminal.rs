//! A run's progress and verdict as text.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use tokio_util::task::AbortOnDropHandle;

use crate::findings;
use crate::json::Json;
use crate::streams::{print_json, print_line, print_note};
use crate::table::{self, Cell};
use crate::words::{conclusion, millis, refusal, title};
use gmap_live::Progress;
use gmap_scenario::engine::Recorder;
use gmap_scenario::judge::{Outcome, Second};
use gmap_scenario::record::{OutsideHost, Record, Request};
use gmap_simulator::Headroom;

const WAIT_BETWEEN_LINES: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Terminal {
    /// Then everything else goes to standard error.
    pub results_are_json: bool,
}

impl Terminal {
    pub fn line(self, text: &str) {
        match self.results_are_json {
            true => print_note(text),
            false => print_line(text),
        }
    }

    /// The outcomes side by side, and then the findings of each.
    pub fn verdict(self, outcomes: &[Outcome]) {
        let Some(first) = outcomes.first() else {
            return;
        };
        let verdicts = outcomes.iter().map(|outcome| {
            format!(
                "{}: {}",
                outcome.configuration,
                conclusion(outcome.conclusion())
            )
        });
        let mut lines = vec![
            [first.record.plan.name()]
                .into_iter()
                .chain(verdicts)
                .collect(),
        ];
        let text = |cell: Cell| match cell.conclusion {
            Some(own) => format!("{}  {}", conclusion(own), cell.text.replace('\n', " | ")),
            None => cell.text,
        };
        for (_, rows) in table::parts(outcomes) {
            for (name, cells) in rows {
                lines.push(
                    [name]
                        .into_iter()
                        .chain(cells.into_iter().map(text))
                        .collect(),
                );
            }
            lines.push(Vec::new());
        }
        self.line("");
        self.table(&lines);
        for outcome in outcomes {
            let title = format!("Findings for {}:", outcome.configuration);
            self.list(&title, &findings::all(outcome));
        }
        let assumed = outcomes
            .iter()
            .flat_map(|it| findings::assumptions(&it.record));
        self.list(
            "Assumed:",
            &Vec::from_iter(IndexSet::<_>::from_iter(assumed)),
        );
    }

    pub fn headroom(self, configuration: &str, headroom: &Headroom) {
        self.list(
            &format!("Headroom for {configuration}:"),
            &findings::headroom(headroom),
        );
    }

    pub(crate) fn list(self, title: &str, items: &[String]) {
        if !items.is_empty() {
            self.line(&format!("{title}\n  - {}", items.join("\n  - ")));
        }
    }

    pub fn table(self, rows: &[Vec<String>]) {
        let width_of = |column: usize| {
            let cells = rows.iter().filter_map(|row| row.get(column));
            cells
                .map(|cell| cell.chars().count())
                .max()
                .unwrap_or(0)
                .min(200)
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

    pub(crate) fn summary(self, results: &[Vec<Outcome>]) -> serde_json::Result<()> {
        let all: Vec<_> = results.iter().flatten().collect();
        if all.len() > 1 {
            self.line("");
            for outcome in &all {
                self.line(&format!(
                    "{}  {}",
                    conclusion(outcome.conclusion()),
                    title(outcome)
                ));
            }
        }
        if self.results_are_json {
            print_json(&Vec::from_iter(all.into_iter().map(Json::from)))?;
        }
        Ok(())
    }
}

impl Progress for Terminal {
    fn note(&self, text: &str) {
        self.line(text);
    }

    fn waiting(&self, what: &str, limit: Option<Duration>) -> AbortOnDropHandle<()> {
        let (terminal, what) = (*self, what.to_owned());
        AbortOnDropHandle::new(tokio::spawn(async move {
            for waited in (1..).map(|step| WAIT_BETWEEN_LINES * step) {
                tokio::time::sleep(WAIT_BETWEEN_LINES).await;
                let left = limit
                    .map(|it| format!(", at most {}s left", it.saturating_sub(waited).as_secs()));
                terminal.line(&format!(
                    "  waiting for {what} ({}s so far{})",
                    waited.as_secs(),
                    left.unwrap_or_default()
                ));
            }
        }))
    }

    fn refused(&self, outside: &OutsideHost) {
        self.line(&format!("{}.", refusal(outside)));
    }

    /// Prints a line a second.
    fn follow(&self, recorder: &Arc<Recorder>) -> AbortOnDropHandle<()> {
        let (terminal, recorder) = (*self, Arc::clone(recorder));
        recorder.just_ended();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let heading = heading(&recorder.record());
            terminal.line(&heading);
            for second in 0.. {
                tokio::time::sleep_until(recorder.instant((second + 1) as f64)).await;
                let ended = recorder.just_ended();
                let line = progress_line(&recorder.record(), second, &ended);
                terminal.line(&line);
            }
        }))
    }
}

fn heading(record: &Record) -> String {
    let labels: Vec<_> = record
        .labels
        .iter()
        .map(|(_, label)| format!("{label:>5}"))
        .collect();
    let breaker = if record.breaker.is_some() {
        "  breaker"
    } else {
        ""
    };
    format!(
        " time  phase     {}     p50     p99  calls{breaker}",
        labels.join(" ")
    )
}

/// What happened in the second `number`, counted from 0.
fn progress_line(record: &Record, number: usize, ended: &[Request]) -> String {
    let phase = record.phase_at(number as f64 + 0.5);
    let phase = phase.map_or("draining", |phase| &record.plan.phases[phase].name);
    let second = Second::of(record, number, ended);
    let mut line = format!("{:>4}s  {phase:<9.9}", number + 1);
    for label in record.labels {
        let count = second
            .answers
            .get(label)
            .map_or("·".to_owned(), usize::to_string);
        let width = label.1.len().max(5);
        line += &format!(" {count:>width$}");
    }
    let (p50, p99) = (millis(second.p50_ms), millis(second.p99_ms));
    let calls: u64 = second.calls.iter().sum();
    line += &format!(
        " {p50:>7} {p99:>7} {calls:>6}  {}",
        second.breaker.unwrap_or_default()
    );
    line.trim_end().to_owned()
}
