//! Reads from the trials of one call how its caller treats it.

use std::collections::HashSet;
use std::time::Duration;

use super::blow::{Blow, CUT, DOWN, HANG, RESET};
use super::lab::Aftermath;
use super::node::Tree;
use crate::plan::Trouble;
use crate::record::{CallEnd, Need};
use crate::run::live::{Seen, Signature, Trial};

/// An attempt that follows within this many seconds had no pause before it.
pub(super) const AT_ONCE: f64 = 0.009;
/// Two things that happen within this many seconds are taken to have one cause.
pub(super) const SAME_TIME: f64 = 0.05;

/// One call, failed in one way.
#[derive(Debug, Clone)]
pub(super) struct Probe {
    pub(super) blow: Blow,
    pub(super) whole: Trial,
    /// If callers further out retried: the same experiment with their retries held off.
    pub(super) capped: Option<Trial>,
    pub(super) aftermath: Aftermath,
}

#[derive(Clone, Copy)]
pub(super) struct Reading<'r> {
    pub(super) tree: &'r Tree,
    pub(super) index: usize,
    pub(super) probes: &'r [Probe],
}

/// The calls among `calls` that their caller chose to make. A client that finds a kept connection
/// broken may send the call again by itself, at once.
pub(super) fn deliberate<'t>(calls: &[&'t Seen], blow: Blow) -> Vec<&'t Seen> {
    let is_resent = |place: usize| {
        let (call, next) = (calls[place], calls.get(place + 1));
        blow.breaks_the_connection()
            && call.arrival.is_reused
            && !call.arrival.is_grpc
            && next.is_some_and(|next| next.at - call.until < AT_ONCE)
    };
    (0..calls.len())
        .filter(|place| !is_resent(*place))
        .map(|place| calls[place])
        .collect()
}

pub(super) fn struck(trial: &Trial) -> Vec<&Seen> {
    trial
        .calls
        .iter()
        .filter(|call| call.arrival.is_struck)
        .collect()
}

/// To two digits, since no measurement here is finer.
pub(super) fn rounded(seconds: f64) -> Duration {
    let millis = (seconds * 1000.0).max(0.0);
    let step = 10_f64.powf((millis.max(10.0).log10() - 1.0).floor());
    let step = if (10.0..20.0).contains(&(millis / step)) && step > 1.0 {
        step / 2.0
    } else {
        step
    };
    Duration::from_millis(((millis / step).round() * step) as u64)
}

impl Probe {
    fn own(&self) -> &Trial {
        self.capped.as_ref().unwrap_or(&self.whole)
    }

    pub(super) fn is_met(&self) -> bool {
        self.blow == DOWN || !struck(&self.whole).is_empty()
    }

    pub(super) fn route_survives(&self) -> bool {
        self.whole
            .answer
            .is_some_and(|(answer, _)| answer.is_success())
    }

    /// Whether the dependency got one write twice, with no key to tell it so.
    pub(super) fn repeats_write(&self, times: usize, without_outer_retries: bool) -> bool {
        let calls = struck(if without_outer_retries {
            self.own()
        } else {
            &self.whole
        });
        let writes = calls.iter().filter_map(|call| call.write);
        HashSet::<_>::from_iter(writes.map(|write| write.key.ok_or(write.call))).len() > times
    }
}

impl<'r> Reading<'r> {
    pub(super) fn probe(self, blow: Blow) -> Option<&'r Probe> {
        self.probes
            .iter()
            .find(|probe| probe.blow == blow && probe.is_met())
    }

    /// Whether the caller answered well in spite of it. `None` if it was not waited for.
    pub(super) fn is_handled(self, probe: &Probe) -> Option<bool> {
        let Some(parent) = self.tree.nodes[self.index].parent else {
            return Some(probe.whole.answer?.0.is_success());
        };
        match self.tree.call_in(parent, &probe.whole)?.end {
            CallEnd::Answered => Some(true),
            CallEnd::Failed => Some(false),
            _ => None,
        }
    }

    /// Those that broke the call. A caller that does not read the body never notices a cut.
    pub(super) fn breaking(self) -> impl Iterator<Item = (Trouble, &'r Probe)> {
        let is_handled = move |probe: &Probe| self.is_handled(probe) == Some(true);
        let ignores_body =
            self.probe(CUT).is_some_and(is_handled) && !self.probe(RESET).is_some_and(is_handled);
        let met = self
            .probes
            .iter()
            .filter(move |it| it.is_met() && !(ignores_body && it.blow == CUT));
        met.filter_map(|probe| Some((probe.blow.trouble()?, probe)))
    }

    pub(super) fn need(self) -> Need {
        let survived = Vec::from_iter(self.breaking().map(|(_, probe)| probe.route_survives()));
        match (survived.contains(&true), survived.contains(&false)) {
            _ if !self.tree.givens(self.index).is_empty() => Need::Optional,
            (true, false) => Need::Optional,
            (true, true) => Need::Partly,
            _ => Need::Required,
        }
    }

    /// The attempts at one of the caller's calls. A caller that stops at a failure makes only the first.
    pub(super) fn attempts_in(self, probe: &'r Probe) -> Vec<&'r Seen> {
        let node = &self.tree.nodes[self.index];
        let mut calls = deliberate(&struck(probe.own()), probe.blow);
        let mut ancestors = self
            .tree
            .ancestors(self.index)
            .map(|it| &self.tree.nodes[it]);
        let is_in_many =
            ancestors.any(|it| it.overlaps || (it.times > 1 && probe.route_survives()));
        if node.overlaps {
            return calls.into_iter().step_by(node.times).collect();
        } else if self.is_handled(probe) != Some(false) || is_in_many {
            calls.truncate(calls.len().div_ceil(node.times));
        }
        calls
    }

    /// The probe with the most attempts; of equals, the first, whose failures are the quickest.
    pub(super) fn most_retried(self) -> Option<&'r Probe> {
        let probes = self
            .probes
            .iter()
            .rev()
            .filter(|it| it.is_met() && it.blow != DOWN);
        probes.max_by_key(|probe| self.attempts_in(probe).len())
    }

    pub(super) fn attempts(self) -> Option<u32> {
        let count = self.attempts_in(self.most_retried()?).len() as u32;
        Some(count).filter(|_| self.tree.can_count(self.index))
    }

    /// In seconds.
    pub(super) fn waits(self) -> Vec<f64> {
        let probe = self.most_retried().filter(|_| self.attempts().is_some());
        let calls = probe.map_or(Vec::new(), |probe| self.attempts_in(probe));
        let ended = calls
            .windows(2)
            .filter(|pair| pair[0].end != CallEnd::Waiting);
        ended
            .map(|pair| (pair[1].at - pair[0].until).max(0.0))
            .collect()
    }

    /// When the caller itself answered, if it did.
    fn caller_answered(self, trial: &Trial) -> Option<f64> {
        let Some(parent) = self.tree.nodes[self.index].parent else {
            return Some(trial.answer?.1);
        };
        let call = self.tree.call_in(parent, trial)?;
        matches!(call.end, CallEnd::Answered | CallEnd::Failed).then_some(call.until)
    }

    /// Over tcp, a call that still waits when the request has ended may be one that no request made.
    pub(super) fn shows_hang(self) -> bool {
        self.probe(HANG).is_some_and(|probe| {
            !self.tree.nodes[self.index].is_tcp()
                || probe.whole.answer.is_none()
                || self.timeout().is_some()
        })
    }

    pub(super) fn was_cut_short(self) -> bool {
        let is_explained = |probe: &Probe| probe.blow == HANG && self.timeout().is_none();
        self.probes
            .iter()
            .any(|probe| probe.whole.answer.is_none() && !is_explained(probe))
    }

    /// In seconds. A caller may stop waiting without closing the connection.
    pub(super) fn timeout(self) -> Option<f64> {
        let (node, probe) = (&self.tree.nodes[self.index], self.probe(HANG)?);
        let calls = self.attempts_in(probe);
        let first = calls.first()?;
        let wait = self.waits().first().copied().unwrap_or(0.0);
        let closed = Some(first.until).filter(|_| first.end == CallEnd::GivenUp);
        let retried = calls
            .get(1)
            .filter(|_| self.tree.can_count(self.index))
            .map(|next| next.at - wait);
        let answered = self
            .caller_answered(probe.own())
            .filter(|_| !node.is_background);
        let moved_on = retried.or(answered);
        // A close that comes first is the more exact.
        let end =
            closed.filter(|closed| moved_on.is_none_or(|at| *closed <= at + wait + SAME_TIME));
        Some(end.or(moved_on)? - first.at)
    }

    /// From the first attempt until the last has ended, in seconds since the request was sent.
    pub(super) fn span(self, probe: &'r Probe) -> Option<(f64, f64)> {
        let mut calls = struck(probe.own());
        if self.tree.is_among_strays(self.index) {
            calls.truncate(1);
        }
        let last = calls.last()?;
        let until = match last.end {
            CallEnd::Waiting => last.until.min(last.at + self.timeout()?),
            _ => last.until,
        };
        Some((calls.first()?.at, until))
    }

    /// The calls further out that were made again in a probe, outermost first.
    pub(super) fn retried_further_out(self, probe: &Probe) -> Vec<usize> {
        let is_retried = |ancestor: &usize| {
            let node = &self.tree.nodes[*ancestor];
            let count = |signature: &Signature| {
                probe
                    .whole
                    .calls
                    .iter()
                    .filter(|it| it.arrival.signature == *signature)
                    .count()
            };
            let rounds = node.parent.map_or(1, |parent| {
                count(&self.tree.nodes[parent].signature)
                    .div_ceil(self.tree.count(&self.tree.nodes[parent].signature))
            });
            self.tree.can_count(*ancestor)
                && count(&node.signature) > self.tree.count(&node.signature) * rounds.max(1)
        };
        let mut retried = Vec::from_iter(self.tree.ancestors(self.index).filter(is_retried));
        retried.reverse();
        retried
    }

    /// The status with which the caller answers when this call has failed.
    pub(super) fn fails_with(self) -> Option<u16> {
        let parent = self.tree.nodes[self.index].parent?;
        let mut failed = self
            .probes
            .iter()
            .filter(|it| self.is_handled(it) == Some(false));
        failed.find_map(|probe| {
            self.tree
                .call_in(parent, &probe.whole)?
                .arrival
                .status
                .filter(|it| *it >= 400)
        })
    }
}
