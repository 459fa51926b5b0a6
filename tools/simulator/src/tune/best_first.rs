//! A best-first search. Each step takes the candidate that is closest to the target, and tries
//! further changes for the checks that it still fails.

use std::collections::HashSet;

use anyhow::Result;
use gmap_settings::as_yaml;
use rayon::prelude::*;

use super::candidates::CandidateChange;
use super::edits::{Changes, Edit};
use super::pins::is_pinned;
use super::regression::Regression;
use super::trial::{Baseline, Trials, UnmetCheck};
use gmap_scenario::plan::Metric;

/// The most candidates that the search expands.
const MAX_STEPS: usize = 16;
/// If a solution causes a regression, the search takes this many more steps to find one that does
/// not.
const STEPS_FOR_BETTER: usize = 3;
/// The most requests and calls that are simulated in all. Unlike a time limit, this keeps the
/// result repeatable.
const MAX_WORK: u64 = 60_000_000;
/// The most changes that are tried for one broken check. Only a graph with many links reaches it.
const MAX_CHANGES: usize = 100;
pub const SEARCH_SEEDS: u64 = 3;
pub const CONFIRMING_SEEDS: u64 = 5;

/// The progress of the search.
#[derive(Clone, Copy)]
pub enum Step {
    Tried {
        step: usize,
        settings: usize,
    },
    /// The target is met, and the change is being made smaller and confirmed.
    Met,
}

#[derive(Default)]
pub(super) struct SearchResult {
    pub(super) changes: Changes,
    pub(super) meets_target: bool,
    /// If the target is met, the regression that this causes. Otherwise, the regression for which
    /// settings that did meet it were rejected.
    pub(super) regression: Option<Regression>,
    pub(super) is_out_of_work: bool,
}

#[derive(Clone)]
struct Candidate {
    changes: Changes,
    unmet: Vec<UnmetCheck>,
    /// This is added to the user's seed for the run that gave `unmet`, and for the runs of the
    /// candidate's children, so that they can be compared.
    seed: u64,
}

impl Candidate {
    fn shortfall(&self) -> f64 {
        self.unmet
            .iter()
            .map(|failed| failed.judgement.shortfall)
            .sum()
    }

    /// Lower is better. Each changed key adds a little, so the smaller of two equal changes wins.
    fn rank(&self) -> f64 {
        let is_open = f64::from(!self.unmet.is_empty());
        is_open + self.shortfall() + self.changes.size() as f64 * 0.02
    }
}

pub(super) struct Search<'s> {
    trials: &'s Trials,
    pins: &'s [String],
    seed: u64,
    baselines: Vec<Baseline>,
    seen: HashSet<(String, u64)>,
}

impl<'s> Search<'s> {
    pub(super) fn new(trials: &'s Trials, pins: &'s [String], seed: u64) -> Result<Self> {
        Ok(Self {
            baselines: trials.baselines(seed)?,
            seen: HashSet::new(),
            trials,
            pins,
            seed,
        })
    }

    pub(super) fn run(mut self, progress: &dyn Fn(Step)) -> Result<SearchResult> {
        let mut open = Vec::from_iter(self.candidate(Changes::default(), 0..1));
        let (mut found, mut closest) = (SearchResult::default(), f64::INFINITY);
        let (mut step, mut last_step) = (0, MAX_STEPS);
        while step < last_step && !found.is_out_of_work {
            // The sort is stable, and of two equal candidates the earlier one is the milder change.
            open.sort_by(|a, b| a.rank().total_cmp(&b.rank()));
            let Some(best) = (!open.is_empty()).then(|| open.remove(0)) else {
                break;
            };
            found.is_out_of_work = self.trials.work() > MAX_WORK;
            let regression = self.regression(&best.changes);
            if regression.is_some() && found.meets_target {
                continue;
            } else if regression
                .as_ref()
                .is_some_and(|regression| !regression.is_acceptable())
            {
                found.regression = found
                    .regression
                    .or(regression.filter(|_| best.unmet.is_empty()));
                continue;
            }
            let Some(best) = self.confirmed(best, regression.is_some(), progress) else {
                continue;
            };
            if best.unmet.is_empty() {
                found.regression = regression.and_then(|_| self.regression(&best.changes));
                (found.changes, found.meets_target) = (best.changes, true);
                if found.regression.is_none() {
                    break;
                }
                last_step = step + STEPS_FOR_BETTER;
                open = self.with_retries(&found.changes)?;
                continue;
            } else if !found.meets_target && best.shortfall() < closest * 0.98 {
                (closest, found.changes) = (best.shortfall(), best.changes.clone());
            }
            open.extend(self.children(&best)?);
            step += 1;
            let settings = self.seen.len();
            progress(Step::Tried { step, settings });
        }
        Ok(found)
    }

    /// If `best` meets the target on one seed, this runs it on the others, and then minimises it.
    fn confirmed(
        &self,
        mut best: Candidate,
        has_cost: bool,
        progress: &dyn Fn(Step),
    ) -> Option<Candidate> {
        if best.unmet.is_empty() {
            best = self.candidate(best.changes, u64::from(best.seed == 0)..SEARCH_SEEDS)?;
        }
        if !best.unmet.is_empty() {
            return Some(best);
        }
        progress(Step::Met);
        self.smallest(best.changes, has_cost)
    }

    fn regression(&self, changes: &Changes) -> Option<Regression> {
        changes.edits().next()?;
        self.trials.regression(changes, &self.baselines)
    }

    /// Runs `changes` on `seeds`, and keeps the unmet checks of the first seed that has any. It
    /// returns `None` if the settings cannot be run.
    fn candidate(&self, changes: Changes, seeds: std::ops::Range<u64>) -> Option<Candidate> {
        let first = seeds.start;
        let on = |offset| {
            Some((
                offset,
                self.trials
                    .unmet(&changes, self.seed.wrapping_add(offset))
                    .ok()?,
            ))
        };
        let each: Vec<_> = seeds.into_par_iter().map(on).collect::<Option<_>>()?;
        let unmet_checks = each.into_iter().find(|(_, unmet)| !unmet.is_empty());
        let (seed, unmet) = unmet_checks.unwrap_or((first, Vec::new()));
        Some(Candidate {
            changes,
            unmet,
            seed,
        })
    }

    /// For a solution that removes a retry, the variants that keep the retry and shorten its
    /// attempts.
    fn with_retries(&mut self, solution: &Changes) -> Result<Vec<Candidate>> {
        let mut kept = solution.clone();
        kept.0
            .retain(|_, group| !group.iter().any(Edit::drops_retry));
        let mut options = Vec::new();
        for failed in self.trials.unmet(&Changes::default(), self.seed)? {
            if matches!(failed.judgement.check.metric, Metric::Share { .. }) {
                options.extend(self.trials.changes_to_try(&Changes::default(), &failed)?);
            }
        }
        options
            .retain(|groups| groups.len() > 1 && !groups.iter().flatten().any(Edit::drops_retry));
        Ok(self.try_changes(&kept, options, 0))
    }

    fn try_changes(
        &mut self,
        base: &Changes,
        options: Vec<CandidateChange>,
        seed: u64,
    ) -> Vec<Candidate> {
        let mut untried = Vec::new();
        for mut groups in options {
            for group in &mut groups {
                group.retain(|edit| !self.pins.iter().any(|pin| is_pinned(edit, pin)));
            }
            let changes = base.with(groups);
            let text = as_yaml(&Vec::from_iter(changes.edits().map(Edit::in_overlay)));
            if !text.is_empty() && self.seen.insert((text, seed)) {
                untried.push(changes);
            }
        }
        untried.truncate(MAX_CHANGES);
        let allowed = untried
            .into_par_iter()
            .filter(|changes| self.trials.are_within_limits(changes));
        allowed
            .filter_map(|changes| self.candidate(changes, seed..seed + 1))
            .collect()
    }

    /// Tries changes for the unmet checks of `parent`, worst check first, until one clearly helps.
    /// Changes that make no difference are dropped.
    fn children(&mut self, parent: &Candidate) -> Result<Vec<Candidate>> {
        let mut unmet = Vec::from_iter(&parent.unmet);
        unmet.sort_by(|a, b| b.judgement.shortfall.total_cmp(&a.judgement.shortfall));
        let mut children = Vec::new();
        for failed in unmet {
            let options = self.trials.changes_to_try(&parent.changes, failed)?;
            let tried = self
                .try_changes(&parent.changes, options, parent.seed)
                .into_iter();
            children.extend(tried.filter(|child| child.shortfall() != parent.shortfall()));
            if children
                .iter()
                .any(|child| child.shortfall() < parent.shortfall() * 0.9)
            {
                break;
            }
        }
        Ok(children)
    }

    /// Drops each group of edits that is not needed, and runs the rest on seeds that the search has
    /// not used.
    fn smallest(&self, whole: Changes, has_cost: bool) -> Option<Candidate> {
        let confirming = SEARCH_SEEDS..SEARCH_SEEDS + CONFIRMING_SEEDS;
        let holds = |changes: &Changes, seeds| {
            self.candidate(changes.clone(), seeds)
                .is_some_and(|it| it.unmet.is_empty())
        };
        let mut changes = whole.clone();
        for group in whole.0.keys() {
            let without = changes.without(group);
            if self.trials.are_within_limits(&without)
                && holds(&without, 0..1)
                && holds(&without, 1..confirming.end)
                && self
                    .regression(&without)
                    .is_none_or(|regression| has_cost && regression.is_acceptable())
            {
                changes = without;
            }
        }
        self.candidate(changes, confirming)
    }
}
