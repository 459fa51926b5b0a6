//! Sends many requests under one fault. Errors in a row show a leak. Calls that hang together show
//! the size of a pool, and whether other routes starve while it is full.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use gmap_scenario::engine::System;
use gmap_scenario::judge::{FEW_REQUESTS, FlawKind};
use gmap_scenario::plan::{Burst, FaultKind, Protocol, ShortRun};
use gmap_scenario::record::{CallEnd, Record, Request};

use crate::experiments::{Experiments, Health};
use crate::findings::Explored;
use crate::measurements::{Experiment, Limit, Measurements};
use crate::route::{Client, Injection, Route};

const ERRORS_IN_A_ROW: usize = 100;
/// Those errors come at least this many seconds apart, and at most the second figure.
const ERROR_INTERVALS: (f64, f64) = (0.01, 0.025);
const HANGING_REQUESTS: usize = 64;
/// In seconds: the time over which hanging requests are sent, unless a timeout leaves less.
const RAMP: f64 = 0.25;
/// Once no call has come for this many seconds, no more will.
const QUIET: f64 = 0.3;
/// The same while the caller has new connections, whose calls come only once it has logged in.
const QUIET_WHILE_CONNECTING: f64 = 2.0;

/// What the bursts so far have settled.
#[derive(Default)]
pub(crate) struct Bursts {
    limits: Vec<(Client, Option<Limit>)>,
    /// The clients whose breaker has opened. Another burst would only wait for it again.
    with_breaker: Vec<Client>,
}

/// A route that needs nothing from the hanging dependency.
pub(crate) struct Bystander {
    pub(crate) route: usize,
    /// It has stopped answering once a request takes this many seconds.
    pub(crate) limit: f64,
}

impl Bystander {
    pub(crate) fn all(routes: &[Explored], dependency: usize) -> Vec<Self> {
        let others = routes
            .iter()
            .map(|it| &it.route)
            .filter(|it| it.calls_to(dependency).next().is_none());
        others
            .map(|it| Self {
                route: it.index,
                limit: (1.0 + it.latency * 10.0 + it.tolerance).floor().max(1.0),
            })
            .collect()
    }

    fn request<'r>(&self, record: &'r Record) -> Option<&'r Request> {
        record.requests.iter().find(|it| it.route() == self.route)
    }

    fn is_starved(&self, record: &Record) -> bool {
        self.request(record)
            .is_some_and(|it| !it.answer.is_success() || it.latency() > self.limit)
    }
}

impl Measurements<'_> {
    /// The seconds between two requests of a burst of errors.
    pub(crate) fn error_interval(self) -> f64 {
        (self.route.latency * 1.5).clamp(ERROR_INTERVALS.0, ERROR_INTERVALS.1)
    }

    fn is_connecting(self, record: &Record) -> bool {
        let (_, dependency) = self.route.client(self.call);
        record.edges[dependency].unused_connections > 0
    }

    /// `None` if every request got its call through, or if calls were still arriving at the end.
    fn limit_in(self, record: &Record, bystanders: &[Bystander]) -> Option<Limit> {
        let (route, places) = (self.route, self.route.faulted_in(self.call, record));
        let calls = Vec::from_iter(places.into_iter().map(|it| &record.calls[it]));
        let ended = calls.iter().filter(|it| it.end != CallEnd::Waiting);
        let first_end = ended.map(|it| it.until()).fold(record.end, f64::min);
        let open = Vec::from_iter(calls.iter().filter(|it| it.at() < first_end));
        let own_requests = record
            .requests
            .iter()
            .filter(|it| it.route() == route.index);
        // A pool further out may have let only some of the requests through to this caller.
        let offered = match route.path_to(self.call).next() {
            None => own_requests.clone().count(),
            Some(parent) => route
                .alike_in(parent, record)
                .iter()
                .filter(|it| record.calls[**it].at() < first_end)
                .count(),
        };
        let stalled: f64 = record.stalls.iter().map(|it| it.end - it.start).sum();
        let is_full = first_end - open.last()?.at() > route.tolerance + stalled * 4.0
            && !self.is_connecting(record);
        let refused = own_requests
            .filter(|it| !it.is_waiting() && it.ended() < first_end)
            .count();
        (is_full && open.len() < offered).then_some(Limit {
            calls: NonZeroU32::new(open.len() as u32)?,
            refuses_excess: refused * 2 > offered.saturating_sub(open.len()),
            spares_other_routes: bystanders.iter().any(|it| !it.is_starved(record)),
        })
    }
}

impl<S: System> Experiments<'_, S> {
    pub(crate) async fn try_bursts(
        &mut self,
        explored: &mut Explored,
        call: usize,
        bystanders: &[Bystander],
        bursts: &mut Bursts,
    ) -> Result<()> {
        let (route, known) = (&explored.route, &explored.route.calls[call]);
        // With overlapping requests, a fault cannot pick one of several calls that look alike.
        if known.situation > 0
            || known.alike > known.times
            || route.is_in_background(call)
            || explored.studies[call].harm.is_some()
        {
            return Ok(());
        }
        let client = route.client(call);
        if bursts.limits.iter().all(|(other, _)| *other != client) {
            bursts.limits.push((
                client,
                self.measure_limit(explored, call, bystanders).await?,
            ));
        }
        explored.studies[call].was_limit_measured = true;
        explored.studies[call].limit = bursts
            .limits
            .iter()
            .find(|(other, _)| *other == client)
            .and_then(|(_, limit)| *limit);
        if !bursts.with_breaker.contains(&client)
            && explored.studies[call].harm.is_none()
            && !self.is_broken
        {
            let errors = self.send_errors(explored, call).await?;
            bursts
                .with_breaker
                .extend((errors < ERRORS_IN_A_ROW / 2).then_some(client));
        }
        Ok(())
    }

    /// Gives the number of calls that met an error.
    async fn send_errors(&mut self, explored: &mut Explored, call: usize) -> Result<usize> {
        let route = &explored.route;
        let kind = match route.calls[call].protocol {
            Protocol::Http => FaultKind::Status(500),
            Protocol::Tcp | Protocol::Multiplexed => FaultKind::Reset,
            _ => FaultKind::Errors,
        };
        let injection = Injection {
            requests: ERRORS_IN_A_ROW,
            ..Injection::new(call, kind)
        };
        let length = explored.measured(call).error_interval() * ERRORS_IN_A_ROW as f64;
        let limit = length + self.patience;
        let is_over = |record: &Record, now: f64| {
            (now > length && !record.requests.iter().any(Request::is_waiting)) || now > limit
        };
        let plan = route
            .plan
            .short_run(burst(route, injection, length, 0.0, Vec::new()));
        let record = self.system.run(&plan, is_over).await?;
        let errors = route.faulted_in(call, &record).len();
        self.recover(explored, Experiment::of(injection, record))
            .await?;
        Ok(errors)
    }

    async fn measure_limit(
        &mut self,
        explored: &mut Explored,
        call: usize,
        bystanders: &[Bystander],
    ) -> Result<Option<Limit>> {
        let (limit, starved) = self
            .hang_together(explored, call, HANGING_REQUESTS, bystanders)
            .await?;
        if let Some(route) = starved.filter(|_| !self.is_broken) {
            let (_, starved_by_few) = self
                .hang_together(explored, call, FEW_REQUESTS, bystanders)
                .await?;
            let (route, requests) =
                starved_by_few.map_or((route, HANGING_REQUESTS), |it| (it, FEW_REQUESTS));
            let injection = Injection {
                requests,
                ..Injection::new(call, FaultKind::Hang)
            };
            explored.studies[call]
                .symptoms
                .push((FlawKind::Starves { route, requests }, injection));
        }
        if limit.is_none() || self.is_broken {
            return Ok(None);
        }
        // A busy machine also holds calls back, but not the same number twice.
        let (again, _) = self
            .hang_together(explored, call, HANGING_REQUESTS, &[])
            .await?;
        Ok(limit.filter(|it| Some(it.calls) == again.map(|it| it.calls)))
    }

    /// Gives the limit that showed, and the first route that starved.
    async fn hang_together(
        &mut self,
        explored: &mut Explored,
        call: usize,
        requests: usize,
        bystanders: &[Bystander],
    ) -> Result<(Option<Limit>, Option<usize>)> {
        let (route, measured) = (&explored.route, explored.measured(call));
        let injection = Injection {
            requests,
            ..Injection::new(call, FaultKind::Hang)
        };
        // Every call must have begun before the first one is given up.
        let ramp = measured
            .timeout()
            .map_or(RAMP, |it| (it / 3.0).clamp(0.01, RAMP));
        let pause = route.calls[call].at + route.tolerance;
        let others = bystanders.iter().map(|it| it.route).collect();
        let plan = route
            .plan
            .short_run(burst(route, injection, ramp, pause, others));
        let patience = self.patience;
        let is_over = |record: &Record, now: f64| {
            let calls = route
                .faulted_in(call, record)
                .into_iter()
                .map(|it| &record.calls[it]);
            let last = calls.clone().map(|it| it.at()).fold(ramp + pause, f64::max);
            let quiet = match measured.is_connecting(record) {
                true => QUIET_WHILE_CONNECTING,
                false => QUIET,
            };
            let is_measured = now > last + quiet.max(route.latency * 3.0)
                || calls.clone().any(|it| it.end != CallEnd::Waiting);
            let is_judged = |it: &Bystander| {
                it.request(record).is_some_and(|request| {
                    !request.is_waiting() || now > request.due + it.limit * 1.1
                })
            };
            (now > ramp + pause && is_measured || now > patience)
                && bystanders.iter().all(is_judged)
        };
        let record = self.system.run(&plan, is_over).await?;
        let limit = measured.limit_in(&record, bystanders);
        let starved = bystanders
            .iter()
            .find(|it| it.is_starved(&record))
            .map(|it| it.route);
        self.recover(explored, Experiment::of(injection, record))
            .await?;
        Ok((limit, starved))
    }

    /// Waits until the requests that queued up have been worked off, and the system is healthy.
    async fn recover(&mut self, explored: &mut Explored, experiment: Experiment) -> Result<()> {
        *self.count += 1;
        let (route, patience) = (&explored.route, self.patience);
        let is_quiet = |record: &Record, now: f64| {
            let last = (0..record.calls.len()).rfind(|it| !route.is_job(record, *it));
            now > last.map_or(0.0, |it| record.calls[it].at()) + route.tolerance * 2.0
                || now > patience
        };
        self.system
            .run(&route.plan.short_run(ShortRun::default()), is_quiet)
            .await?;
        let health = self.heal(&mut explored.route, 4).await?;
        self.expects_harm |= health == Health::Stuck;
        let study = &mut explored.studies[experiment.injection.call];
        study.note_health(experiment.injection, health);
        study.further.push(experiment);
        Ok(())
    }
}

/// `length` and `pause` are in seconds. Each of `others` gets one request after the pause.
fn burst(
    route: &Route,
    injection: Injection,
    length: f64,
    pause: f64,
    others: Vec<usize>,
) -> ShortRun {
    let [length, pause] = [length, pause].map(Duration::from_secs_f64);
    ShortRun {
        burst: Some(Burst {
            route: route.index,
            requests: injection.requests,
            length,
            pause,
        }),
        routes: others,
        faults: route.faults(injection.call, Some(injection)),
        ..ShortRun::default()
    }
}
