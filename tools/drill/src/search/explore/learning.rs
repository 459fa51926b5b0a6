//! Learns a route's calls from healthy requests: who makes each, in what order, and which together.
//!
//! No call names its cause. So each is held back in turn: what then waits for it depends on it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, sleep};

use super::lab::Lab;
use super::node::{Node, Tree};
use crate::plan::Target;
use crate::record::{Answer, CallEnd};
use crate::run::live::{Script, Seen, Signature, Trial, Watch};

const SAMPLES: usize = 7;
/// Requests before those, which fill caches and open connections.
const WARM_UP: usize = 3;
/// A healthy request is watched for this many seconds more, for calls that it leaves running.
const AFTERWARDS: f64 = 0.1;
/// Beyond this many calls for one request, an exploration would take too long.
const MAX_CALLS: usize = 200;
/// Time for a system whose parts start at different speeds.
const TIME_TO_START: Duration = Duration::from_secs(20);

/// A route's tree, and the calls that only some of its requests made.
pub(super) async fn learn(
    lab: &mut Lab<'_, '_, '_>,
    route: usize,
    name: &str,
) -> Result<(Tree, BTreeSet<Signature>)> {
    let mut tree = Tree {
        route,
        ..Tree::default()
    };
    let (mut samples, mut idle) = (Vec::new(), Vec::new());
    let (deadline, mut in_a_row) = (Instant::now() + TIME_TO_START, 0);
    while samples.len() < SAMPLES {
        let trial = lab.healthy(&tree, Script::default(), AFTERWARDS).await?;
        let has_failures = trial.calls.iter().any(|call| call.end == CallEnd::Failed);
        let is_late = Instant::now() > deadline;
        if !matches!(trial.answer, Some((Answer::Success, _))) || (has_failures && !is_late) {
            if let Some(how) = lab.session.death().await {
                bail!("the service died with no fault: {how}");
            }
            let met = match trial.answer {
                None => "no answer",
                Some((Answer::Fallback, _)) => "a fallback",
                _ => &trial.met,
            };
            ensure!(
                !is_late,
                "the route {name} is not healthy, even with no fault: it gets {met}"
            );
            sleep(Duration::from_millis(300)).await;
            continue;
        }
        in_a_row += 1;
        if in_a_row > WARM_UP {
            let length = trial.watched.min(1.0);
            idle.push(
                lab.session
                    .trial(Watch::default(), |it| it.watched >= length)
                    .await?,
            );
            samples.push(trial);
        }
    }
    let (steady, irregular) = steady_calls(&samples, &idle);
    ensure!(
        steady.len() <= MAX_CALLS,
        "a request of {name} makes over {MAX_CALLS} calls"
    );
    tree.nodes = steady;
    tree.latency = median(samples.iter().filter_map(|it| Some(it.answer?.1)));
    for trial in samples.iter().chain(&idle) {
        lab.learn(&mut tree, trial);
    }
    for index in 0..tree.nodes.len() {
        hold_back(lab, &mut tree, index, &samples).await?;
    }
    merge_repeats(&mut tree);
    Ok((tree, irregular))
}

pub(super) fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}

fn of_sign<'t>(trial: &'t Trial, signature: &Signature) -> Vec<&'t Seen> {
    trial
        .calls
        .iter()
        .filter(|call| call.arrival.signature == *signature)
        .collect()
}

/// The calls that nearly every request makes, in order; and the signs that only some do.
fn steady_calls(samples: &[Trial], idle: &[Trial]) -> (Vec<Node>, BTreeSet<Signature>) {
    let signs = samples
        .iter()
        .flat_map(|it| &it.calls)
        .map(|it| &it.arrival.signature);
    let (mut nodes, mut irregular) = (Vec::new(), BTreeSet::new());
    for signature in BTreeSet::from_iter(signs) {
        let counts = |trials: &[Trial]| {
            let mut counts = Vec::from_iter(trials.iter().map(|it| of_sign(it, signature).len()));
            counts.sort_unstable();
            counts
        };
        let (busy, idle) = (counts(samples), counts(idle));
        let count = busy[1].saturating_sub(idle[SAMPLES / 2]);
        if count == 0 && idle[SAMPLES - 1] == 0 && busy[SAMPLES - 2] > 0 {
            irregular.insert(signature.clone());
        }
        // To a tcp proxy, each exchange of a conversation looks like a call.
        let is_tcp = signature.request.is_none();
        for first in 0..if is_tcp { count.min(1) } else { count } {
            let each = Vec::from_iter(
                samples
                    .iter()
                    .filter_map(|it| of_sign(it, signature).get(first).copied()),
            );
            let mut node = Node::new(each[0], first);
            node.at = median(each.iter().map(|call| call.at));
            node.until = node.at + median(each.iter().map(|call| call.until - call.at));
            nodes.push(node);
        }
    }
    nodes.sort_by(|a, b| a.at.total_cmp(&b.at));
    (nodes, irregular)
}

/// Whether in most samples the call `inner` began while `outer` was under way. Their median times
/// would not do: on a busy machine, those of two calls in a row overlap.
fn is_within(tree: &Tree, samples: &[Trial], outer: usize, inner: usize) -> bool {
    let agreeing = samples.iter().filter(|trial| {
        let calls = tree.call_in(outer, trial).zip(tree.call_in(inner, trial));
        calls.is_some_and(|(outer, inner)| (outer.at..outer.until).contains(&inner.at))
    });
    agreeing.count() > samples.len() / 2
}

/// Later calls that come while this one is held run beside it. Of the rest, those within its time
/// are its callee's.
async fn hold_back(
    lab: &mut Lab<'_, '_, '_>,
    tree: &mut Tree,
    index: usize,
    samples: &[Trial],
) -> Result<()> {
    let node = tree.nodes[index].clone();
    let within =
        Vec::from_iter((0..tree.nodes.len()).map(|it| is_within(tree, samples, index, it)));
    let length = (tree.latency - node.at).clamp(0.0, 2.0) + 0.08;
    let hold = Some((
        node.signature.clone(),
        node.first,
        Duration::from_secs_f64(length),
    ));
    let trial = lab
        .healthy(
            tree,
            Script {
                hold,
                ..Script::default()
            },
            0.0,
        )
        .await?;
    let Some(held) = tree.call_in(index, &trial) else {
        return Ok(());
    };
    let released = held.until.min(held.at + length) - 0.002;
    let mut came = BTreeMap::<&Signature, usize>::new();
    for call in trial.calls.iter().filter(|call| call.at < released) {
        *came.entry(&call.arrival.signature).or_default() += 1;
    }
    let caller_ended = node.parent.map_or(trial.answer.map(|it| it.1), |it| {
        let parent = tree.call_in(it, &trial)?;
        (parent.end == CallEnd::Answered).then_some(parent.until)
    });
    tree.nodes[index].is_background = caller_ended.is_some_and(|at| at < released);

    // Calls that look alike cannot be told apart. So those that came are credited first to earlier
    // calls, then to those within the held one, then to those that another service makes.
    let is_earlier = |it: &usize| *it <= index;
    let is_claimed = |it: &usize| tree.nodes[*it].parent != node.parent;
    let mut all = Vec::from_iter(0..tree.nodes.len());
    all.sort_by_key(|it| (!is_earlier(it), !within[*it], !is_claimed(it)));
    for other in all {
        let count = came
            .get_mut(&tree.nodes[other].signature)
            .filter(|count| **count > 0);
        let has_come = count.map(|count| *count -= 1).is_some();
        let is_callees = match tree.nodes[other].signature.caller {
            Some(caller) => {
                caller == Target::Dependency(node.signature.edge)
                    && (within[other] || tree.nodes[other].parent.is_none())
            }
            None => !has_come && within[other],
        };
        if other > index && is_callees {
            tree.nodes[other].parent = Some(index);
        } else if other > index && has_come {
            tree.nodes[index].beside.push(other);
        }
    }
    if trial.calls.iter().any(|call| call.end != CallEnd::Answered) {
        lab.recover(tree, 1, true).await?;
    }
    Ok(())
}

/// One caller's calls that look alike become one node.
fn merge_repeats(tree: &mut Tree) {
    let (mut merged, mut places): (Vec<Node>, Vec<usize>) = Default::default();
    for (index, mut node) in tree.nodes.iter().cloned().enumerate() {
        node.parent = node.parent.map(|parent| places[parent]);
        match merged
            .iter()
            .position(|it| it.signature == node.signature && it.parent == node.parent)
        {
            Some(place) => {
                merged[place].times += 1;
                merged[place].overlaps |= merged[place].beside.contains(&index);
                merged[place].until = node.until;
                places.push(place);
            }
            None => {
                places.push(merged.len());
                merged.push(node);
            }
        }
    }
    for node in &mut merged {
        node.beside
            .iter_mut()
            .for_each(|other| *other = places[*other]);
    }
    tree.nodes = merged;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::live::Arrival;

    /// A request with one call to each dependency, from and until the given seconds.
    fn sample(calls: [(f64, f64); 2]) -> Trial {
        let seen = |(edge, (at, until))| Seen {
            arrival: Arrival {
                signature: Signature {
                    edge,
                    request: Some("GET /".into()),
                    caller: None,
                },
                place: edge,
                is_reused: false,
                is_grpc: false,
                is_struck: false,
                status: Some(200),
            },
            at,
            until,
            end: CallEnd::Answered,
            write: None,
            is_traced: false,
        };
        Trial {
            answer: None,
            met: String::new(),
            calls: calls.into_iter().enumerate().map(seen).collect(),
            watched: 10.0,
        }
    }

    fn tree_of(samples: &[Trial]) -> Tree {
        let idle = Trial {
            calls: Vec::new(),
            ..samples[0].clone()
        };
        Tree {
            nodes: steady_calls(samples, &vec![idle; SAMPLES]).0,
            ..Tree::default()
        }
    }

    #[test]
    fn a_call_that_follows_another_is_not_within_it_though_their_medians_overlap() {
        let mut samples = vec![sample([(1.0, 4.0), (4.5, 5.0)]); 3];
        samples.extend(vec![sample([(3.0, 4.0), (4.5, 5.0)]); 3]);
        samples.push(sample([(3.0, 6.0), (6.5, 7.0)]));
        let tree = tree_of(&samples);

        assert!(tree.nodes[0].contains(&tree.nodes[1]));
        assert!(!is_within(&tree, &samples, 0, 1));
    }

    #[test]
    fn a_callees_call_is_within_it_though_one_sample_is_odd() {
        let mut samples = vec![sample([(1.0, 4.0), (2.0, 3.0)]); SAMPLES - 1];
        samples.push(sample([(1.0, 2.0), (2.5, 3.0)]));

        assert!(is_within(&tree_of(&samples), &samples, 0, 1));
    }
}
