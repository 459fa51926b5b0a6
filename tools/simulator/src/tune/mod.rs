//! Searches for a small, safe change to the settings under which every plan's checks hold.

mod best_first;
mod candidates;
mod edits;
mod limits;
mod pins;
mod regression;
mod trial;
mod tunable;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use gmap_properties::files_read;

pub use self::best_first::{CONFIRMING_SEEDS, SEARCH_SEEDS, Step};
use self::best_first::{Search, SearchResult};
use self::edits::Changes;
pub use self::edits::{Edit, OldValue};
use self::pins::check_pins;
pub use self::regression::{FLAKY_PERCENT, Regression, SURVIVED, Symptom, Traffic};
use self::trial::Trials;
pub use self::trial::{ROOM, UnmetCheck};
use crate::clients::doubt_the_client;
use crate::settings::Settings;
use crate::sources::Sources;
use gmap_scenario::judge::{Conclusion, Outcome};
use gmap_scenario::plan::{Counted, Fault, Metric, Plan, Target};
use gmap_scenario::record::Need;

pub struct Tuning {
    pub conclusion: Conclusion,
    /// Whether each check that a simulation can measure holds. If not, the proposals are the
    /// closest that were found.
    pub meets_measurable_checks: bool,
    pub proposals: Vec<Proposal>,
    /// Each check that still fails, and why.
    pub obstacles: Vec<(Option<UnmetCheck>, Obstacle)>,
    /// The regression that meeting the target causes, if there is one.
    pub cost: Option<Regression>,
    /// The highest multiple of the rate and the latencies that the settings survive, before and
    /// after the change.
    pub room: [Option<u32>; 2],
    /// For each plan, its outcome before and after.
    pub results: Vec<Vec<Outcome>>,
}

pub struct Proposal {
    pub edit: Edit,
    pub reason: Reason,
}

/// What gets worse without one change.
#[derive(Clone)]
pub enum Reason {
    Check(Box<UnmetCheck>),
    /// The check fails even with the change, but by less.
    Closer(Box<UnmetCheck>),
    Regression(Regression),
    SomeSeeds,
    /// This edit is needed only together with the one before it.
    Companion,
}

#[derive(Clone)]
pub enum Obstacle {
    /// No request can succeed while this dependency has this fault.
    NeedsFallback(String, Box<Fault>),
    /// The settings that meet the target cause this regression.
    Regression(Regression),
    TooMuchWork,
    NothingFound,
    SomeSeeds,
}

/// `pins` are the keys that must stay as they are.
pub fn tune(
    plans: &[Arc<Plan>],
    pins: &[String],
    seed: u64,
    progress: &dyn Fn(Step),
) -> Result<Tuning> {
    check_input(plans, pins)?;
    let (trials, unchanged) = (Trials::new(plans)?, Changes::default());
    let is_impossible = trials
        .unmet(&unchanged, seed)?
        .iter()
        .any(|failed| needs_fallback(failed).is_some());
    let found = match is_impossible {
        true => SearchResult::default(),
        false => Search::new(&trials, pins, seed)?.run(progress)?,
    };

    let mut results = Vec::new();
    for (index, plan) in plans.iter().enumerate() {
        let run = |label: &str, changes: &Changes| {
            let mut outcome = Outcome::of(trials.run(plan, index, changes, seed)?);
            outcome.configuration = label.to_owned();
            doubt_the_client(&mut outcome, seed, |plan| {
                changes.applied_to(&Sources::read(plan)?)
            })?;
            anyhow::Ok(outcome)
        };
        let (before, after) = rayon::join(
            || run("before", &unchanged),
            || run("after", &found.changes),
        );
        results.push(vec![before?, after?]);
    }
    let remaining = trials.unmet(&found.changes, seed)?;
    let room = |changes| found.meets_target.then(|| trials.room(changes, seed))?;
    let after = results
        .iter()
        .map(|outcomes| outcomes[1].conclusion())
        .max();
    let conclusion = match after.unwrap_or_default() {
        Conclusion::Passed if !found.meets_target => Conclusion::Failed,
        conclusion => conclusion,
    };
    Ok(Tuning {
        conclusion,
        meets_measurable_checks: found.meets_target,
        proposals: proposals(&trials, &found.changes, &remaining, seed)?,
        obstacles: obstacles(&found, remaining),
        cost: found.regression.clone().filter(|_| found.meets_target),
        room: [room(&unchanged), room(&found.changes)],
        results,
    })
}

fn check_input(plans: &[Arc<Plan>], pins: &[String]) -> Result<()> {
    ensure!(
        plans.iter().any(|plan| !plan.checks.is_empty()),
        "there is no target; add an `expect` to the scenario, or give --slo 99%:800ms"
    );
    let mut names = Vec::new();
    for plan in plans {
        for (index, (name, dependency)) in plan.scenario.dependencies.iter().enumerate() {
            ensure!(
                dependency.latency.is_some() || !plan.graph.order.contains(&index),
                "{}: how long does {name} take when it is healthy? Without that, a timeout could cut off good calls. \
                 Give it a `latency`, such as {{ p50: 20ms, p99: 80ms }}; with no scenario file, give --latency",
                plan.scenario.file.display()
            );
            names.extend(
                dependency
                    .instance
                    .as_ref()
                    .unwrap_or(name)
                    .split(',')
                    .map(str::trim),
            );
            names.push(name);
        }
    }
    check_pins(pins, &names)
}

/// Whether `file` is one that the plans are read from.
pub fn is_input(file: &Path, plans: &[Arc<Plan>]) -> Result<bool> {
    let Ok(file) = file.canonicalize() else {
        return Ok(false);
    };
    let mut inputs = Vec::new();
    for plan in plans {
        inputs.push(plan.scenario.file.clone());
        for source in Sources::read(plan)?.each {
            inputs.extend_from_slice(files_read(&source.properties));
        }
    }
    Ok(inputs
        .iter()
        .flat_map(|input| input.canonicalize())
        .any(|input| input == file))
}

fn proposals(
    trials: &Trials,
    changes: &Changes,
    remaining: &[UnmetCheck],
    seed: u64,
) -> Result<Vec<Proposal>> {
    let with_change = |failed: &UnmetCheck| {
        remaining.iter().find(|other| {
            Arc::ptr_eq(&other.plan, &failed.plan)
                && other.judgement.check == failed.judgement.check
        })
    };
    let is_worse = |failed: &UnmetCheck| {
        with_change(failed)
            .is_none_or(|other| other.judgement.shortfall < failed.judgement.shortfall)
    };
    let mut proposals = Vec::new();
    for (name, group) in &changes.0 {
        let without = changes.without(name);
        let reason = match trials.unmet(&without, seed)?.into_iter().find(is_worse) {
            Some(failed) if with_change(&failed).is_some() => Reason::Closer(Box::new(failed)),
            Some(failed) => Reason::Check(Box::new(failed)),
            None => trials
                .regression(&without, &trials.baselines(seed)?)
                .filter(|regression| !regression.is_acceptable())
                .map_or(Reason::SomeSeeds, Reason::Regression),
        };
        let reasons = [reason]
            .into_iter()
            .chain(std::iter::repeat(Reason::Companion));
        let edits = group.iter().cloned().zip(reasons);
        proposals.extend(edits.map(|(edit, reason)| Proposal { edit, reason }));
    }
    Ok(proposals)
}

fn obstacles(
    found: &SearchResult,
    remaining: Vec<UnmetCheck>,
) -> Vec<(Option<UnmetCheck>, Obstacle)> {
    let general = match &found.regression {
        _ if found.meets_target => return Vec::new(),
        _ if remaining.is_empty() => return vec![(None, Obstacle::SomeSeeds)],
        Some(regression) => Obstacle::Regression(regression.clone()),
        None if found.is_out_of_work => Obstacle::TooMuchWork,
        None => Obstacle::NothingFound,
    };
    let impossible = remaining
        .iter()
        .filter_map(|failed| Some((Some(failed.clone()), needs_fallback(failed)?)));
    let impossible = Vec::from_iter(impossible);
    if !impossible.is_empty() {
        return impossible;
    }
    remaining
        .into_iter()
        .map(|failed| (Some(failed), general.clone()))
        .collect()
}

/// Recognises a check that no setting can meet: it asks for successes while a required dependency
/// fails every call.
fn needs_fallback(UnmetCheck { plan, judgement }: &UnmetCheck) -> Option<Obstacle> {
    let check = &judgement.check;
    let Metric::Share { counted, .. } = check.metric else {
        return None;
    };
    let map = Settings::load(plan).ok()?.map();
    let mut is_needed = Vec::new();
    for hop in &map {
        let is_reached = hop.from.is_none() || hop.parents.iter().any(|parent| is_needed[*parent]);
        is_needed.push(is_reached && hop.need == Need::Required);
    }
    let has_own_calls = plan.routes.iter().any(|route| route.load.calls.is_some());
    let (target, fault) = plan.phases[check.phase?]
        .faults
        .iter()
        .find(|(target, fault)| {
            let mut hops = map.iter().zip(&is_needed);
            fault.is_total()
                && hops.any(|(hop, is_needed)| *is_needed && Target::Dependency(hop.to) == *target)
        })?;
    (counted == Counted::Succeeded && !has_own_calls)
        .then(|| Obstacle::NeedsFallback(plan.name_of(*target).to_owned(), Box::new(fault.clone())))
}
