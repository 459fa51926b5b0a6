//! How to mend each flaw, in one or two sentences.

use std::time::Duration;

use gmap_scenario::judge::{Flaw, FlawKind, TimeoutAdvice, timeout_advice};
use gmap_scenario::plan::{FaultKind, Protocol, Time};

use crate::flaws::Named;

/// A bulkhead of this size leaves threads for the other routes of nearly any server.
const USUAL_BULKHEAD: u32 = 5;

impl Named<'_> {
    /// For a call with no timeout, or with one that is too long.
    fn new_timeout(self, index: usize) -> Option<String> {
        let hop = &self.map[index];
        let TimeoutAdvice { timeout, outer } = timeout_advice(self.map)[index]?;
        let ((from, _), to) = (self.ends(hop), self.call(hop.to, &hop.request));
        let each = if hop.attempts > Some(1) {
            " for each attempt"
        } else {
            ""
        };
        let own = format!(
            "Give the call from {from} to {to} a timeout of {}{each}",
            Time(timeout)
        );
        Some(match outer {
            None => format!(
                "{own}; a healthy one takes about {}.",
                Time(hop.latency?.max(Duration::from_millis(1)))
            ),
            Some((outer, needed)) => {
                let (caller, callee) = self.ends(&self.map[outer]);
                let wait = format!("{caller} wait {} for {callee}", Time(needed));
                match hop.timeout == Some(timeout) {
                    true => format!("Have {wait}, and keep the timeout of {from} for {to}."),
                    false => format!("{own}, and have {wait}."),
                }
            }
        })
    }

    pub(crate) fn fix(self, Flaw { hop: index, kind }: &Flaw) -> String {
        let hop = &self.map[*index];
        let ((from, name), to) = (self.ends(hop), self.call(hop.to, &hop.request));
        let timeout = Time(hop.timeout.unwrap_or_default());
        match kind {
            FlawKind::NoTimeout(FaultKind::Hang) => {
                let fix = self.new_timeout(*index).unwrap_or(format!("Give the call from {from} to {to} a timeout."));
                match hop.protocol {
                    Protocol::Postgres | Protocol::Tcp => format!("{fix} The timeout must be the client's, since a server's `statement_timeout` cannot end a call that never reaches it."),
                    _ => fix,
                }
            }
            FlawKind::NoTimeout(FaultKind::NoConnect) => format!("Give the client for {name} in {from} a connect timeout, such as {timeout}."),
            FlawKind::NoTimeout(FaultKind::Stall) | FlawKind::SlowBody => format!("Make the timeout of {from} for {to}, now {timeout}, cover each attempt as a whole, including reading the body."),
            FlawKind::NeverAnswered(_) => format!("Have {from} treat every way in which a call to {to} can end as an error, and answer with it. One deadline around the whole call also does that."),
FlawKind::NoTimeout(_) => format!("Have {from} give the call to {to} up if Retry-After asks for more than {}.", Time(hop.timeout.unwrap_or_default().max(Duration::from_secs(1)))),
            FlawKind::TimeoutInversion { outer } => self.new_timeout(*index).unwrap_or_else(|| {
                let ((caller, callee), limit) = (self.ends(&self.map[*outer]), Time(self.map[*outer].timeout.unwrap_or_default()));
                format!("Fit all attempts of {from} at {to} within {limit}, or have {caller} wait longer for {callee}.")
            }),
            FlawKind::RetriesMultiply { hops, .. } => {
                let outer = hops.iter().filter(|it| *it != index).map(|it| self.ends(&self.map[*it]));
                let outer = Vec::from_iter(outer.map(|(caller, callee)| format!("from {caller} to {callee}"))).join(", and ");
                let status = hop.fails_with.unwrap_or(500);
                format!("Keep the retry in {from}. Stop retrying a {status} on the call {outer}.")
            }
            FlawKind::FallbackGap { .. } => format!("Have {from} use its fallback for every failure of {to}."),
            FlawKind::RetryWithoutPause => format!("Have {from} wait about 100ms before it calls {to} again. Double the wait for each further attempt, and add some jitter."),
            FlawKind::RetriesRefusal => format!("Have {from} stop retrying {to} after a 4xx other than 429."),
            FlawKind::RetryTooSoon(_) => format!("Have {from} wait as long as Retry-After asks before it calls {to} again. If the request cannot wait that long, give the call up."),
            FlawKind::LostWrite(_) if hop.is_background || hop.parents.is_empty() && hop.from.is_some() => format!("Have {from} keep the work in a durable queue, and try {to} until it succeeds."),
            FlawKind::LostWrite(_) => format!("Have {from} answer with an error when the write to {to} fails. If the client must not wait, store the work durably and try it until it is done."),
            FlawKind::HalfDone(facts) if facts.failed.0 == hop.to && hop.protocol.is_store() => format!("Have {from} make both writes to {name} in one transaction."),
            FlawKind::HalfDone(_) => format!("Have {from} undo the write to {to} when a later step fails. Or give the request an Idempotency-Key, in the scenario too, and pass that on with each write."),
            FlawKind::RepeatedWrite if hop.protocol.is_store() => format!("Give the write to {to} a unique key that stays the same across attempts, or do not retry it."),
            FlawKind::RepeatedWrite => format!("Send one Idempotency-Key with all attempts of the write to {to}, or do not retry it."),
            FlawKind::Crash(_) => format!("Have {from} catch the failure of a call to {to}, and answer with an error."),
            FlawKind::NoRecovery { requests: 1, .. } => format!("Have {from} release what a failed call to {to} holds, and connect again for the next one."),
            FlawKind::NoRecovery { .. } => format!("Have {from} close the reply and give the connection back whenever a call to {to} fails."),
            FlawKind::StuckRequest(_) => format!("Have {from} forget a failed call to {to}: do not cache the failure, and release any lock on the request's key."),
            FlawKind::StaleConnection if hop.protocol.is_http() => format!("Have {from} send a call to {name} once more on a new connection if an idle one turns out to be closed."),
            FlawKind::StaleConnection => format!("Have the pool for {name} in {from} test a connection before it hands it out, as SQLAlchemy's `pool_pre_ping` does."),
            FlawKind::StrictProbe(service) => format!("Leave {name} out of the health check of {}.", self.plan.name_of_caller(service.as_caller())),
            FlawKind::Starves { .. } if hop.max_at_once == Some(1) => format!("Have {from} serve other requests while it waits for {to}. A blocking call in an event loop, a lock or a single thread lets only one through."),
            FlawKind::Starves { .. } => {
                let most = hop.max_at_once.map_or(USUAL_BULKHEAD, |it| it / 2);
                format!("Let at most {most} calls from {from} to {name} be open at once, in a pool of their own, and refuse further ones at once.")
            }
        }
    }
}
