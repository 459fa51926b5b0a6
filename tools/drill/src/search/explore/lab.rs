//! Runs one experiment at a time, and waits for health between them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::blow::{Blow, DOWN};
use super::node::Tree;
use crate::record::{Answer, CallEnd};
use crate::run::live::{Script, Session, Signature, Trial, Watch};

/// Longer than a breaker's usual minute, so that one which is only open is no finding.
pub(super) const TIME_TO_RECOVER: Duration = Duration::from_secs(65);
/// Once a call is known to leave the service broken, it is not waited for again.
const SHORT_WAIT: Duration = Duration::from_secs(3);
/// After this many seconds with no call, a request that has been answered is over.
const QUIET: f64 = 0.02;
/// Likewise for a caller that nobody waits for, and that may be between two attempts.
pub(super) const QUIET_UNWATCHED: f64 = 1.3;
const MAX_ATTEMPTS: usize = 50;
/// Healthy requests after an experiment, so that its failures do not add up in a breaker.
const MAX_FLUSH: usize = 24;

pub(super) struct Lab<'l, 's, 'p> {
    pub(super) session: &'l mut Session<'s, 'p>,
    /// In seconds.
    pub(super) patience: f64,
    /// Calls that come whether or not anything fails, but not with each request.
    pub(super) noise: BTreeSet<Signature>,
    pub(super) experiments: usize,
}

/// How the service was once a fault had ended.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Aftermath {
    Healthy,
    Died(String),
    Stuck,
}

impl Lab<'_, '_, '_> {
    /// One request under no fault.
    pub(super) async fn healthy(
        &mut self,
        tree: &Tree,
        script: Script,
        at_least: f64,
    ) -> Result<Trial> {
        let limit = self.patience + at_least;
        let watch = Watch {
            route: Some(tree.route),
            script,
            down: None,
        };
        let is_over = |trial: &Trial| {
            let mut usual = trial
                .calls
                .iter()
                .filter(|it| tree.count(&it.arrival.signature) > 0);
            let is_busy = usual.any(|call| {
                call.end == CallEnd::Waiting && call.arrival.signature.request.is_some()
            });
            let is_due = tree
                .usual()
                .any(|it| it.is_background && trial.watched < it.at * 2.0 + QUIET);
            let has_ended = trial
                .answer
                .is_some_and(|(_, at)| trial.watched >= at + at_least);
            (has_ended && !is_busy && !is_due) || trial.watched > limit
        };
        self.session.trial(watch, is_over).await
    }

    pub(super) async fn strike(
        &mut self,
        tree: &Tree,
        index: usize,
        blow: Blow,
        is_capped: bool,
    ) -> Result<Trial> {
        let (node, patience) = (&tree.nodes[index], self.patience);
        let watch = Watch {
            route: Some(tree.route),
            script: tree.script(index, blow, is_capped),
            down: (blow == DOWN).then_some(node.signature.edge),
        };
        let is_over = |trial: &Trial| {
            let struck = Vec::from_iter(trial.calls.iter().filter(|it| it.arrival.is_struck));
            let is_own = |signature: &Signature| {
                signature.request.is_some() && !self.noise.contains(signature)
            };
            let calls = trial
                .calls
                .iter()
                .filter(|it| is_own(&it.arrival.signature) || it.arrival.is_struck);
            let last_start = calls.clone().map(|it| it.at).fold(0.0, f64::max);
            let last_end = calls.clone().map(|it| it.until).fold(0.0, f64::max);
            let is_unwatched =
                tree.is_in_background(index) || tree.abandoned(index, trial).is_some();
            let gap = struck
                .windows(2)
                .map(|pair| pair[1].at - pair[0].until)
                .fold(0.0, f64::max);
            let quiet = if is_unwatched {
                QUIET_UNWATCHED.max(gap * 2.5).min(patience)
            } else {
                QUIET
            };
            // A caller that has answered may still hold a call that it no longer waits for.
            let is_idle = trial.watched - last_end >= quiet || !is_unwatched;
            let has_ended = trial
                .answer
                .is_some_and(|(_, at)| trial.watched >= at + QUIET)
                && is_idle;
            let has_waited = trial.watched - last_start > patience * 1.05 + 0.1 + tree.latency;
            has_ended
                || has_waited
                || struck.len() > MAX_ATTEMPTS * node.times
                || trial.watched > patience * 6.0
        };
        let trial = self.session.trial(watch, is_over).await?;
        self.experiments += 1;
        Ok(trial)
    }

    /// Sends requests until they are as they were, for long enough to outweigh `failures`.
    pub(super) async fn recover(
        &mut self,
        tree: &mut Tree,
        failures: usize,
        is_patient: bool,
    ) -> Result<Aftermath> {
        let deadline = Instant::now()
            + if is_patient {
                TIME_TO_RECOVER
            } else {
                SHORT_WAIT
            };
        let (mut in_a_row, mut pause) = (0, Duration::from_millis(20));
        while in_a_row < (2 + 2 * failures).min(MAX_FLUSH) {
            let trial = self.healthy(tree, Script::default(), 0.0).await?;
            if is_healthy(tree, &trial) {
                self.learn(tree, &trial);
                in_a_row += 1;
                continue;
            } else if let Some(how) = self.session.death().await {
                return Ok(Aftermath::Died(how));
            } else if Instant::now() > deadline {
                return Ok(Aftermath::Stuck);
            }
            // Requests that fail now and then even so must not be taken for a service that is stuck.
            in_a_row /= 2;
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
        Ok(Aftermath::Healthy)
    }

    pub(super) fn learn(&mut self, tree: &mut Tree, trial: &Trial) {
        for call in &trial.calls {
            let signature = &call.arrival.signature;
            if tree.count(signature) == 0 {
                self.noise.insert(signature.clone());
            } else if call.end == CallEnd::Answered {
                tree.took
                    .entry(signature.clone())
                    .or_default()
                    .push(call.until - call.at);
            }
        }
    }
}

/// A live answer, for which every usual call was made.
fn is_healthy(tree: &Tree, trial: &Trial) -> bool {
    let is_made = |signature: &Signature| {
        trial
            .calls
            .iter()
            .any(|it| it.arrival.signature == *signature && it.end != CallEnd::Failed)
    };
    matches!(trial.answer, Some((Answer::Success, _)))
        && tree.usual().all(|node| is_made(&node.signature))
}
