//! Keeps a job's or a poller's calls from being taken for the attempts of a request.

use anyhow::Result;

use super::blow::HANG;
use super::lab::Lab;
use super::node::Tree;
use super::reading::{Probe, Reading};
use crate::run::live::{Trial, Watch};

/// Whether it has a number of attempts that no earlier probe bears out. Only a hang can bear out
/// a hang, since the timeout may be read from its second call.
pub(super) fn is_unconfirmed(reading: Reading<'_>, probe: &Probe) -> bool {
    let count = reading.attempts_in(probe).len();
    let agrees = |other: &Probe| {
        (other.blow == HANG) == (probe.blow == HANG) && reading.attempts_in(other).len() == count
    };
    count > 1 && reading.tree.can_count(reading.index) && !reading.probes.iter().any(agrees)
}

/// Listens with no request, for as long as three of the call's experiments take. In the first of them,
/// late retries may still come. In the rest, a job is heard if it met both an experiment and its repeat.
pub(super) async fn sort_out(
    lab: &mut Lab<'_, '_, '_>,
    tree: &mut Tree,
    index: usize,
    probes: &mut [Probe],
) -> Result<()> {
    let reading = Reading {
        tree,
        index,
        probes,
    };
    let retried = reading
        .probes
        .iter()
        .filter(|probe| reading.attempts_in(probe).len() > 1);
    let longest = retried.map(|it| it.whole.watched).fold(0.0, f64::max);
    if longest > tree.listened && tree.can_count(index) {
        let is_over = |trial: &Trial| trial.watched >= 3.0 * longest;
        let idle = lab.session.trial(Watch::default(), is_over).await?;
        let heard = idle.calls.into_iter().filter(|call| call.at > longest);
        tree.strays.extend(heard.map(|call| call.arrival.signature));
        tree.listened = longest;
    }
    let traced = tree.nodes.iter().filter(|node| node.is_traced);
    for node in traced.filter(|node| tree.strays.contains(&node.signature)) {
        for probe in probes.iter_mut() {
            for trial in [&mut probe.whole].into_iter().chain(&mut probe.capped) {
                let calls = &mut trial.calls;
                calls.retain(|call| call.is_traced || call.arrival.signature != node.signature);
            }
        }
    }
    Ok(())
}
