//! The result of one drill under one configuration.

use serde::Serialize;

use super::catalog::Drill;
use super::figures::{Figures, Second};
use super::ledger::Ledger;
use super::promises::Promise;
use super::record::Record;

/// Its fields are what `--json` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outcome {
    #[serde(serialize_with = "by_name")]
    pub(super) drill: Drill,
    pub(super) configuration: String,
    pub(super) pipeline: String,
    pub(super) rate: f64,
    pub(super) passed: bool,
    #[serde(flatten)]
    pub(super) ledger: Ledger,
    pub(super) promises: Vec<Promise>,
    #[serde(flatten)]
    pub(super) figures: Figures,
    pub(super) seconds: Vec<Second>,
    #[serde(skip)]
    pub(super) record: Record,
}

fn by_name<S: serde::Serializer>(drill: &Drill, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(drill.name())
}
