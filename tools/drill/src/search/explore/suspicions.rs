//! The flaws that the trials of one call point to, each with the faults that show it.

use super::blow::{Blow, DOWN, HANG};
use super::lab::{Aftermath, TIME_TO_RECOVER};
use super::reading::{AT_ONCE, Probe, Reading, SAME_TIME, struck};
use crate::judge::FlawKind;
use crate::plan::Trouble;

/// Hops in its kind are places in the route's tree.
#[derive(Debug, Clone)]
pub(super) struct Suspicion {
    pub(super) kind: FlawKind,
    /// The fault for its scenario.
    pub(super) blow: Blow,
    /// Another that it rests on.
    pub(super) also: Option<Blow>,
}

pub(super) fn suspicions(reading: Reading<'_>) -> Vec<Suspicion> {
    let found = [
        harm(reading),
        no_timeout(reading),
        inversion(reading),
        multiplied(reading),
        gap(reading),
        no_pause(reading),
        repeated_write(reading, Blow::DropReply).or_else(|| repeated_write(reading, HANG)),
    ];
    found.into_iter().flatten().collect()
}

fn shown_by(probe: &Probe, kind: FlawKind) -> Option<Suspicion> {
    Some(Suspicion {
        kind,
        blow: probe.blow,
        also: None,
    })
}

fn harm(reading: Reading<'_>) -> Option<Suspicion> {
    reading
        .probes
        .iter()
        .find_map(|probe| match &probe.aftermath {
            Aftermath::Healthy => None,
            Aftermath::Died(how) => shown_by(probe, FlawKind::Crash(how.clone())),
            Aftermath::Stuck => shown_by(probe, FlawKind::NoRecovery(TIME_TO_RECOVER)),
        })
}

fn no_timeout(reading: Reading<'_>) -> Option<Suspicion> {
    let probe = reading
        .probe(HANG)
        .filter(|_| reading.timeout().is_none())?;
    shown_by(probe, FlawKind::NoTimeout).filter(|_| reading.shows_hang())
}

fn inversion(reading: Reading<'_>) -> Option<Suspicion> {
    reading.timeout()?;
    reading.probes.iter().rev().find_map(|probe| {
        let own = probe.capped.as_ref().unwrap_or(&probe.whole);
        let (outer, left) = reading.tree.abandoned(reading.index, own)?;
        // A call that ends with its caller's was cancelled by it, as it should be.
        let outlasts = reading.span(probe)?.1 > left + SAME_TIME;
        shown_by(probe, FlawKind::TimeoutInversion { outer }).filter(|_| outlasts)
    })
}

fn multiplied(reading: Reading<'_>) -> Option<Suspicion> {
    reading.attempts()?;
    let probes = reading
        .probes
        .iter()
        .filter(|probe| probe.blow.trouble().is_some());
    probes.clone().find_map(|probe| {
        let (mut hops, attempts) = (
            reading.retried_further_out(probe),
            reading.attempts_in(probe).len(),
        );
        let is_timed_out = reading
            .tree
            .abandoned(reading.index, &probe.whole)
            .is_some();
        if hops.is_empty() || attempts < 2 || is_timed_out {
            return None;
        }
        hops.push(reading.index);
        let product = struck(&probe.whole).len() as u64;
        shown_by(probe, FlawKind::RetriesMultiply { hops, product })
    })
}

/// A hang that is never given up, or too late, is a flaw of its own. So is a crash.
fn gap(reading: Reading<'_>) -> Option<Suspicion> {
    if !reading.tree.givens(reading.index).is_empty() {
        return None;
    }
    let those = |survives: bool| {
        let agrees = |probe: &Probe| {
            reading.is_handled(probe) == Some(survives) && probe.route_survives() == survives
        };
        Vec::from_iter(
            reading
                .breaking()
                .filter(|(_, it)| it.aftermath == Aftermath::Healthy && agrees(it))
                .map(|(trouble, _)| trouble),
        )
    };
    let (survived, fatal): (Vec<Trouble>, _) = (those(true), those(false));
    // Calls that are refused cannot be counted, so another fault makes a surer scenario.
    let mut blows = fatal.iter().copied().map(Blow::Trouble);
    let blow = blows.clone().find(|blow| *blow != DOWN).or(blows.next())?;
    Some(Suspicion {
        blow,
        also: Some(Blow::Trouble(*survived.first()?)),
        kind: FlawKind::FallbackGap { survived, fatal },
    })
}

fn no_pause(reading: Reading<'_>) -> Option<Suspicion> {
    let (probe, waits) = (reading.most_retried()?, reading.waits());
    // Most retries are enough, since a caller with no pause can still be held up once.
    let at_once = waits.iter().filter(|wait| **wait < AT_ONCE).count();
    // After a timeout, time has passed anyway.
    let is_hasty = probe.blow != HANG && at_once > waits.len() / 2;
    shown_by(probe, FlawKind::RetryWithoutPause).filter(|_| is_hasty)
}

/// To its caller, a write that hangs may have been carried out, just as one whose reply is lost.
fn repeated_write(reading: Reading<'_>, blow: Blow) -> Option<Suspicion> {
    reading.attempts()?;
    let (node, probe) = (&reading.tree.nodes[reading.index], reading.probe(blow)?);
    let goes_on = node.overlaps || reading.is_handled(probe) != Some(false);
    let needed = if goes_on { node.times } else { 1 };
    // If a caller further out repeats a write of its own, that is the cause.
    let outer_repeats_too = reading.retried_further_out(probe).iter().any(|outer| {
        let call = reading.tree.call_in(*outer, &probe.whole);
        call.and_then(|call| call.write)
            .is_some_and(|write| write.key.is_none())
    });
    shown_by(probe, FlawKind::RepeatedWrite)
        .filter(|_| node.is_write && probe.repeats_write(needed, outer_repeats_too))
}
