//! Outcomes side by side, for the terminal and the page alike.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};

use crate::checks;
use crate::words::{about, millis, percent};
use gmap_scenario::judge::{Bounds, Conclusion, Outcome, calls_per_request};
use gmap_scenario::record::{Protocol, Setting};

/// A name, and a cell for each outcome.
pub(crate) type Row = (String, Vec<Cell>);
/// One outcome's cells, by the names of their rows.
type Column = IndexMap<String, Cell>;

#[derive(Clone)]
pub(crate) struct Cell {
    /// Only a check has this.
    pub(crate) conclusion: Option<Conclusion>,
    pub(crate) text: String,
}

fn plain(text: impl Into<String>) -> Cell {
    Cell {
        conclusion: None,
        text: text.into(),
    }
}

/// The checks, the figures, and the settings that differ. A part with no rows is left out.
pub(crate) fn parts(outcomes: &[Outcome]) -> Vec<(&'static str, Vec<Row>)> {
    let all_settings = Vec::from_iter(outcomes.iter().map(settings));
    let differing = |outcome: &Outcome| {
        let mut own = settings(outcome);
        own.retain(|key, setting| {
            all_settings
                .iter()
                .any(|other| other.get(key) != Some(setting))
        });
        let cells = own.into_iter().map(|(key, setting)| match setting {
            Setting::Plain(value) => (key, plain(value)),
            Setting::Secret(_) => (key, plain("(hidden)")),
        });
        cells.collect()
    };
    let parts = [
        ("Checks", rows(outcomes, verdicts)),
        ("Figures", rows(outcomes, figures)),
        ("Settings that differ", rows(outcomes, differing)),
    ];
    parts
        .into_iter()
        .filter(|(_, rows)| !rows.is_empty())
        .collect()
}

fn rows(outcomes: &[Outcome], column: impl Fn(&Outcome) -> Column) -> Vec<Row> {
    let columns: Vec<_> = outcomes.iter().map(column).collect();
    let names: IndexSet<_> = columns.iter().flat_map(IndexMap::keys).collect();
    let row = |name: &String| {
        let cells = columns
            .iter()
            .map(|column| column.get(name).cloned().unwrap_or(plain("-")));
        (name.clone(), cells.collect())
    };
    names.into_iter().map(row).collect()
}

fn verdicts(outcome: &Outcome) -> Column {
    let mut column = Column::new();
    for judgement in &outcome.judgements {
        let mut name = checks::name(&outcome.record.plan, &judgement.check);
        // A check must not take the row of another with the same name.
        while column.contains_key(&name) {
            name.push(' ');
        }
        let (conclusion, text) = (Some(judgement.conclusion()), checks::seen(judgement));
        column.insert(name, Cell { conclusion, text });
    }
    column
}

fn figures(outcome: &Outcome) -> Column {
    let Outcome {
        record, figures, ..
    } = outcome;
    let mut column = Column::new();
    let mut add = |name: &str, text: String| column.insert(name.to_owned(), plain(text));
    for (index, phase) in figures.phases.iter().enumerate() {
        let name = &phase.name;
        let routes = phase
            .routes
            .iter()
            .map(|(route, figures)| (format!("{name}, {route}"), figures));
        for (name, figures) in [(name.clone(), &phase.requests)].into_iter().chain(routes) {
            let succeeded = percent(figures.success_share);
            match figures.live_share.map(percent) {
                Some(live) => add(
                    &format!("{name}: succeeded / without a fallback"),
                    format!("{succeeded} / {live}"),
                ),
                None => add(&format!("{name}: succeeded"), succeeded),
            };
            add(
                &format!("{name}: p50 / p99"),
                format!("{} / {}", millis(figures.p50_ms), millis(figures.p99_ms)),
            );
        }
        for (edge, dependency) in phase.calls.keys().enumerate() {
            let is_counted = record.counts_calls(edge, index)
                && record.edges[edge].protocol() != Some(Protocol::Multiplexed);
            let each =
                match calls_per_request(record, edge, Some(index), None).filter(|_| is_counted) {
                    Some(Bounds { least, most }) if most - least < 0.05 => format!("{most:.2}"),
                    Some(Bounds { least, most }) => format!("{least:.2} to {most:.2}"),
                    None => "unknown".to_owned(),
                };
            add(&format!("{name}: calls to {dependency} per request"), each);
        }
    }
    let seconds = |time: Option<f64>| time.map_or("never".to_owned(), |time| format!("{time:.1}s"));
    if record.breaker.is_some() {
        add(
            "time until a breaker opened",
            seconds(figures.seconds_until_open),
        );
    }
    if record.repaired.is_some() {
        let time = figures
            .recovery
            .map(|_| seconds(figures.seconds_to_recover));
        add("time to recover", time.unwrap_or("unknown".to_owned()));
    }
    column
}

fn settings(outcome: &Outcome) -> BTreeMap<String, Setting> {
    let plan = &outcome.record.plan;
    let mut settings = outcome.record.settings.clone();
    settings.insert("faults".to_owned(), Setting::Plain(about(plan)));
    settings.insert(
        "load.rate".to_owned(),
        Setting::Plain(plan.scenario.rate().to_string()),
    );
    settings
}
