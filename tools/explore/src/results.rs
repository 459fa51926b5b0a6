//! What an exploration found, whether or not it ran to its end.

use std::sync::Arc;
use std::time::Duration;

use gmap_scenario::judge::{Conclusion, Flaw, FlawKind, Severity, Verdict};
use gmap_scenario::plan::{Acceptance, FaultKind, Plan, Scenario, Target, Time, WrittenPhase};
use gmap_scenario::record::Hop;

use crate::candidates::Candidate;
use crate::evidence::{CallName, Evidence};
use crate::findings::{Explored, FindingKey};
use crate::model::model;
use crate::omissions::{self, Gap, Omission};

pub struct Exploration {
    pub plan: Arc<Plan>,
    /// The plan's routes, as far as they were reached.
    pub routes: Vec<RouteResult>,
    pub not_tried: Vec<Omission>,
    /// It holds only what was measured, and is meant to extend the input.
    pub model: Scenario,
    pub experiments: usize,
    pub patience: Duration,
    /// The entries of `accept` that match no finding. There are none unless everything was tried.
    pub unused_acceptances: Vec<Acceptance>,
}

pub struct RouteResult {
    pub map: Vec<Hop>,
    pub findings: Vec<Finding>,
}

pub struct Finding {
    pub flaw: Flaw,
    /// The model, with the outage and the expectation that were seen to fail. There is none if
    /// the system could not be started again to run it.
    pub test: Option<Scenario>,
    /// The call that was failed to show it, and how.
    pub failed: CallName,
    pub fault: FaultKind,
    pub evidence: Option<Evidence>,
    /// The reason for which `accept` lists it.
    pub accepted: Option<String>,
}

impl Finding {
    pub fn fails_the_run(&self) -> bool {
        self.accepted.is_none() && self.flaw.kind.severity() != Severity::Low
    }
}

impl Exploration {
    pub(crate) fn new(
        plan: &Arc<Plan>,
        input: &Scenario,
        routes: &[Explored],
        only: Option<Target>,
        experiments: usize,
        patience: Duration,
    ) -> Self {
        let mut exploration = Self {
            plan: Arc::clone(plan),
            routes: Vec::new(),
            not_tried: Vec::new(),
            model: model(routes, input),
            experiments,
            patience,
            unused_acceptances: Vec::new(),
        };
        let known = Vec::from_iter(routes.iter().flat_map(Explored::keys));
        for explored in routes {
            exploration.add_route(explored, &known);
            let chosen =
                (0..explored.route.calls.len()).filter(|it| explored.route.involves(*it, only));
            exploration.omit(chosen.flat_map(|call| omissions::of_call(explored, call)));
        }
        exploration.omit((routes.len()..plan.routes.len()).map(Omission::Route));
        exploration.omit(omissions::outside_hosts(routes));
        if routes.len() == plan.routes.len() {
            exploration.omit(omissions::uncalled(routes, input));
        }
        if input.phases.is_empty() {
            exploration.add_outage_to_model();
        }
        exploration.omit(omissions::of_model(&exploration.model, routes, input));
        exploration.apply_acceptances(only.is_none());
        exploration.omit(only.map(Omission::OtherServices));
        exploration.omit(omissions::general(plan, &input.service));
        exploration
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.routes.iter().flat_map(|route| &route.findings)
    }

    /// Whether a call was left untried, so that the model lacks its timeout and its retries.
    pub fn is_partial(&self) -> bool {
        self.not_tried.iter().any(|it| {
            matches!(
                it,
                Omission::Route(_)
                    | Omission::OtherServices(_)
                    | Omission::Call(_, Gap::NotReached)
            )
        })
    }

    pub fn conclusion(&self) -> Conclusion {
        match (
            self.findings().find(|it| it.fails_the_run()),
            self.not_tried.iter().any(Omission::is_inconclusive),
        ) {
            (Some(_), _) => Conclusion::Failed,
            (None, true) => Conclusion::Inconclusive,
            (None, false) => Conclusion::Passed,
        }
    }

    fn omit(&mut self, omissions: impl IntoIterator<Item = Omission>) {
        for omission in omissions {
            if !self.not_tried.contains(&omission) {
                self.not_tried.push(omission);
            }
        }
    }

    fn apply_acceptances(&mut self, has_tried_all_services: bool) {
        let plan = Arc::clone(&self.plan);
        let is_whole =
            has_tried_all_services && !self.not_tried.iter().any(Omission::is_inconclusive);
        for acceptance in &plan.scenario.accept {
            let mut is_used = false;
            for (route, RouteResult { map, findings }) in plan.routes.iter().zip(&mut self.routes) {
                for finding in findings {
                    let hop = &map[finding.flaw.hop];
                    let names = |name: &Option<String>, who| {
                        name.as_ref()
                            .is_none_or(|it| plan.find_service(it) == Ok(Target::of_caller(who)))
                    };
                    if acceptance.finding == finding.flaw.kind.id()
                        && names(&acceptance.from, hop.from)
                        && names(&acceptance.dependency, Some(hop.to))
                        && acceptance.route.as_ref().is_none_or(|it| *it == route.name)
                        && acceptance.request.as_ref().is_none_or(|it| {
                            hop.request.as_ref().is_some_and(|own| it.matches(own))
                        })
                    {
                        finding.accepted = Some(acceptance.because.clone());
                        is_used = true;
                    }
                }
            }
            self.unused_acceptances
                .extend((is_whole && !is_used).then(|| acceptance.clone()));
        }
    }

    fn add_route(&mut self, explored: &Explored, known: &[FindingKey]) {
        let map = explored.map();
        let finding = |candidate: &Candidate, test| {
            let hop_of = |call: usize| map.hop_of[call].unwrap_or(0);
            let mut kind = candidate.kind.clone();
            kind.other_hops()
                .iter_mut()
                .for_each(|other| *other = hop_of(*other));
            Finding {
                flaw: Flaw {
                    hop: hop_of(candidate.call),
                    kind,
                },
                test,
                failed: CallName::of(&explored.route, candidate.injection.call),
                fault: candidate.injection.kind,
                evidence: explored.evidence(candidate),
                accepted: None,
            }
        };
        let mut findings = Vec::new();
        for tested in explored.confirmed() {
            let mut test = Scenario {
                dependencies: self.model.dependencies.clone(),
                caller: self.model.caller.clone(),
                ..tested.test.clone()
            };
            for load in &mut test.load {
                load.calls = self
                    .model
                    .load
                    .iter()
                    .find(|it| it.name == load.name)
                    .and_then(|it| it.calls.clone());
            }
            findings.push(finding(&tested.candidate, Some(test)));
        }
        let untested = explored.candidates(known);
        let is_doubtful = |verdict, is_hint: bool| {
            verdict != Verdict::Broken && !(is_hint && verdict == Verdict::Held)
        };
        let doubtful = explored
            .tested
            .iter()
            .filter(|it| is_doubtful(it.verdict, it.candidate.is_only_a_hint()));
        for (candidate, was_tested) in untested
            .iter()
            .map(|it| (it, false))
            .chain(doubtful.map(|it| (&it.candidate, true)))
        {
            let (call, kind) = (candidate.call, &candidate.kind);
            // A process that has ended needs no second look.
            if matches!(kind, FlawKind::Crash(_))
                || (matches!(kind, FlawKind::NoRecovery { .. }) && !was_tested)
            {
                findings.push(finding(candidate, None));
            } else {
                let gap = Gap::Unconfirmed(kind.id(), kind.severity());
                self.omit([Omission::Call(CallName::of(&explored.route, call), gap)]);
            }
        }
        self.routes.push(RouteResult {
            map: map.hops,
            findings,
        });
    }

    /// Gives the model something to run, since the input has no phases.
    fn add_outage_to_model(&mut self) {
        let phase = |name: &str, seconds| WrittenPhase {
            name: name.to_owned(),
            length: Time(Duration::from_secs(seconds)),
            ..WrittenPhase::default()
        };
        let mut outage = phase("outage", 15);
        if let Some(first) = self.routes.iter().flat_map(|route| &route.map).next() {
            outage.add_fault(
                self.plan.name_of_caller(Some(first.to)),
                FaultKind::Reset.into(),
            );
        }
        self.model.phases = vec![phase("healthy", 5), outage, phase("restored", 5)];
    }
}
