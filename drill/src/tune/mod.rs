//! Searches for the smallest change to the settings under which every scenario's expectations hold.

mod change;
mod knobs;
mod search;
mod trial;

use std::path::Path;

use anyhow::{Result, ensure};
use gmap_properties::{Binder, files_read};
use gmap_resilience::Loader;
use serde::Serialize;

pub use self::change::Change;

use self::knobs::{Knob, knobs};
use self::search::{CONFIRMING_SEEDS, Found, SEARCH_SEEDS, Search};
use self::trial::{Changes, Trials};
use crate::output::Terminal;
use crate::scenario::Library;
use crate::simulate::{Guards, loader, simulate};
use crate::{Outcome, Scenario};

/// Its fields are what `--json` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tuning {
    /// If not, the changes are the closest that were found.
    pub meets_target: bool,
    pub changes: Vec<Change>,
    /// What stands in the way, and why.
    pub obstacles: Vec<String>,
    /// For each scenario, its outcome before and after.
    pub results: Vec<Vec<Outcome>>,
}

pub struct Options<'o> {
    /// Settings to lay over the caller's before the search.
    pub overlay: Option<&'o Path>,
    /// Keys that must stay as they are.
    pub pins: &'o [String],
    pub seed: u64,
}

pub fn tune(scenarios: &[Scenario], options: &Options<'_>, terminal: Terminal) -> Result<Tuning> {
    let expects_something = scenarios
        .iter()
        .any(|scenario| !scenario.parts.expect.is_empty());
    ensure!(
        expects_something,
        "there is no target; add an `expect` to the scenario, or give --slo 99%:800ms"
    );
    let loaders: Vec<_> = scenarios
        .iter()
        .map(|scenario| loader(scenario, options.overlay))
        .collect();
    let knobs = free_knobs(scenarios, &loaders, options.pins)?;
    let trials = Trials::new(scenarios, loaders, knobs)?;
    // So that settings that cannot be run are an error, rather than merely a bad start.
    trials.broken_promises(&Changes::new(), options.seed)?;
    let found = Search::new(&trials, options.seed)?.run(&|step| terminal.line(step))?;

    let mut results = Vec::new();
    for (index, scenario) in scenarios.iter().enumerate() {
        let run = |label: &str, changes: &Changes| {
            let mut outcome = simulate(scenario, &trials.guards(index, changes)?, options.seed)?;
            outcome.configuration = label.to_owned();
            anyhow::Ok(outcome)
        };
        results.push(vec![
            run("before", &Changes::new())?,
            run("after", &found.changes)?,
        ]);
    }
    Ok(Tuning {
        meets_target: found.meets_target,
        changes: describe(&trials, &found.changes, options.seed)?,
        obstacles: obstacles(&trials, &found, options.seed)?,
        results,
    })
}

/// Whether `file` is one that the scenarios are read from.
pub fn is_input(file: &Path, scenarios: &[Scenario], overlay: Option<&Path>) -> Result<bool> {
    let Ok(file) = file.canonicalize() else {
        return Ok(false);
    };
    let mut inputs = Vec::new();
    for scenario in scenarios {
        inputs.push(scenario.file.clone());
        inputs.extend_from_slice(files_read(&loader(scenario, overlay).load()?));
    }
    Ok(inputs
        .iter()
        .flat_map(|input| input.canonicalize())
        .any(|input| input == file))
}

fn free_knobs(scenarios: &[Scenario], loaders: &[Loader], pins: &[String]) -> Result<Vec<Knob>> {
    let is_all_gmap = scenarios
        .iter()
        .all(|scenario| scenario.parts.caller.library == Library::Gmap);
    let library = if is_all_gmap {
        Library::Gmap
    } else {
        Library::Resilience4j
    };
    let mut all: Vec<Knob> = Vec::new();
    for (scenario, loader) in scenarios.iter().zip(loaders) {
        for knob in knobs(&Guards::load(scenario, loader)?, library) {
            if all.iter().all(|known| known.path() != knob.path()) {
                all.push(knob);
            }
        }
    }
    for pin in pins {
        let mut keys: Vec<_> = all.iter().map(|knob| knob.key).collect();
        keys.sort_unstable();
        keys.dedup();
        let is_known = all.iter().any(|knob| knob.is_pinned_by(pin));
        ensure!(
            is_known,
            "--pin: `{pin}` is nothing that the search changes; it changes {}",
            keys.join(", ")
        );
    }
    all.retain(|knob| !pins.iter().any(|pin| knob.is_pinned_by(pin)));
    Ok(all)
}

/// What each change buys is what gets worse without it.
fn describe(trials: &Trials<'_>, changes: &Changes, seed: u64) -> Result<Vec<Change>> {
    let properties = trials.loaders[0].load()?;
    let binder = Binder::new(&properties);
    let remaining = trials.broken_promises(changes, seed)?;
    let mut described = Vec::new();
    for (knob, choice) in changes {
        let mut without = changes.clone();
        without.remove(knob);
        let mut lost = trials.broken_promises(&without, seed)?;
        lost.retain(|(index, promise)| {
            let is_as_bad = |(other_index, other): &(usize, crate::verdict::Promise)| {
                other_index == index
                    && other.promise == promise.promise
                    && other.shortfall >= promise.shortfall
            };
            !remaining.iter().any(is_as_bad)
        });
        let buys = match lost.first() {
            Some((index, promise)) => {
                format!(
                    "Without it, \"{}\" fails in {} ({}).",
                    promise.promise,
                    trials.scenarios[*index].name(),
                    promise.seen
                )
            }
            None => match trials.harm(&without, &trials.ordinary_days(seed)?) {
                Some(harm) => format!("Without it, {harm}."),
                None => "Without it, the target is met on only some seeds.".to_owned(),
            },
        };
        described.push(Change::new(
            &trials.knobs[*knob],
            trials.value(*knob, *choice),
            buys,
            &binder.section(""),
        ));
    }
    Ok(described)
}

fn obstacles(trials: &Trials<'_>, found: &Found, seed: u64) -> Result<Vec<String>> {
    if found.meets_target {
        return Ok(Vec::new());
    }
    let general = match (&found.rejected, found.ran_out) {
        (Some(harm), _) => format!("the settings that meet it do worse than yours on an ordinary day: {harm}"),
        (None, true) => "the search reached its limit of work; shorter or quieter scenarios let it try more".to_owned(),
        (None, false) => "no setting that was tried meets it together with the rest, and without doing worse on an ordinary day".to_owned(),
    };
    let mut obstacles = Vec::new();
    for (index, promise) in trials.broken_promises(&found.changes, seed)? {
        let scenario = &trials.scenarios[index];
        let why = impossibility(scenario, &promise.promise).unwrap_or(general.clone());
        obstacles.push(format!(
            "\"{}\" in {} ({}): {why}",
            promise.promise,
            scenario.name(),
            promise.seen
        ));
    }
    if obstacles.is_empty() {
        obstacles.push("the expectations hold on some seeds, but not on all".to_owned());
    }
    Ok(obstacles)
}

/// Why no setting at all could keep the promise with this text, if that is plain from the scenario.
fn impossibility(scenario: &Scenario, promise: &str) -> Option<String> {
    let parts = &scenario.parts;
    let named = parts
        .phases
        .iter()
        .find(|phase| promise.ends_with(&format!(" in {}", phase.name)));
    let phases = named.map_or(&parts.phases[..], std::slice::from_ref);
    let mut faults = phases.iter().flat_map(|phase| &phase.faults);
    let (dependency, fault) = faults.find(|(_, fault)| fault.is_total())?;
    let needs_fallback = promise.contains("% succeed") && !parts.caller.fallback;
    needs_fallback.then(|| {
        format!(
            "no setting makes requests succeed while {dependency} {fault}; that needs a fallback"
        )
    })
}

impl Tuning {
    pub fn print(&self, terminal: Terminal) {
        for outcomes in &self.results {
            terminal.verdict(outcomes);
        }
        let seeds = format!(
            "on {SEARCH_SEEDS} seeds, and on {CONFIRMING_SEEDS} more that the search did not use"
        );
        terminal.line(&match (self.meets_target, self.changes.is_empty()) {
            (true, true) => format!("\nThe settings already meet the target, {seeds}."),
            (true, false) => format!(
                "\nThis is the smallest change that was found. It meets the target {seeds}.\n"
            ),
            (false, true) => {
                "\nNothing that was tried meets the target, or comes closer than your settings."
                    .to_owned()
            }
            (false, false) => {
                "\nNothing that was tried meets the target. This comes closest:\n".to_owned()
            }
        });
        for change in &self.changes {
            match &change.from {
                Some(from) => {
                    let line = change.line.as_deref().unwrap_or("not set in the instance");
                    terminal.line(&format!("- {}: {from}  # {line}", change.key));
                    terminal.line(&format!("+ {}: {}", change.key, change.to));
                }
                None => terminal.line(&format!(
                    "+ {}: {}  # a new policy, which your code must apply",
                    change.key, change.to
                )),
            }
            terminal.line(&format!("    {}", change.buys));
        }
        for obstacle in &self.obstacles {
            terminal.line(&format!("In the way: {obstacle}."));
        }
        let promises = self
            .results
            .iter()
            .filter_map(|outcomes| outcomes.last())
            .flat_map(|after| &after.promises);
        for promise in promises.filter(|promise| promise.needs_drill()) {
            terminal.line(&format!("Left to `gmap drill`: {}.", promise.promise));
        }
    }

    /// Only the changed keys, in the format that `file`'s name asks for.
    pub fn overlay(&self, file: &Path) -> String {
        if file
            .extension()
            .is_some_and(|extension| extension == "properties")
        {
            change::as_properties(&self.changes)
        } else {
            change::as_yaml(&self.changes)
        }
    }
}
