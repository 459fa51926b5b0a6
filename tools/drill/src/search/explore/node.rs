//! One caller's calls of one kind, within the requests of a route.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::blow::{Blow, CUT, DOWN, HANG, RESET};
use crate::plan::Trouble;
use crate::record::CallEnd;
use crate::run::live::{Script, Seen, Selection, Signature, Trial};

/// Time enough for a concurrent call to have ended.
const MARGIN: f64 = 0.03;
/// A proxy may note the end of a call so many seconds after its caller has seen it.
const PROXY_LAG: f64 = 0.015;

/// Times are those of a healthy request, in seconds since it was sent.
#[derive(Debug, Clone)]
pub(super) struct Node {
    pub(super) signature: Signature,
    /// How many calls of its signature come before its first.
    pub(super) first: usize,
    /// How often a request makes it.
    pub(super) times: usize,
    pub(super) at: f64,
    pub(super) until: f64,
    /// Whether its calls are made at once, rather than in turn.
    pub(super) overlaps: bool,
    /// The call whose callee makes this one. It stands before it.
    pub(super) parent: Option<usize>,
    /// Later calls that do not wait for this one.
    pub(super) beside: Vec<usize>,
    /// Whether its caller answers without waiting for it.
    pub(super) is_background: bool,
    /// For a call that only a failure brings out: the failed call, and how it failed.
    pub(super) given: Option<(usize, Blow)>,
    pub(super) is_write: bool,
    pub(super) is_grpc: bool,
    pub(super) is_traced: bool,
}

impl Node {
    pub(super) fn new(call: &Seen, first: usize) -> Self {
        Self {
            signature: call.arrival.signature.clone(),
            first,
            times: 1,
            at: call.at,
            until: call.until,
            overlaps: false,
            parent: None,
            beside: Vec::new(),
            is_background: false,
            given: None,
            is_write: call.write.is_some() && !call.arrival.is_grpc,
            is_grpc: call.arrival.is_grpc,
            is_traced: call.is_traced,
        }
    }

    pub(super) fn is_tcp(&self) -> bool {
        self.signature.request.is_none()
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        self.at <= other.at && other.at <= self.until
    }
}

/// The calls of one route, each after its parent.
#[derive(Debug, Clone, Default)]
pub(super) struct Tree {
    pub(super) route: usize,
    pub(super) nodes: Vec<Node>,
    /// Of a healthy request, in seconds.
    pub(super) latency: f64,
    /// How long each call of a signature took while all was well.
    pub(super) took: BTreeMap<Signature, Vec<f64>>,
    /// The calls that came with no request.
    pub(super) strays: BTreeSet<Signature>,
    /// The longest experiment, in seconds, for which strays have been listened for.
    pub(super) listened: f64,
}

impl Tree {
    /// Whether calls that no request made look just like this one.
    pub(super) fn is_among_strays(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        !node.is_tcp() && !node.is_traced && self.strays.contains(&node.signature)
    }

    /// Whether its attempts can be told from other traffic.
    pub(super) fn can_count(&self, index: usize) -> bool {
        !self.nodes[index].is_tcp() && !self.is_among_strays(index)
    }

    /// The nearest first.
    pub(super) fn ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.nodes[index].parent, |it| self.nodes[*it].parent)
    }

    /// This call, and then its ancestors.
    pub(super) fn path(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::once(index).chain(self.ancestors(index))
    }

    /// The failures without which this call is not made.
    pub(super) fn givens(&self, index: usize) -> Vec<(usize, Blow)> {
        let given = |it: usize| self.path(it).find_map(|it| self.nodes[it].given);
        std::iter::successors(given(index), |(failed, _)| given(*failed)).collect()
    }

    /// The calls that every healthy request makes.
    pub(super) fn usual(&self) -> impl Iterator<Item = &Node> {
        let all = self.nodes.iter().enumerate();
        all.filter(|(index, _)| self.givens(*index).is_empty())
            .map(|(_, node)| node)
    }

    pub(super) fn count(&self, signature: &Signature) -> usize {
        let own = self
            .nodes
            .iter()
            .filter(|node| node.signature == *signature);
        own.map(|node| node.times).sum()
    }

    /// Other callers' calls that look just like this one's.
    pub(super) fn twins(&self, index: usize) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(move |it| {
            *it != index && self.nodes[*it].signature == self.nodes[index].signature
        })
    }

    /// The gentlest first, so that they are known even if a later one breaks the service.
    pub(super) fn blows(&self, index: usize) -> Vec<Blow> {
        let node = &self.nodes[index];
        let statuses = match node.is_grpc {
            true => vec![Trouble::Errors],
            false => vec![Trouble::Status(500), Trouble::Status(503)],
        };
        let mut blows = Vec::from_iter(statuses.into_iter().map(Blow::Trouble));
        blows.extend(
            [CUT]
                .into_iter()
                .chain(node.is_write.then_some(Blow::DropReply)),
        );
        blows.retain(|_| !node.is_tcp());
        // A dependency is down for all its calls, so that tells of one only if there is no other.
        let is_alone = self
            .nodes
            .iter()
            .filter(|it| it.signature.edge == node.signature.edge)
            .count()
            == 1;
        blows.extend(
            [Some(RESET), is_alone.then_some(DOWN), Some(HANG)]
                .into_iter()
                .flatten(),
        );
        blows
    }

    /// Strikes this call alone. With `is_capped`, those further out cannot repeat it by retrying.
    pub(super) fn script(&self, index: usize, blow: Blow, is_capped: bool) -> Script {
        let node = &self.nodes[index];
        let path = Vec::from_iter(self.path(index));
        let mut selection = Selection {
            signature: node.signature.clone(),
            skip: node.first,
            outside: Vec::new(),
            inside: None,
        };
        let mut hold = None;
        for twin in self.twins(index) {
            let others = Vec::from_iter(self.ancestors(twin));
            let foreign = Vec::from_iter(others.iter().filter(|it| !path.contains(it)));
            selection
                .outside
                .extend(foreign.iter().map(|it| self.nodes[**it].signature.clone()));
            selection.inside = node
                .parent
                .map(|parent| self.nodes[parent].signature.clone());
            // Where the two ways part, a branch that runs at the same time is let go first.
            let own = path
                .iter()
                .rfind(|it| !others.contains(it))
                .copied()
                .unwrap_or(index);
            let other = foreign.last().map_or(twin, |it| **it);
            if self.nodes[own].beside.contains(&other) || self.nodes[other].beside.contains(&own) {
                let (held, wait) = (
                    &self.nodes[own],
                    self.nodes[other].until - self.nodes[own].at,
                );
                hold = Some((
                    held.signature.clone(),
                    held.first,
                    Duration::from_secs_f64(wait.max(0.0) + MARGIN),
                ));
                if own != index && self.nodes[twin].first > node.first {
                    selection.skip += self.nodes[twin].times;
                }
            }
        }
        let cap = |it: &usize| {
            (
                self.nodes[*it].signature.clone(),
                self.count(&self.nodes[*it].signature),
            )
        };
        let given =
            |(failed, blow): (usize, Blow)| (self.nodes[failed].signature.clone(), blow.fault());
        Script {
            target: (blow != DOWN).then(|| (selection, blow.fault())),
            given: self.givens(index).into_iter().map(given).collect(),
            caps: if is_capped {
                path[1..].iter().map(cap).collect()
            } else {
                HashMap::new()
            },
            hold,
        }
    }

    /// The call of this node that the trial began with.
    pub(super) fn call_in<'t>(&self, index: usize, trial: &'t Trial) -> Option<&'t Seen> {
        let node = &self.nodes[index];
        trial
            .calls
            .iter()
            .filter(|it| it.arrival.signature == node.signature)
            .nth(node.first)
    }

    /// Whether the request is answered without waiting for it.
    pub(super) fn is_in_background(&self, index: usize) -> bool {
        self.path(index).any(|it| self.nodes[it].is_background)
    }

    /// The first call further out that was given up, and when. One that is left open was given up
    /// by the time that the request was answered.
    pub(super) fn abandoned(&self, index: usize, trial: &Trial) -> Option<(usize, f64)> {
        let given_up = |outer: usize| {
            let call = self.call_in(outer, trial)?;
            let closed = Some(call.until).filter(|_| call.end == CallEnd::GivenUp);
            let answered = trial.answer.map(|(_, at)| at);
            let is_awaited = !self.is_in_background(outer) && !self.nodes[outer].is_tcp();
            let left = answered.filter(|at| is_awaited && call.until > at + PROXY_LAG);
            Some((outer, closed.or(left)?))
        };
        let all = self.ancestors(index).filter_map(given_up);
        all.min_by(|a, b| a.1.total_cmp(&b.1))
    }
}
