//! Outcomes side by side, for the terminal and the page alike.

use indexmap::{IndexMap, IndexSet};

use crate::{Outcome, Setting};

/// A name, and a cell for each outcome.
pub(super) type Row = (String, Vec<Cell>);

#[derive(Clone, Default)]
pub(super) struct Cell {
    /// Only a promise has this.
    pub(super) held: Option<bool>,
    pub(super) text: String,
}

pub(super) fn pass_or_fail(held: bool) -> &'static str {
    if held { "PASS" } else { "FAIL" }
}

/// The promises, the figures, and the settings that differ. A part with no rows is left out.
pub(super) fn parts(outcomes: &[Outcome]) -> Vec<(&'static str, Vec<Row>)> {
    let promises = |outcome: &Outcome| {
        let cells = outcome.promises.iter().map(|promise| {
            (
                promise.promise.clone(),
                Cell {
                    held: Some(promise.held),
                    text: promise.seen.clone(),
                },
            )
        });
        cells.collect()
    };
    let figures = |outcome: &Outcome| {
        let rows = outcome.figures.rows(&outcome.record).into_iter();
        rows.map(|(name, text)| (name, Cell { held: None, text }))
            .collect()
    };
    let differs = |key: &String, setting: &Setting| {
        outcomes
            .iter()
            .any(|other| other.settings.get(key) != Some(setting))
    };
    let settings = |outcome: &Outcome| {
        let different = outcome
            .settings
            .iter()
            .filter(|(key, setting)| differs(key, setting));
        let cells = different.map(|(key, setting)| {
            let text = if setting.is_secret {
                "(hidden)"
            } else {
                &setting.value
            };
            (
                key.clone(),
                Cell {
                    held: None,
                    text: text.to_owned(),
                },
            )
        });
        cells.collect()
    };
    let parts = [
        ("Promises", rows(outcomes, promises)),
        ("Figures", rows(outcomes, figures)),
        ("Settings that differ", rows(outcomes, settings)),
    ];
    parts
        .into_iter()
        .filter(|(_, rows)| !rows.is_empty())
        .collect()
}

fn rows(outcomes: &[Outcome], column: impl Fn(&Outcome) -> IndexMap<String, Cell>) -> Vec<Row> {
    let columns: Vec<_> = outcomes.iter().map(column).collect();
    let names: IndexSet<_> = columns.iter().flat_map(IndexMap::keys).collect();
    let absent = Cell {
        held: None,
        text: "-".to_owned(),
    };
    let row = |name: &String| {
        let cells = columns
            .iter()
            .map(|column| column.get(name).unwrap_or(&absent).clone());
        (name.clone(), cells.collect())
    };
    names.into_iter().map(row).collect()
}
