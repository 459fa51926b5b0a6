//! The result of one run.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::arrivals::Arrivals;
use crate::engine::Stream;
use crate::figures::{Figures, Second};
use crate::findings::findings;
use crate::record::{Labels, Phase, Record, Traffic};
use crate::scenario::{Scenario, Slo, Spacing};
use crate::verdict::{self, Promise};

/// Its fields are what `--json` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub drill: String,
    /// What tells it from the runs that it is compared with.
    pub configuration: String,
    /// The policies that ran, if they are known.
    pub pipeline: String,
    pub rate: f64,
    pub passed: bool,
    /// Further fields, which only some runs have.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
    pub promises: Vec<Promise>,
    pub findings: Vec<String>,
    #[serde(flatten)]
    pub figures: Figures,
    pub seconds: Vec<Second>,
    /// What breaks, in words.
    #[serde(skip)]
    pub about: String,
    /// The latencies that were promised, in milliseconds.
    #[serde(skip)]
    pub(crate) targets: Vec<f64>,
    /// For a comparison to show where they differ.
    #[serde(skip)]
    pub settings: BTreeMap<String, Setting>,
    #[serde(skip)]
    pub(crate) record: Record,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    pub value: String,
    pub is_secret: bool,
}

impl Setting {
    pub fn plain(value: impl ToString) -> Self {
        Self {
            value: value.to_string(),
            is_secret: false,
        }
    }
}

impl Outcome {
    /// With no promise yet. `total_outages` are the phases in which every call to a dependency
    /// fails, each with the index of that dependency.
    pub fn new(
        drill: String,
        rate: f64,
        record: Record,
        figures: Figures,
        total_outages: &[(usize, usize)],
    ) -> Self {
        Self {
            configuration: drill.clone(),
            drill,
            pipeline: String::new(),
            rate,
            passed: true,
            extra: Map::new(),
            promises: Vec::new(),
            findings: findings(&record, &figures, total_outages),
            figures,
            seconds: Second::all(&record),
            about: String::new(),
            targets: Vec::new(),
            settings: BTreeMap::new(),
            record,
        }
    }

    pub(crate) fn title(&self) -> String {
        if self.configuration == self.drill {
            return self.drill.clone();
        }
        format!("{} under {}", self.drill, self.configuration)
    }

    pub fn add_promises(&mut self, promises: impl IntoIterator<Item = Promise>) {
        self.promises.extend(promises);
        self.passed = self.promises.iter().all(|promise| promise.held);
    }

    pub fn add_slo(&mut self, slo: Slo, phase: usize) {
        self.targets.push(slo.within.seconds() * 1000.0);
        self.add_promises([verdict::slo(&self.record, slo, phase)]);
    }
}

/// The steps that a drill and a simulation of a scenario have in common.
impl Scenario {
    pub(crate) fn blank_record(&self, labels: Labels) -> Record {
        let phases = self.parts.phases.iter().map(|phase| Phase {
            name: phase.name.clone(),
            length: phase.length.0,
            has_fault: !phase.faults.is_empty(),
        });
        Record::new(
            labels,
            phases.collect(),
            self.parts.dependencies.keys().cloned().collect(),
        )
    }

    pub(crate) fn stream(&self, seed: u64) -> Stream {
        let load = &self.parts.load;
        let rates = self
            .parts
            .phases
            .iter()
            .map(|phase| phase.rate.unwrap_or(load.rate).per_second());
        Stream {
            traffic: Traffic::Load,
            rates: rates.collect(),
            arrivals: match load.arrivals {
                Spacing::Even => Arrivals::even(0.0),
                Spacing::Random => Arrivals::random(seed),
            },
        }
    }

    /// The expectations in the file's order, and then what makes the run sound.
    pub(crate) fn promises(&self, record: &Record) -> Vec<Promise> {
        let expected = self
            .parts
            .expect
            .iter()
            .flat_map(|expectation| verdict::check(expectation, record));
        expected.chain(verdict::soundness(record)).collect()
    }

    pub(crate) fn judge(&self, record: Record) -> Outcome {
        let mut total_outages = Vec::new();
        for (index, phase) in self.parts.phases.iter().enumerate() {
            let broken = phase.faults.iter().filter(|(_, fault)| fault.is_total());
            let dependencies =
                broken.filter_map(|(name, _)| self.parts.dependencies.get_index_of(name));
            total_outages.extend(dependencies.map(|dependency| (index, dependency)));
        }
        let promises = self.promises(&record);
        let figures = Figures::of(&record);
        let rate = self.parts.load.rate.per_second();
        let mut outcome = Outcome::new(self.name(), rate, record, figures, &total_outages);
        outcome.add_promises(promises);
        outcome.about = self.about();
        let targets = self
            .parts
            .expect
            .iter()
            .filter_map(|expectation| expectation.within);
        outcome.targets = targets.map(|within| within.seconds() * 1000.0).collect();
        outcome
    }
}
