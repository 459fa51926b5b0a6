//! Sends single requests to a running service, each under a script of faults, and watches its calls.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::script::{Arrival, Director, Script};
use super::sender::Sender;
use super::stage::Stage;
use crate::plan::{Breakage, Fault};
use crate::record::{Answer, CallEnd, Record, Write};
use crate::run::engine::Client;
use crate::run::recorder::Recorder;

const POLL: Duration = Duration::from_millis(4);

pub struct Session<'s, 'p> {
    stage: &'s mut Stage<'p>,
    sender: Arc<Sender>,
    recorder: Arc<Recorder>,
    director: Arc<Director>,
    sent: u64,
}

/// One request and the calls around it. Times are seconds since it was sent.
#[derive(Debug, Clone)]
pub struct Trial {
    /// With its time, once it has ended.
    pub answer: Option<(Answer, f64)>,
    /// Its status, or the error in place of one.
    pub met: String,
    pub calls: Vec<Seen>,
    /// How long it was watched.
    pub watched: f64,
}

#[derive(Debug, Clone)]
pub struct Seen {
    pub arrival: Arrival,
    pub at: f64,
    /// For one that still waits, when it was last watched.
    pub until: f64,
    pub end: CallEnd,
    pub write: Option<Write>,
    /// Whether it carried the trace of a request.
    pub is_traced: bool,
}

/// What a trial does.
#[derive(Default)]
pub struct Watch {
    /// With none, it only listens.
    pub route: Option<usize>,
    pub script: Script,
    /// A dependency that refuses all connections.
    pub down: Option<usize>,
}

impl<'s, 'p> Session<'s, 'p> {
    pub(super) fn new(stage: &'s mut Stage<'p>, sender: Arc<Sender>, mut record: Record) -> Self {
        record.begin_phase(0.0);
        let (recorder, director) = (Recorder::new(record), Arc::default());
        for (edge, proxy) in stage.proxies.iter().enumerate() {
            proxy.record_in(&recorder, edge, sender.traces);
            proxy.be_directed(&director);
        }
        Self {
            stage,
            sender,
            recorder,
            director,
            sent: 0,
        }
    }

    /// Watches until `is_over`. Then the faults end, and the calls that they still hold are closed.
    pub async fn trial(&mut self, watch: Watch, is_over: impl Fn(&Trial) -> bool) -> Result<Trial> {
        if let Some(edge) = watch.down {
            self.stage.proxies[edge]
                .begin_phase(0, Breakage::Down.into())
                .await?;
        }
        self.director.begin(watch.script);
        let began = self.recorder.now();
        let request = watch.route.map(|route| {
            let ticket = self.recorder.request(route, self.sent, began);
            self.sent += 1;
            (
                ticket.place,
                AbortOnDropHandle::new(tokio::spawn(Arc::clone(&self.sender).request(ticket))),
            )
        });
        let trial = loop {
            let ended = request.as_ref().filter(|(_, task)| task.is_finished());
            let trial = self.seen_since(began, ended.map(|(place, _)| *place));
            if is_over(&trial) {
                break trial;
            }
            sleep(POLL.mul_f64(1.0 + trial.watched.min(5.0))).await;
        };
        self.director.begin(Script::default());
        let is_held = |edge: usize| {
            let record = self.recorder.record();
            let mut own = trial
                .calls
                .iter()
                .filter(|it| it.arrival.signature.edge == edge && it.end == CallEnd::Waiting);
            own.any(|it| record.calls[it.arrival.place].met_fault)
        };
        for edge in
            (0..self.stage.proxies.len()).filter(|it| watch.down == Some(*it) || is_held(*it))
        {
            for fault in [Breakage::Down.into(), Fault::default()] {
                self.stage.proxies[edge].begin_phase(0, fault).await?;
            }
        }
        Ok(trial)
    }

    fn seen_since(&self, began: f64, ended_request: Option<usize>) -> Trial {
        let arrivals = self.director.arrivals();
        let (record, now) = (self.recorder.record(), self.recorder.now());
        let first = arrivals.first().map_or(usize::MAX, |it| it.place);
        let writes = Vec::from_iter(
            record
                .writes
                .iter()
                .rev()
                .take(arrivals.len() * 2)
                .filter(|it| it.call >= first),
        );
        let seen = |arrival: Arrival| {
            let call = record.calls[arrival.place];
            let until = if call.end == CallEnd::Waiting {
                now
            } else {
                call.at() + call.took()
            };
            Seen {
                at: call.at() - began,
                until: until - began,
                end: call.end,
                is_traced: call.cause().is_some(),
                write: writes
                    .iter()
                    .find(|it| it.call == arrival.place)
                    .map(|it| **it),
                arrival,
            }
        };
        let request = ended_request.map(|place| &record.requests[place]);
        Trial {
            answer: request.map(|request| (request.answer, request.latency())),
            met: record.statuses(request.into_iter()).into_keys().collect(),
            calls: arrivals.into_iter().map(seen).collect(),
            watched: now - began,
        }
    }

    /// How the service, or a dependency that was started for it, has ended by itself.
    pub async fn death(&mut self) -> Option<String> {
        self.stage.death().await
    }

    /// It says whether it could.
    pub async fn restart(&mut self) -> Result<bool> {
        let has_restarted = self.stage.restart().await?;
        if has_restarted {
            self.stage.prepare().await?;
            self.sender = Arc::new(Sender::new(
                &self.recorder.record().plan,
                &self.stage.shell.variables,
                self.sender.sent_before,
            )?);
        }
        Ok(has_restarted)
    }
}
