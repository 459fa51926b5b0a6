//! The caller's replicas and its dependencies, on a paused clock.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, future};

use anyhow::Result;
use gmap_resilience::{
    CircuitBreaker, CircuitBreakerEvent, CircuitState, Classify, FailureKind, Pipeline, Policy,
};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::guards::Guards;
use crate::engine::{Client, Faults, Recorder, Ticket};
use crate::model::Model;
use crate::record::Answer;
use crate::scenario::{Breakage, Fault, Scenario};

/// Waiting costs nothing here, so it is longer than any usual timeout.
const PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct Fleet {
    replicas: Vec<Replica>,
    dependencies: Vec<Dependency>,
    has_fallback: bool,
    timeout: Option<Duration>,
    recorder: Arc<Recorder>,
}

struct Replica {
    /// One for each dependency.
    pipelines: Vec<Pipeline>,
    threads: Option<Semaphore>,
}

struct Dependency {
    /// By phase.
    faults: Vec<Option<Fault>>,
    read_timeout: Option<Duration>,
    /// With the phase that is under way.
    model: Mutex<(Model, usize)>,
}

/// Why a call failed.
#[derive(Clone, Copy)]
struct Failed(FailureKind, Option<Duration>);

impl fmt::Display for Failed {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

impl Classify for Failed {
    fn kind(&self) -> FailureKind {
        self.0
    }

    fn retry_after(&self) -> Option<Duration> {
        self.1
    }
}

impl Fleet {
    pub(super) fn new(
        scenario: &Scenario,
        guards: &Guards,
        recorder: &Arc<Recorder>,
        seed: u64,
    ) -> Self {
        let parts = &scenario.parts;
        let replica = |_| Replica {
            pipelines: guards.pipelines(),
            threads: parts
                .caller
                .threads
                .map(|threads| Semaphore::new(threads as usize)),
        };
        let mut seeds = fastrand::Rng::with_seed(!seed);
        let dependencies =
            parts
                .dependencies
                .iter()
                .zip(&guards.each)
                .map(|((name, dependency), guard)| Dependency {
                    faults: parts
                        .phases
                        .iter()
                        .map(|phase| phase.faults.get(name).cloned())
                        .collect(),
                    read_timeout: guard.read_timeout,
                    model: Mutex::new((Model::new(dependency, seeds.u64(..)), 0)),
                });
        Self {
            replicas: (0..parts.caller.replicas.unwrap_or(1))
                .map(replica)
                .collect(),
            dependencies: dependencies.collect(),
            has_fallback: parts.caller.fallback,
            timeout: parts.load.timeout.map(|timeout| timeout.0),
            recorder: Arc::clone(recorder),
        }
    }

    /// Records the worst state that any breaker is in, whenever one changes.
    pub(super) fn watch_breakers(&self) {
        let policies = self
            .replicas
            .iter()
            .flat_map(|replica| &replica.pipelines)
            .flat_map(Pipeline::policies);
        let breakers: Vec<&CircuitBreaker> = policies
            .filter_map(|policy| match policy {
                Policy::CircuitBreaker(breaker) => Some(breaker),
                _ => None,
            })
            .collect();
        let states = Arc::new(Mutex::new(
            breakers
                .iter()
                .map(|breaker| breaker.state())
                .collect::<Vec<_>>(),
        ));
        note_worst(&self.recorder, &states.lock());
        for (index, breaker) in breakers.into_iter().enumerate() {
            let mut transitions = breaker.transitions();
            let (states, recorder) = (Arc::clone(&states), Arc::clone(&self.recorder));
            tokio::spawn(async move {
                while let Some(event) = transitions.next().await {
                    if let CircuitBreakerEvent::StateTransition { to, .. } = event.kind {
                        let mut states = states.lock();
                        states[index] = to;
                        note_worst(&recorder, &states);
                    }
                }
            });
        }
    }

    /// One attempt, as the HTTP client sees it.
    async fn call(&self, index: usize) -> Result<(), Failed> {
        let dependency = &self.dependencies[index];
        let (wait, result) = dependency.fate(self.recorder.count_calls(index, 1));
        let (wait, result) = match (wait, dependency.read_timeout) {
            (Some(wait), limit) if limit.is_none_or(|limit| wait <= limit) => (wait, result),
            (_, Some(limit)) => (limit, Err(Failed(FailureKind::SocketTimeout, None))),
            (_, None) => future::pending().await,
        };
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        result
    }
}

fn note_worst(recorder: &Recorder, states: &[CircuitState]) {
    let mut troubled = [CircuitState::Open, CircuitState::HalfOpen].into_iter();
    if let Some(worst) = troubled
        .find(|state| states.contains(state))
        .or(states.first().copied())
    {
        recorder.note_breaker(&worst.to_string());
    }
}

impl Dependency {
    /// How a call that arrives `now` ends, and after how long; `None` is never.
    fn fate(&self, now: f64) -> (Option<Duration>, Result<(), Failed>) {
        let failed = |kind| Err(Failed(kind, None));
        let (model, phase) = &mut *self.model.lock();
        let fault = self.faults[*phase].as_ref();
        let details = fault.and_then(Fault::details);
        let is_stopped = details.is_some_and(|details| details.run.is_some());
        let breakage = fault
            .and_then(Fault::breakage)
            .or(is_stopped.then_some(Breakage::Down));
        match breakage {
            Some(Breakage::Down) => return (Some(Duration::ZERO), failed(FailureKind::Connect)),
            Some(Breakage::Reset) => return (Some(Duration::ZERO), failed(FailureKind::Io)),
            Some(Breakage::Hang | Breakage::Stall) => return (None, Ok(())),
            Some(Breakage::DropReply) | None => {}
        }
        let fate = model.admit(now, fault);
        let result = match details.filter(|_| fate.is_error) {
            Some(details) => Err(Failed(
                FailureKind::Http(details.error_status()),
                details.retry_after.map(|wait| wait.0),
            )),
            None if breakage.is_some() => failed(FailureKind::Io),
            None => Ok(()),
        };
        // The clock counts whole milliseconds, and rounding up would add half of one to every call.
        let millis = ((fate.usual + fate.extra).as_secs_f64() * 1000.0).round();
        (Some(Duration::from_millis(millis as u64)), result)
    }
}

impl Client for Fleet {
    const MAX_IN_FLIGHT: usize = 500_000;

    fn patience(&self) -> Duration {
        PATIENCE
    }

    fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    async fn request(self: Arc<Self>, ticket: Ticket) {
        let replica = &self.replicas[ticket.number as usize % self.replicas.len()];
        let _thread = match &replica.threads {
            Some(threads) => threads.acquire().await.ok(),
            None => None,
        };
        let mut answer = Answer::Success;
        for (index, pipeline) in replica.pipelines.iter().enumerate() {
            match pipeline.run(|| self.call(index)).await {
                Ok(()) => {}
                Err(_) if self.has_fallback => answer = Answer::Fallback,
                Err(error) if error.kind().is_local() => return ticket.answer(Answer::Refused),
                Err(_) => return ticket.answer(Answer::Error),
            }
        }
        ticket.answer(answer);
    }
}

impl Faults for &Fleet {
    async fn before(&mut self, phase: usize) -> Result<()> {
        for dependency in &self.dependencies {
            let (model, current) = &mut *dependency.model.lock();
            model.begin_phase(self.recorder.now(), dependency.faults[phase].as_ref());
            *current = phase;
        }
        Ok(())
    }
}
