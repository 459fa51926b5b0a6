//! What all connections to one dependency share: its fault, and what has been seen.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::incoming::Incoming;
use super::store::RedisMemory;
use super::write_guard::WriteGuard;
use crate::callers::LocalCallers;
use crate::trace::Traces;
use gmap_scenario::engine::{CallEffect, CallTicket, FaultInjector, Recorder};
use gmap_scenario::plan::{Fault, FaultKind, Target};
use gmap_scenario::record::{CallDetail, Connections, Leak, Protocol, Write};

/// What becomes of the connection of a call that gets no whole answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Reset,
    Close,
    /// It stays open, and nothing more comes.
    Silence,
}

pub(super) const MAX_CONNECTIONS: u32 = 20_000;

pub(super) struct Shared(Mutex<State>);

struct State {
    /// With the dependency's edge in it. Calls before the run begins are not recorded.
    recorder: Option<(Arc<Recorder>, usize, Traces)>,
    callers: LocalCallers,
    write_guard: Option<WriteGuard>,
    /// The dependency's own clock also runs while the service warms up.
    born: Instant,
    phase: usize,
    injector: FaultInjector,
    /// Cancelled when the dependency goes down.
    up: CancellationToken,
    open: HashMap<u64, OpenConnection>,
    next_id: u64,
    /// The connections and streams on which the proxy will say no more.
    dead: HashMap<u64, Leak>,
    seen: Connections,
    redis: RedisMemory,
}

struct OpenConnection {
    caller: Option<Target>,
    /// Each call that is under way on it holds a clone.
    calls: Arc<()>,
    close: CancellationToken,
}

impl State {
    fn now(&self) -> f64 {
        self.recorder
            .as_ref()
            .map_or(0.0, |(recorder, ..)| recorder.now())
    }

    /// Notes the connections that are open, for the chart. To be called before their number changes.
    fn chart_open(&mut self) {
        let second = self.now() as usize;
        let open = self.open.len() as u32;
        self.seen.open.resize(second + 1, open);
        self.seen.open[second] = self.seen.open[second].max(open);
    }
}

impl Shared {
    pub(super) fn new(injector: FaultInjector, protocol: Protocol) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            recorder: None,
            callers: LocalCallers::default(),
            write_guard: None,
            born: Instant::now(),
            phase: 0,
            injector,
            up: CancellationToken::new(),
            open: HashMap::new(),
            next_id: 0,
            dead: HashMap::new(),
            redis: RedisMemory::default(),
            seen: Connections {
                protocol,
                ..Connections::default()
            },
        })))
    }

    /// A new run begins. What an earlier one has left open is no leak of this one.
    pub(super) fn record_in(&self, recorder: &Arc<Recorder>, edge: usize, traces: Traces) {
        let mut state = self.0.lock();
        state.recorder = Some((Arc::clone(recorder), edge, traces));
        state.dead.clear();
        state.seen.open.clear();
    }

    pub(super) fn begin_phase(&self, phase: usize, faults: Vec<Fault>) {
        let mut state = self.0.lock();
        if faults.iter().any(Fault::blocks_connections) {
            state.up.cancel();
        } else if state.up.is_cancelled() {
            state.up = CancellationToken::new();
        }
        let now = state.born.elapsed().as_secs_f64();
        state.phase = phase;
        state.injector.begin_phase(now, faults);
    }

    pub(super) fn close_connections(&self) {
        std::mem::take(&mut self.0.lock().up).cancel();
    }

    /// With `from`, only those of the caller with that name.
    pub(super) fn close_idle_connections(&self, from: Option<&str>) {
        let state = self.0.lock();
        let plan = state
            .recorder
            .as_ref()
            .map(|(recorder, ..)| Arc::clone(&recorder.record().plan));
        for connection in state
            .open
            .values()
            .filter(|it| Arc::strong_count(&it.calls) == 1)
        {
            let caller = plan
                .as_ref()
                .zip(connection.caller)
                .map(|(plan, it)| plan.name_of(it));
            if from.is_none() || from == caller {
                connection.close.cancel();
            }
        }
    }

    pub(super) fn kind_for_all(&self) -> Option<FaultKind> {
        self.0.lock().injector.kind_for_all()
    }

    pub(super) fn guard_writes(&self, guard: WriteGuard) {
        self.0.lock().write_guard = Some(guard);
    }

    pub(super) fn set_callers(&self, callers: LocalCallers) {
        self.0.lock().callers = callers;
    }

    pub(super) fn callers(&self) -> LocalCallers {
        self.0.lock().callers.clone()
    }

    /// Records a call that arrives now, and says what becomes of it.
    pub(super) fn begin_call(
        &self,
        incoming: Incoming<'_>,
        origin: Origin,
    ) -> (CallEffect, Option<CallTicket>) {
        let state = &mut *self.0.lock();
        let detail = || CallDetail {
            caller: origin.caller,
            request: incoming.request(),
            is_reused: origin.is_reused,
            protocol: incoming.protocol(),
            is_blocking: matches!(incoming, Incoming::Command(command) if command.is_blocking),
            ..CallDetail::default()
        };
        let call = state.recorder.as_ref().map(|(recorder, edge, traces)| {
            let cause = if let Incoming::Http(head) = incoming {
                traces.cause(&head.headers)
            } else {
                None
            };
            let counter = state
                .open
                .get(&origin.connection)
                .map(|it| Arc::clone(&it.calls));
            recorder
                .call(*edge, cause, detail)
                .counted_by(counter.unwrap_or_default())
        });
        let mut effect = state
            .injector
            .meet(state.born.elapsed().as_secs_f64(), call.as_ref());
        // In a Compose project, a port may turn out to speak a protocol that does not have the fault.
        effect
            .error
            .take_if(|_| matches!(incoming, Incoming::Unread));
        effect.kind.take_if(|kind| match incoming {
            Incoming::Http(_) => false,
            Incoming::Command(command) if *kind == FaultKind::DropReply => !command.may_write,
            _ => kind.needs_http_reply(),
        });
        if state
            .write_guard
            .as_ref()
            .is_some_and(|guard| !guard.allows(incoming))
        {
            effect.kind = Some(FaultKind::Reset);
        }
        if let Some(call) = call.as_ref().filter(|_| effect.is_faulty()) {
            call.note_fault(true);
        }
        (effect, call)
    }

    pub(super) fn note_write(&self, write: Write) {
        if let Some((recorder, ..)) = &self.0.lock().recorder {
            recorder.record().writes.push(write);
        }
    }

    pub(super) fn with_redis_memory<T>(&self, work: impl FnOnce(&mut RedisMemory) -> T) -> T {
        work(&mut self.0.lock().redis)
    }

    /// A connection to a data store passes without being read.
    pub(super) fn note_unread(&self) {
        self.0.lock().seen.has_unread = true;
    }

    pub(super) fn note_protocol(&self, protocol: Protocol) {
        let seen = &mut self.0.lock().seen;
        // A further connection that cannot be read does not undo what is known of the others.
        if protocol != Protocol::Tcp || seen.protocol == Protocol::Http {
            seen.protocol = protocol;
        }
    }

    /// The proxy will say no more on a connection or a stream. That is a leak until this is dropped.
    pub(super) fn mark_dead(self: &Arc<Self>, call: Option<&CallTicket>) -> Dead {
        let state = &mut *self.0.lock();
        state.next_id += 1;
        let phase = state.phase;
        state.dead.insert(
            state.next_id,
            Leak {
                phase,
                call: call.map(|it| it.place),
            },
        );
        Dead(Arc::clone(self), state.next_id)
    }

    pub(super) fn note_upstream_error(&self, error: &dyn std::error::Error) {
        let seen = &mut self.0.lock().seen;
        seen.upstream_error.get_or_insert_with(|| error.to_string());
    }

    pub(super) fn has_dead_connections(&self) -> bool {
        !self.0.lock().dead.is_empty()
    }

    /// What has been seen, where each dead connection that is still held counts as leaked.
    pub(super) fn seen(&self) -> Connections {
        let mut state = self.0.lock();
        state.chart_open();
        let mut seen = state.seen.clone();
        seen.leaked = state.dead.values().copied().collect();
        seen
    }

    /// `None` if there are too many.
    pub(super) fn connect(self: &Arc<Self>, caller: Option<Target>) -> Option<Connection> {
        let mut state = self.0.lock();
        if state.open.len() >= MAX_CONNECTIONS as usize {
            return None;
        }
        state.chart_open();
        state.next_id += 1;
        let (id, up) = (state.next_id, state.up.child_token());
        state.open.insert(
            id,
            OpenConnection {
                caller,
                calls: Arc::default(),
                close: up.clone(),
            },
        );
        let unused = Unused::new(
            state
                .recorder
                .as_ref()
                .map(|(recorder, edge, _)| (recorder, *edge)),
        );
        Some(Connection {
            shared: Arc::clone(self),
            id,
            up,
            caller,
            unused: Mutex::new(Some(unused)),
        })
    }
}

/// One connection from the service, counted as open until this is dropped.
pub(super) struct Connection {
    pub(super) shared: Arc<Shared>,
    id: u64,
    /// Cancelled when a fault closes it.
    pub(super) up: CancellationToken,
    caller: Option<Target>,
    unused: Mutex<Option<Unused>>,
}

/// Until it is dropped, its connection counts as unused in the run in which it was opened.
struct Unused(Weak<Recorder>, usize);

impl Unused {
    fn new(run: Option<(&Arc<Recorder>, usize)>) -> Self {
        let Some((recorder, edge)) = run else {
            return Self(Weak::new(), 0);
        };
        recorder.record().edges[edge].unused_connections += 1;
        Self(Arc::downgrade(recorder), edge)
    }
}

impl Drop for Unused {
    fn drop(&mut self) {
        if let Some(recorder) = self.0.upgrade() {
            recorder.record().edges[self.1].unused_connections -= 1;
        }
    }
}

/// What a call's connection says about it.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    connection: u64,
    caller: Option<Target>,
    is_reused: bool,
}

impl Connection {
    /// For a call that arrives on it now.
    pub(super) fn origin(&self) -> Origin {
        Origin {
            connection: self.id,
            caller: self.caller,
            is_reused: self.unused.lock().take().is_none(),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut state = self.shared.0.lock();
        state.chart_open();
        state.open.remove(&self.id);
    }
}

pub(super) struct Dead(Arc<Shared>, u64);

impl Drop for Dead {
    fn drop(&mut self) {
        self.0.0.lock().dead.remove(&self.1);
    }
}
