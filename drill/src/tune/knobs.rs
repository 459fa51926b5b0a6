//! The keys that the search may change, and the values that it tries for each.

use std::time::Duration;

use gmap_properties::{Property, same_name};
use gmap_resilience::PolicyKind::{self, Bulkhead, CircuitBreaker, Retry, TimeLimiter};
use gmap_resilience::internal::{members, values};

use crate::scenario::Library;
use crate::simulate::Guards;

const REFUSAL: &str = "io.github.resilience4j.circuitbreaker.CallNotPermittedException";
const OUTAGES: [&str; 3] = [
    "java.util.concurrent.TimeoutException",
    "java.io.IOException",
    "org.springframework.web.client.HttpServerErrorException",
];
const TIMEOUTS: &str =
    "50ms 100ms 150ms 200ms 250ms 300ms 350ms 400ms 500ms 600ms 750ms 1s 1500ms 2s 3s 5s 10s";

/// Resilience4j has each of these, but for the retry budget.
const CHOICES: &[(PolicyKind, &str, &str)] = &[
    (TimeLimiter, "timeoutDuration", TIMEOUTS),
    (Retry, "maxAttempts", "1 2 3 4 5"),
    (
        Retry,
        "waitDuration",
        "10ms 25ms 50ms 100ms 200ms 500ms 1s 2s",
    ),
    (Retry, "retryBudgetPercent", "10 20"),
    (
        CircuitBreaker,
        "slidingWindowSize",
        "4 6 8 10 14 20 30 50 100",
    ),
    (CircuitBreaker, "minimumNumberOfCalls", "3 5 10 20 50"),
    (
        CircuitBreaker,
        "slidingWindowType",
        "COUNT_BASED TIME_BASED",
    ),
    (CircuitBreaker, "failureRateThreshold", "10 20 30 50 75"),
    (
        CircuitBreaker,
        "waitDurationInOpenState",
        "1s 2s 3s 5s 8s 10s 15s 20s 30s 1m",
    ),
    (
        CircuitBreaker,
        "permittedNumberOfCallsInHalfOpenState",
        "1 2 3 5 10 20",
    ),
    (
        CircuitBreaker,
        "slowCallDurationThreshold",
        "100ms 250ms 500ms 1s 2s",
    ),
    (CircuitBreaker, "slowCallRateThreshold", "50 80"),
    (Bulkhead, "maxConcurrentCalls", "5 10 25 50 100 200 500"),
    (Bulkhead, "maxWaitDuration", "0ms 50ms 200ms"),
];

/// One key of one instance.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Knob {
    pub(super) kind: PolicyKind,
    pub(super) instance: String,
    pub(super) key: &'static str,
    /// The value in effect, as it would be written.
    pub(super) current: String,
    /// Whether setting it adds a policy that the caller does not have.
    pub(super) adds_policy: bool,
    /// The other values, the nearest to the current one first, each with how far it is.
    pub(super) choices: Vec<(String, f64)>,
}

impl Knob {
    pub(super) fn path(&self) -> String {
        format!(
            "resilience4j.{}.instances[{}].{}",
            self.kind, self.instance, self.key
        )
    }

    /// A pin is the key's name, after any of its policy's and its instance's; or one of those alone.
    pub(super) fn is_pinned_by(&self, pin: &str) -> bool {
        let kind = self.kind.to_string();
        let steps = ["resilience4j", &kind, "instances", &self.instance, self.key];
        pin.split('.')
            .all(|wanted| steps.iter().any(|step| same_name(step, wanted)))
    }
}

pub(super) fn knobs(guards: &Guards, library: Library) -> Vec<Knob> {
    let mut knobs = Vec::new();
    for guard in &guards.each {
        let members = members(&guards.settings, &guard.instance);
        for kind in [TimeLimiter, Retry, CircuitBreaker, Bulkhead] {
            let member = members.iter().find(|(member, _)| *member == kind);
            let first_name = guard.instance.split(',').next().unwrap_or_default().trim();
            let instance = member.map_or(first_name, |(_, name)| name);
            let values = values(&guards.settings, kind, instance);
            let mut add = |key: &'static str, choices: Vec<String>| {
                let adds_policy = member.is_none();
                let current = values.get(key).cloned().unwrap_or_default();
                // With no time limiter, the most patient one is the smallest change.
                let from = if adds_policy && kind == TimeLimiter {
                    "1m"
                } else {
                    &current
                };
                let others = choices
                    .into_iter()
                    .filter(|choice| adds_policy || *choice != current);
                let mut choices: Vec<_> = others
                    .map(|choice| (choice.clone(), distance(from, &choice)))
                    .collect();
                choices.sort_by(|a, b| a.1.total_cmp(&b.1));
                let instance = instance.to_owned();
                knobs.push(Knob {
                    kind,
                    instance,
                    key,
                    current,
                    adds_policy,
                    choices,
                });
            };
            for (_, key, choices) in CHOICES.iter().filter(|(owner, ..)| *owner == kind) {
                if library == Library::Gmap || *key != "retryBudgetPercent" {
                    add(key, choices.split(' ').map(str::to_owned).collect());
                }
            }
            let list = |key| values.get(key).map_or("[]", String::as_str);
            if kind == Retry && member.is_some() && library == Library::Resilience4j {
                add(
                    "ignoreExceptions",
                    vec![extended(list("ignoreExceptions"), &[REFUSAL])],
                );
            }
            // An empty list already records everything.
            if kind == CircuitBreaker && list("recordExceptions") != "[]" {
                let lists = [&OUTAGES[..1], &OUTAGES]
                    .map(|classes| extended(list("recordExceptions"), classes));
                add("recordExceptions", lists.into());
            }
        }
    }
    knobs
}

/// The items of a list that is written as `[a, b]`, or `None` for any other value.
pub(super) fn items(value: &str) -> Option<Vec<&str>> {
    let inside = value.strip_prefix('[')?.strip_suffix(']')?;
    Some(inside.split(", ").filter(|item| !item.is_empty()).collect())
}

fn extended(list: &str, classes: &[&str]) -> String {
    let mut all = items(list).unwrap_or_default();
    for class in classes {
        if !all.contains(class) {
            all.push(class);
        }
    }
    format!("[{}]", all.join(", "))
}

/// How many doublings lie between two numbers or times. Any other change counts as one.
fn distance(from: &str, to: &str) -> f64 {
    let size = |text| Some(Duration::parse(text).ok()?.as_secs_f64().max(0.001));
    size(from)
        .zip(size(to))
        .map_or(1.0, |(from, to)| (to / from).log2().abs())
}
