//! Fails a call in the ways that show how its client library is set up: a body that stalls or drips,
//! a 400, a 429, closed idle connections, and a handshake that is never answered.

use std::time::Duration;

use anyhow::Result;
use gmap_scenario::engine::System;
use gmap_scenario::judge::FlawKind;
use gmap_scenario::plan::FaultKind::{
    self, Cut, Drip, DropIdle, Hang, NoConnect, RetryAfter, Stall, Status,
};
use gmap_scenario::plan::Protocol;
use gmap_scenario::record::{CallEnd, Record};
use tokio::time::sleep;

use crate::experiments::Experiments;
use crate::findings::{Explored, FindingKey};
use crate::measurements::{Experiment, Measurements};
use crate::route::{Injection, LONG_RETRY_AFTER, answer_in};

/// A retry that comes after this share of its `Retry-After` has obeyed it.
const ON_TIME: f64 = 0.9;
/// A caller whose own backoff is longer than this many seconds is polite enough.
const LONGEST_RETRY_AFTER: f64 = 10.0;

impl<'m> Measurements<'m> {
    /// The seconds for which a sound caller may make no call that a proxy can see, under `kind`.
    pub(crate) fn time_without_calls(self, kind: FaultKind) -> f64 {
        match kind {
            RetryAfter(seconds) if seconds < LONG_RETRY_AFTER => seconds.into(),
            NoConnect => {
                let calls = self.route.calls_to(self.route.client(self.call).1);
                let calls = calls.filter(|it| self.route.calls[*it].is_steady()).count();
                self.longest()
                    .map_or(0.0, |(_, seconds)| seconds * calls as f64)
            }
            _ => 0.0,
        }
    }

    /// Longer than the caller's own backoff, which would otherwise look like obedience.
    fn short_retry_after(self) -> Option<u16> {
        let seconds = (self.waits().into_iter().fold(0.0, f64::max) * 1.2)
            .max(1.0)
            .ceil();
        (seconds <= LONGEST_RETRY_AFTER).then_some(seconds as u16)
    }

    /// How many answered exchanges every healthy request has with the dependency; at least one.
    fn exchanges(self) -> usize {
        let count = |record: &Record| {
            self.route
                .alike_in(self.call, record)
                .iter()
                .filter(|it| record.calls[**it].end == CallEnd::Answered)
                .count()
        };
        self.route
            .samples(self.call)
            .iter()
            .map(count)
            .min()
            .unwrap_or(1)
            .max(1)
    }

    /// Whether the caller never answered, although its call had ended and it made no further attempt.
    pub(crate) fn is_left_unanswered(self, experiment: &Experiment) -> bool {
        let record = experiment.whole();
        let last = self
            .route
            .faulted_in(self.call, record)
            .pop()
            .map(|it| record.calls[it]);
        self.holds_request(experiment)
            && last.is_some_and(|it| record.end - it.until() > it.until())
    }

    /// The findings that this call could have, each with the fault that would show it.
    fn possible_flaws(self) -> Vec<(FlawKind, Injection)> {
        let (route, known) = (self.route, &self.route.calls[self.call]);
        let is_http = known.protocol == Protocol::Http;
        let is_awaited = !route.is_in_background(self.call);
        // A caller with no timeout at all has that finding already.
        let has_timeout = self.timeout().is_some() && !self.study.is_cancelled;
        // If nobody waits for the caller, only its retry shows that it reads the body.
        let reads_body = self.breaking().any(|it| it.injection.kind == Cut)
            && (is_awaited || self.is_retried(Cut) == Some(true));
        let is_first_of_client =
            (0..self.call).all(|it| route.client(it) != route.client(self.call));
        let keeps_connections = route.samples(self.call).iter().any(|record| {
            route
                .alike_in(self.call, record)
                .iter()
                .any(|it| record.details[*it].is_reused)
        });
        let can_count = is_http && route.can_count(self.call);
        let short = self.short_retry_after();
        let all = [
            (has_timeout && reads_body, FlawKind::NoTimeout(Stall), Stall),
            (
                has_timeout && reads_body && is_http && is_awaited,
                FlawKind::SlowBody,
                Drip,
            ),
            (
                can_count && (self.attempts() != Some(1) || (known.is_write() && is_awaited)),
                FlawKind::RetriesRefusal,
                Status(400),
            ),
            (
                can_count && short.is_some(),
                FlawKind::RetryTooSoon(short.unwrap_or(1)),
                RetryAfter(short.unwrap_or(1)),
            ),
            (
                is_first_of_client && keeps_connections && is_awaited,
                FlawKind::StaleConnection,
                DropIdle,
            ),
            (
                is_first_of_client && has_timeout && is_awaited,
                FlawKind::NoTimeout(NoConnect),
                NoConnect,
            ),
        ];
        let applying = all.into_iter().filter(|(applies, ..)| *applies);
        let mut possible_flaws = Vec::from_iter(
            applying.map(|(_, flaw, fault)| (flaw, Injection::new(self.call, fault))),
        );
        // On a new tcp connection the first exchange is a login, which often has a timeout that the query lacks.
        if known.is_tcp()
            && has_timeout
            && is_awaited
            && let skipped @ 1.. = self.exchanges() - 1
        {
            possible_flaws.insert(
                0,
                (
                    FlawKind::NoTimeout(Hang),
                    Injection {
                        skipped,
                        ..Injection::new(self.call, Hang)
                    },
                ),
            );
        }
        possible_flaws
    }

    /// The seconds from the end of the first attempt to the second.
    fn first_wait(self, experiment: &'m Experiment) -> Option<f64> {
        let attempts = self.attempts_in(experiment);
        Some(attempts.get(1)?.at() - attempts[0].until())
    }

    /// Whether the request still waits, and does so in the caller of this call and not further in or out.
    fn holds_request(self, experiment: &Experiment) -> bool {
        let (route, record) = (self.route, experiment.whole());
        let is_waiting = |call: usize| {
            route
                .places_in(call, record)
                .iter()
                .any(|it| record.calls[*it].end == CallEnd::Waiting)
        };
        let others =
            (0..route.calls.len()).filter(|it| route.caller(*it) == route.caller(self.call));
        answer_in(record).is_none()
            && route.path_to(self.call).all(is_waiting)
            && !others
                .filter(|it| !route.calls[*it].is_background)
                .any(is_waiting)
    }

    fn shows(self, flaw: &FlawKind, experiment: &'m Experiment) -> bool {
        match flaw {
            FlawKind::NoTimeout(Stall) | FlawKind::SlowBody => {
                !self.attempts_in(experiment).is_empty() && self.timeout_in(experiment).is_none()
            }
            FlawKind::NoTimeout(Hang) => {
                !self.attempts_in(experiment).is_empty() && answer_in(experiment.whole()).is_none()
            }
            FlawKind::NoTimeout(_) => self.holds_request(experiment),
            FlawKind::RetriesRefusal => self.attempts_in(experiment).len() > 1,
            FlawKind::RetryTooSoon(seconds) => self
                .first_wait(experiment)
                .is_some_and(|it| it < f64::from(*seconds) * ON_TIME),
            _ => !experiment.route_survives(),
        }
    }
}

impl<S: System> Experiments<'_, S> {
    /// `known` has the findings so far, which need no second look.
    pub(crate) async fn try_client_faults(
        &mut self,
        explored: &mut Explored,
        call: usize,
        known: &[FindingKey],
    ) -> Result<()> {
        let service = &explored.route.plan.scenario.service;
        let can_restart = service.start.is_some() || service.is_composed();
        let mut pending = explored.measured(call).possible_flaws();
        pending.reverse();
        while let Some((flaw, injection)) = pending.pop() {
            let fault = injection.kind;
            if known.contains(&explored.key(&flaw, call)) {
                continue;
            }
            // A caller that sleeps for an hour will not recover by itself, so that is not waited for.
            let expects_harm = self.expects_harm;
            self.expects_harm |= fault == RetryAfter(LONG_RETRY_AFTER);
            let experiment = self
                .experiment(&mut explored.route, &mut explored.studies[call], injection)
                .await?;
            self.expects_harm = expects_harm;
            let Some(experiment) = experiment else { break };
            let measured = explored.measured(call);
            let shows = measured.shows(&flaw, &experiment);
            let has_obeyed = matches!(flaw, FlawKind::RetryTooSoon(_))
                && !shows
                && measured.first_wait(&experiment).is_some();
            if has_obeyed && can_restart && !explored.route.is_in_background(call) {
                let long = RetryAfter(LONG_RETRY_AFTER);
                pending.push((FlawKind::NoTimeout(long), Injection::new(call, long)));
            }
            if shows && fault == Stall {
                // A caller that waits for a stalled body also waits for one that drips.
                pending.retain(|(_, it)| it.kind != Drip);
            }
            // A call that was still open has now been closed. Its retry must not meet the next experiment.
            if experiment
                .whole()
                .calls
                .iter()
                .any(|it| it.met_fault && it.end == CallEnd::Waiting)
            {
                let pause = measured
                    .waits()
                    .first()
                    .map_or(0.0, |it| it * 1.5 + explored.route.tolerance);
                sleep(Duration::from_secs_f64(pause)).await;
            }
            if experiment.injection.outlasts_its_fault() && answer_in(experiment.whole()).is_none()
            {
                self.restart_suspects(&mut explored.route).await?;
            }
            let study = &mut explored.studies[call];
            if shows {
                study.note_symptom(flaw, experiment);
            } else {
                study.further.push(experiment);
            }
        }
        Ok(())
    }
}
