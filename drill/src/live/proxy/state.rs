//! What all connections to one dependency share: its fault, and what has been seen.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::engine::Recorder;
use crate::model::{Fate, Model};
use crate::record::Connections;
use crate::scenario::{Breakage, Fault};

const MAX_CONNECTIONS: u32 = 20_000;
/// Past this many, further writes and waits are not remembered.
const MAX_REMEMBERED: usize = 5_000_000;

pub(super) struct Shared(Mutex<State>);

struct State {
    /// With the dependency's index in it. Calls before the run begins are not counted.
    recorder: Option<(Arc<Recorder>, usize)>,
    phase: usize,
    fault: Option<Arc<Fault>>,
    model: Model,
    /// Cancelled when the dependency goes down.
    up: CancellationToken,
    open: u32,
    next_id: u64,
    dead: HashMap<u64, Dead>,
    writes: HashSet<u64>,
    seen: Connections,
}

/// A connection on which the proxy will say no more, and which the service has yet to close.
struct Dead {
    phase: usize,
    /// When a call on it began to wait. `None` if the proxy closed its side.
    waiting_since: Option<f64>,
}

impl State {
    fn now(&self) -> f64 {
        self.recorder
            .as_ref()
            .map_or(0.0, |(recorder, _)| recorder.now())
    }
}

impl Shared {
    pub(super) fn new(model: Model, phases: usize, is_http: bool) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            recorder: None,
            phase: 0,
            fault: None,
            model,
            up: CancellationToken::new(),
            open: 0,
            next_id: 0,
            dead: HashMap::new(),
            writes: HashSet::new(),
            seen: Connections {
                leaked: vec![0; phases],
                repeated_writes: is_http.then(|| vec![0; phases]),
                ..Connections::default()
            },
        })))
    }

    pub(super) fn record_in(&self, recorder: &Arc<Recorder>, index: usize) {
        self.0.lock().recorder = Some((Arc::clone(recorder), index));
    }

    pub(super) fn begin_phase(&self, phase: usize, fault: Option<&Fault>) {
        let mut state = self.0.lock();
        let now = state.now();
        state.phase = phase;
        state.fault = fault.cloned().map(Arc::new);
        state.model.begin_phase(now, fault);
        if fault.and_then(Fault::breakage) == Some(Breakage::Down) {
            state.up.cancel();
        } else if state.up.is_cancelled() {
            state.up = CancellationToken::new();
        }
    }

    pub(super) fn fault(&self) -> Option<Arc<Fault>> {
        self.0.lock().fault.clone()
    }

    /// Counts a call that arrives now, and gives the fault that it meets.
    pub(super) fn count_call(&self) -> Option<Arc<Fault>> {
        let state = self.0.lock();
        if let Some((recorder, index)) = &state.recorder {
            recorder.count_calls(*index, 1);
        }
        state.fault.clone()
    }

    pub(super) fn admit(&self, fault: Option<&Fault>) -> Fate {
        let mut state = self.0.lock();
        let now = state.now();
        state.model.admit(now, fault)
    }

    /// Notes a write with no key, by the hash of its method, path and body.
    pub(super) fn note_write(&self, hash: u64) {
        let state = &mut *self.0.lock();
        if state.writes.contains(&hash) {
            if let Some(by_phase) = &mut state.seen.repeated_writes {
                by_phase[state.phase] += 1;
            }
        } else if state.recorder.is_some() && state.writes.len() < MAX_REMEMBERED {
            state.writes.insert(hash);
        }
    }

    pub(super) fn note_upstream_error(&self, error: &dyn std::error::Error) {
        self.0
            .lock()
            .seen
            .upstream_error
            .get_or_insert_with(|| error.to_string());
    }

    /// To be called a few times a second.
    pub(super) fn sample_open_connections(&self) {
        let state = &mut *self.0.lock();
        let second = state.now() as usize;
        state.seen.open.resize(second + 1, state.open);
        state.seen.open[second] = state.seen.open[second].max(state.open);
    }

    pub(super) fn has_dead_connections(&self) -> bool {
        !self.0.lock().dead.is_empty()
    }

    /// What has been seen, where each dead connection that is still held counts as leaked.
    pub(super) fn seen(&self) -> Connections {
        let state = self.0.lock();
        let mut seen = state.seen.clone();
        for dead in state.dead.values() {
            seen.leaked[dead.phase] += 1;
        }
        let oldest = state
            .dead
            .values()
            .filter_map(|dead| dead.waiting_since)
            .reduce(f64::min);
        seen.still_waiting_for = oldest.map(|since| state.now() - since);
        seen
    }

    /// `None` if there are too many.
    pub(super) fn connect(self: &Arc<Self>) -> Option<Connection> {
        let mut state = self.0.lock();
        if state.open >= MAX_CONNECTIONS {
            return None;
        }
        state.open += 1;
        state.next_id += 1;
        Some(Connection {
            shared: Arc::clone(self),
            id: state.next_id,
            up: state.up.clone(),
        })
    }
}

/// One connection from the service, counted as open until this is dropped.
pub(super) struct Connection {
    pub(super) shared: Arc<Shared>,
    /// Cancelled when the dependency goes down.
    pub(super) up: CancellationToken,
    id: u64,
}

impl Connection {
    /// A call on it will never be answered.
    pub(super) fn leave_waiting(&self) {
        let mut state = self.shared.0.lock();
        let dead = Dead {
            phase: state.phase,
            waiting_since: Some(state.now()),
        };
        state.dead.entry(self.id).or_insert(dead);
    }

    /// The proxy has closed its side, so nobody waits on it any more.
    pub(super) fn leave_closed(&self) {
        let mut state = self.shared.0.lock();
        let dead = Dead {
            phase: state.phase,
            waiting_since: None,
        };
        state.dead.insert(self.id, dead);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut state = self.shared.0.lock();
        state.open -= 1;
        if let Some(since) = state
            .dead
            .remove(&self.id)
            .and_then(|dead| dead.waiting_since)
            && state.seen.given_up_after.len() < MAX_REMEMBERED
        {
            let waited = state.now() - since;
            state.seen.given_up_after.push(waited);
        }
    }
}

/// How the proxy is done with a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// The service has closed it.
    Gone,
    Reset,
    /// The proxy closes its side, and sees whether the service does too.
    Close,
    /// The proxy says no more, and sees whether the service gives up.
    Silence,
}
