//! What an exploration did not try or could not tell. The results list it under "Not tried".

use std::time::Duration;

use gmap_scenario::judge::Severity;
use gmap_scenario::plan::{Plan, Scenario, Service, Target};
use gmap_scenario::record::{OutsideHost, Protocol, Record};

use crate::evidence::CallName;
use crate::findings::Explored;
use crate::route::{answer_in, median};

/// What was left out.
#[derive(Debug, Clone, PartialEq)]
pub enum Omission {
    Call(CallName, Gap),
    /// The exploration ended before this route.
    Route(usize),
    NeverCalled(usize),
    /// With whether most requests of a route try to reach it.
    Outside(OutsideHost, bool),
    Tcp(usize),
    GrpcWrites(usize),
    /// The model gives a healthy request of this route another latency than was measured.
    InexactModel {
        route: usize,
        predicted: Duration,
        measured: Duration,
    },
    InvalidModel(String),
    /// The calls that `--only` leaves out: all but those to or from this service.
    OtherServices(Target),
    /// It takes a second route to show that one starves.
    Starvation,
    /// No health check is known.
    Readiness,
    /// A `Retry-After` of an hour, which could leave a service asleep that GMAP cannot restart.
    LongRetryAfter,
    LongOutage,
    SeveralFaults,
}

/// What is not known of one call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Gap {
    /// The exploration ended first.
    NotReached,
    /// No request made the call while it had a fault.
    NotMet,
    /// The request was still under way when an experiment ended.
    CutShort,
    /// It is also made with no request, and carries no trace.
    AmongJobs,
    UnsteadyAttempts,
    /// Its caller retries only after a timeout, and leaves the call open.
    HiddenWaits,
    DeeperFallbacks,
    /// Only some requests make it, so it got only the basic faults.
    Occasional,
    /// It is taken to undo an earlier write, although its content is not read.
    AssumedUndo,
    /// An experiment showed the finding with this id, but its test did not fail.
    Unconfirmed(&'static str, Severity),
}

impl Omission {
    /// Whether a call that was seen could hide a finding that an exploration can make.
    pub fn is_inconclusive(&self) -> bool {
        matches!(self, Self::Route(_) | Self::Outside(_, true))
            || matches!(self, Self::Call(_, gap) if !matches!(gap, Gap::HiddenWaits | Gap::Occasional | Gap::AssumedUndo | Gap::Unconfirmed(_, Severity::Low)))
    }
}

pub(crate) fn of_call(explored: &Explored, call: usize) -> Vec<Omission> {
    let (route, known) = (&explored.route, &explored.route.calls[call]);
    let omission = |gap| Omission::Call(CallName::of(route, call), gap);
    if !explored.studies.get(call).is_some_and(|it| it.is_finished) {
        return vec![omission(Gap::NotReached)];
    }
    let measured = explored.measured(call);
    let gaps = [
        (!measured.shows_hang(), Gap::NotMet),
        (measured.was_cut_short(), Gap::CutShort),
        (route.is_among_jobs(call), Gap::AmongJobs),
        (measured.study.is_unsteady, Gap::UnsteadyAttempts),
        (
            measured.attempts() > Some(1) && measured.waits().is_empty(),
            Gap::HiddenWaits,
        ),
        (measured.study.has_deeper_fallbacks, Gap::DeeperFallbacks),
        (!known.is_steady(), Gap::Occasional),
        (route.is_taken_for_undo(call), Gap::AssumedUndo),
    ];
    let gaps = gaps.into_iter().filter(|(applies, _)| *applies);
    let mut omissions = Vec::from_iter(gaps.map(|(_, gap)| omission(gap)));

    let dependency = known.signature.dependency;
    let has_unread = |it: &Record| {
        let connections = it.edges[dependency].connections.as_ref();
        connections.is_some_and(|it| it.has_unread)
    };
    if known.is_tcp() || route.samples(call).iter().any(has_unread) {
        omissions.push(Omission::Tcp(dependency));
    } else if known.protocol == Protocol::Grpc {
        omissions.push(Omission::GrpcWrites(dependency));
    }
    omissions
}

/// The hosts that the sealed copy was not allowed to reach.
pub(crate) fn outside_hosts(routes: &[Explored]) -> Vec<Omission> {
    let samples = routes.iter().map(|it| &it.route.situations[0].samples);
    let is_usual = |outside: &OutsideHost| {
        let attempt = (outside.clone(), true);
        samples.clone().any(|all| {
            let attempts = all.iter().filter(|it| it.refused.contains(&attempt));
            attempts.count() * 2 > all.len()
        })
    };
    let refused = samples.clone().flatten().flat_map(|it| &it.refused);
    refused
        .map(|(outside, _)| Omission::Outside(outside.clone(), is_usual(outside)))
        .collect()
}

/// The dependencies that no route calls.
pub(crate) fn uncalled(routes: &[Explored], input: &Scenario) -> Vec<Omission> {
    let is_called = |dependency: &usize| {
        let mut calls = routes.iter().flat_map(|it| &it.route.calls);
        calls.any(|it| it.signature.dependency == *dependency)
    };
    // A job that has finished, or a worker, takes no calls, so there is nothing to try on it.
    let is_job = |dependency: &usize| {
        let (_, written) = input.dependencies.get_index(*dependency).unzip();
        written.is_some_and(|it| it.is_implied)
            && !routes
                .iter()
                .flat_map(|it| &it.route.situations[0].samples)
                .any(|it| it.listening.contains(&Target::Dependency(*dependency)))
    };
    (0..input.dependencies.len())
        .filter(|it| !is_called(it) && !is_job(it))
        .map(Omission::NeverCalled)
        .collect()
}

/// Compares the latency of each route in the model with the one that was measured.
pub(crate) fn of_model(model: &Scenario, routes: &[Explored], input: &Scenario) -> Vec<Omission> {
    let whole = model.clone().extending(input.clone());
    let plan = match whole.and_then(|it| Ok(Plan::new(it)?)) {
        Ok(plan) => plan,
        Err(error) => return vec![Omission::InvalidModel(format!("{error:#}"))],
    };
    let inexact = routes.iter().enumerate().filter_map(|(route, explored)| {
        let samples = explored.route.situations[0].samples.iter();
        let measured =
            Duration::from_secs_f64(median(samples.filter_map(|it| Some(answer_in(it)?.1))));
        let predicted = plan.usual_latency(route);
        let allowed = (measured.as_secs_f64() + explored.route.tolerance) / 4.0;
        (predicted.abs_diff(measured).as_secs_f64() > allowed).then_some(Omission::InexactModel {
            route,
            predicted,
            measured,
        })
    });
    inexact.collect()
}

/// The experiments that the input rules out, and those that no exploration makes.
pub(crate) fn general(plan: &Plan, service: &Service) -> impl Iterator<Item = Omission> {
    let omissions = [
        (plan.routes.len() == 1).then_some(Omission::Starvation),
        (service.ready.is_none() && !service.is_composed()).then_some(Omission::Readiness),
        (service.start.is_none() && !service.is_composed()).then_some(Omission::LongRetryAfter),
        Some(Omission::LongOutage),
        Some(Omission::SeveralFaults),
    ];
    omissions.into_iter().flatten()
}
