//! One call to a dependency, and what else was seen of that dependency.

use super::request::{STEPS_PER_SECOND, steps};
use super::tally::{Tally, tick_of};
use crate::plan::{Protocol, RequestPattern, Target};

const NO_CAUSE: u32 = u32::MAX;

/// How a call ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallEnd {
    /// It was only counted.
    Unknown,
    Answered,
    /// It got an error status, or its connection broke.
    Failed,
    /// The service left before the answer came.
    GivenUp,
    /// The service still waited when the run ended.
    Waiting,
}

#[derive(Debug, Clone, Copy)]
pub struct Call {
    at_steps: u32,
    pub took_steps: u32,
    cause: u32,
    pub(super) edge: u8,
    pub end: CallEnd,
    pub met_fault: bool,
    /// Whether its status says that it was not carried out.
    pub was_declined: bool,
}

/// What tells one call to a dependency from another.
#[derive(Debug, Clone, Default)]
pub struct CallDetail {
    /// Who made it, if that could be seen.
    pub caller: Option<Target>,
    /// A call over tcp has none.
    pub request: Option<RequestPattern>,
    /// Whether its connection had carried an earlier call.
    pub is_reused: bool,
    pub protocol: Protocol,
    /// Whether it waits for data to arrive, as a worker's read of its queue does.
    pub is_blocking: bool,
    pub status: Option<u16>,
    pub stored: Stored,
}

/// What a call has left behind, as its dependency's reply shows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Stored {
    #[default]
    Nothing,
    /// A Redis key that is set to expire.
    Expiring,
    Lasting,
}

/// A write that must not be made twice, such as a POST or an `INSERT`. Its parts are kept as hashes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Write {
    /// Its place among the calls.
    pub call: usize,
    /// The method and the path, less any part with a digit in it.
    pub kind: u64,
    /// The whole URL and the body.
    pub content: u64,
    /// Its `Idempotency-Key`.
    pub key: Option<u64>,
    /// Whether its own reply came, but not that of its commit.
    pub is_reply_lost: bool,
}

impl Call {
    /// `cause` is the place of its request in the record, if that is known. So is its route then.
    pub fn new(edge: usize, at: f64, cause: Option<usize>, end: CallEnd) -> Self {
        Self {
            at_steps: steps(at),
            took_steps: 0,
            cause: cause.map_or(NO_CAUSE, |cause| cause as u32),
            edge: edge as u8,
            end,
            met_fault: false,
            was_declined: false,
        }
    }

    pub fn edge(&self) -> usize {
        self.edge.into()
    }

    pub fn cause(&self) -> Option<usize> {
        (self.cause != NO_CAUSE).then_some(self.cause as usize)
    }

    pub fn at(&self) -> f64 {
        f64::from(self.at_steps) / STEPS_PER_SECOND
    }

    pub fn took(&self) -> f64 {
        f64::from(self.took_steps) / STEPS_PER_SECOND
    }

    pub fn until(&self) -> f64 {
        f64::from(self.at_steps + self.took_steps) / STEPS_PER_SECOND
    }

    /// Whether it was under way at `time`.
    pub fn spans(&self, time: f64) -> bool {
        (self.at()..self.until()).contains(&time)
    }

    pub fn finish(&mut self, end: CallEnd, now: f64) {
        self.end = end;
        self.took_steps = steps(now).saturating_sub(self.at_steps);
    }
}

/// A host outside a Compose copy, to which a connection was refused.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct OutsideHost {
    pub caller: String,
    pub host: String,
    pub port: u16,
}

/// The way from the service to one dependency.
#[derive(Debug, Clone, Default)]
pub struct Edge {
    pub name: String,
    /// The calls, by the phase in which they were made. The last has also those after its end.
    pub by_phase: Vec<u64>,
    pub by_tick: Tally,
    /// The open connections of this run that have made no call yet, as while a client logs in.
    pub unused_connections: u32,
    /// Only a proxy or a stub sees these.
    pub connections: Option<Connections>,
}

#[derive(Debug, Clone, Default)]
pub struct Connections {
    /// The most that were open in each second.
    pub open: Vec<u32>,
    pub leaked: Vec<Leak>,
    pub protocol: Protocol,
    /// Whether a connection to a data store could not be read, as when it requires TLS.
    pub has_unread: bool,
    /// Why the real dependency could not be reached, if that happened.
    pub upstream_error: Option<String>,
}

/// A connection or a stream that the service still held at the end, though nothing more could come on it.
#[derive(Debug, Clone, Copy)]
pub struct Leak {
    /// The phase in which the proxy closed its side or fell silent.
    pub phase: usize,
    /// The place of the call that was left unanswered on it, if there was one.
    pub call: Option<usize>,
}

impl Edge {
    pub fn protocol(&self) -> Option<Protocol> {
        Some(self.connections.as_ref()?.protocol)
    }

    pub(super) fn tally(&mut self, phase: usize, at: f64) {
        self.by_tick.add(tick_of(at), 1);
        self.by_phase[phase] += 1;
    }

    pub fn between(&self, from: f64, until: f64) -> u64 {
        self.by_tick.within(&(tick_of(from)..tick_of(until))) as u64
    }

    pub fn total(&self) -> u64 {
        self.by_phase.iter().sum()
    }
}
