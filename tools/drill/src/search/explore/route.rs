//! Explores one route: it fails each call in each way, and then the calls that those failures bring out.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::blow::{Blow, DOWN};
use super::lab::{Aftermath, Lab, QUIET_UNWATCHED};
use super::node::{Node, Tree};
use super::reading::{Probe, Reading, struck};
use super::strays;
use super::suspicions::{Suspicion, suspicions};
use crate::judge::FlawKind;
use crate::run::live::{Seen, Signature};

/// A fallback's fallback is tried, and nothing beyond.
const MAX_GIVENS: usize = 2;
/// For so long, an experiment is repeated until it meets its call.
const TIME_TO_MEET: Duration = Duration::from_secs(15);

/// What is known of one call.
#[derive(Default)]
pub(super) struct Study {
    pub(super) probes: Vec<Probe>,
    /// Those that showed twice.
    pub(super) flaws: Vec<Suspicion>,
    /// Those that did not show again.
    pub(super) doubts: Vec<FlawKind>,
    /// Whether the repeat of an experiment had another number of attempts.
    pub(super) is_unsteady: bool,
}

pub(super) struct Explored {
    pub(super) tree: Tree,
    /// One for each node, unless the service broke and could not be started again.
    pub(super) studies: Vec<Study>,
    pub(super) is_broken: bool,
}

impl Explored {
    pub(super) fn reading(&self, index: usize) -> Reading<'_> {
        Reading {
            tree: &self.tree,
            index,
            probes: self.studies.get(index).map_or(&[], |study| &study.probes),
        }
    }

    /// Adds the study of the next call.
    pub(super) async fn study_next(&mut self, lab: &mut Lab<'_, '_, '_>) -> Result<()> {
        let index = self.studies.len();
        self.studies.push(Study::default());
        for blow in self.tree.blows(index) {
            let is_patient = !self.is_known_to_break(index);
            let probe = self.confirmed_probe(lab, index, blow, is_patient).await?;
            self.studies[index].probes.extend(probe);
        }
        strays::sort_out(lab, &mut self.tree, index, &mut self.studies[index].probes).await?;
        let mut first = suspicions(self.reading(index));
        let has_harm = |outer: usize| self.studies[outer].flaws.iter().any(is_harm);
        if self.tree.ancestors(index).any(has_harm) {
            first.retain(|suspicion| !is_harm(suspicion));
        }
        let mut blows = Vec::new();
        for blow in first
            .iter()
            .flat_map(|it| [Some(it.blow), it.also])
            .flatten()
        {
            if !blows.contains(&blow) {
                blows.push(blow);
            }
        }
        let attempts = self.reading(index).attempts();
        for blow in blows {
            let is_patient = !self.is_known_to_break(index)
                || first.iter().any(|it| is_harm(it) && it.blow == blow);
            if let Some(again) = self.confirmed_probe(lab, index, blow, is_patient).await? {
                let probes = self.studies[index].probes.iter_mut();
                probes
                    .filter(|probe| probe.blow == blow)
                    .for_each(|probe| *probe = again.clone());
            }
        }
        strays::sort_out(lab, &mut self.tree, index, &mut self.studies[index].probes).await?;
        self.studies[index].is_unsteady |= self.reading(index).attempts() != attempts;
        let second = suspicions(self.reading(index));
        for suspicion in first {
            match second
                .iter()
                .find(|again| again.kind.id() == suspicion.kind.id())
            {
                Some(again) => self.studies[index].flaws.push(again.clone()),
                None => self.studies[index].doubts.push(suspicion.kind),
            }
        }
        self.add_revealed(lab, index);
        Ok(())
    }

    fn is_known_to_break(&self, index: usize) -> bool {
        let mut probes = self
            .tree
            .path(index)
            .flat_map(|it| &self.studies[it].probes);
        probes.any(|probe| probe.aftermath == Aftermath::Stuck)
    }

    /// A stray call can only add to the attempts, so of two probes that differ the lower counts.
    async fn confirmed_probe(
        &mut self,
        lab: &mut Lab<'_, '_, '_>,
        index: usize,
        blow: Blow,
        is_patient: bool,
    ) -> Result<Option<Probe>> {
        let Some(probe) = self.probe(lab, index, blow, is_patient).await? else {
            return Ok(None);
        };
        let is_harmless = probe.aftermath == Aftermath::Healthy;
        if !is_harmless || !strays::is_unconfirmed(self.reading(index), &probe) {
            return Ok(Some(probe));
        }
        // Late retries of the last experiment must not land in the repeat.
        sleep(Duration::from_secs_f64(QUIET_UNWATCHED)).await;
        let again = self.probe(lab, index, blow, is_patient).await?;
        let Some(again) = again.filter(Probe::is_met) else {
            return Ok(Some(probe));
        };
        let [first, second] = [&probe, &again].map(|it| self.reading(index).attempts_in(it).len());
        self.studies[index].is_unsteady |= first != second;
        let is_better = second <= first || again.aftermath != Aftermath::Healthy;
        Ok(Some(if is_better { again } else { probe }))
    }

    /// `None` if the service is broken for good.
    async fn probe(
        &mut self,
        lab: &mut Lab<'_, '_, '_>,
        index: usize,
        blow: Blow,
        is_patient: bool,
    ) -> Result<Option<Probe>> {
        if self.is_broken {
            return Ok(None);
        }
        let mut whole = lab.strike(&self.tree, index, blow, false).await?;
        // A cache, or a fallback's own breaker, may keep the call away for a while.
        let is_hopeless = self.studies[index]
            .probes
            .iter()
            .any(|probe| !probe.is_met());
        let deadline = Instant::now() + TIME_TO_MEET;
        while struck(&whole).is_empty() && blow != DOWN && !is_hopeless && Instant::now() < deadline
        {
            sleep(Duration::from_secs(1)).await;
            self.heal(lab, 1, is_patient).await?;
            whole = lab.strike(&self.tree, index, blow, false).await?;
        }
        let aftermath = self
            .heal(lab, struck(&whole).len().max(2), is_patient)
            .await?;
        let mut probe = Probe {
            blow,
            whole,
            capped: None,
            aftermath,
        };
        let is_shared = !self.reading(index).retried_further_out(&probe).is_empty();
        if is_shared && blow != DOWN && !self.is_broken {
            let capped = lab.strike(&self.tree, index, blow, true).await?;
            self.heal(lab, struck(&capped).len(), is_patient).await?;
            probe.capped = Some(capped);
        }
        Ok(Some(probe))
    }

    async fn heal(
        &mut self,
        lab: &mut Lab<'_, '_, '_>,
        failures: usize,
        is_patient: bool,
    ) -> Result<Aftermath> {
        let aftermath = lab.recover(&mut self.tree, failures, is_patient).await?;
        if aftermath != Aftermath::Healthy {
            self.is_broken = !lab.session.restart().await?
                || lab.recover(&mut self.tree, 1, true).await? != Aftermath::Healthy;
        }
        Ok(aftermath)
    }

    /// The calls that were made in this one's place, under more than one fault.
    fn add_revealed(&mut self, lab: &Lab<'_, '_, '_>, index: usize) {
        let mut seen = BTreeMap::<&Signature, Vec<(&Probe, &Seen)>>::new();
        for probe in &self.studies[index].probes {
            let Some((failed, (_, answered))) = struck(&probe.whole)
                .first()
                .copied()
                .zip(probe.whole.answer)
            else {
                continue;
            };
            for call in probe
                .whole
                .calls
                .iter()
                .filter(|call| (failed.at..answered).contains(&call.at))
            {
                let signature = &call.arrival.signature;
                if self.tree.count(signature) == 0 && !lab.noise.contains(signature) {
                    let known = seen.entry(signature).or_default();
                    known.extend(
                        known
                            .iter()
                            .all(|(it, _)| it.blow != probe.blow)
                            .then_some((probe, call)),
                    );
                }
            }
        }
        let mut revealed =
            Vec::from_iter(seen.into_values().filter(|it| it.len() > 1).map(|it| it[0]));
        revealed.sort_by(|a, b| a.1.at.total_cmp(&b.1.at));
        let (first_new, has_room) = (
            self.tree.nodes.len(),
            self.tree.givens(index).len() < MAX_GIVENS,
        );
        for (probe, call) in revealed.into_iter().filter(|_| has_room) {
            let mut node = Node::new(call, 0);
            node.parent =
                (first_new..self.tree.nodes.len()).rfind(|it| self.tree.nodes[*it].contains(&node));
            if node.parent.is_none() {
                (node.parent, node.given) =
                    (self.tree.nodes[index].parent, Some((index, probe.blow)));
            }
            self.tree
                .took
                .insert(node.signature.clone(), vec![call.until - call.at]);
            self.tree.nodes.push(node);
        }
    }
}

fn is_harm(suspicion: &Suspicion) -> bool {
    matches!(suspicion.kind, FlawKind::Crash(_) | FlawKind::NoRecovery(_))
}
