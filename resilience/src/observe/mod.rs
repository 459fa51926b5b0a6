//! Shows every policy in one shape, so that meters, actuator and monitor need know none of them.
//!
//! A new policy gets a file here, and the compiler asks for it in the matches below.

mod breaker;
mod bulkhead;
mod rate_limiter;
mod retry;
mod snapshot;
mod time_limiter;

pub use snapshot::{Meter, PolicyEvent, Reading, Snapshot};

use crate::{Event, Policy, PolicyKind, Settings};

/// What a kind of policy is called where it is shown. Both kinds of bulkhead have the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Label {
    /// As in the actuator's JSON, such as `circuitBreaker`.
    pub singular: &'static str,
    /// Likewise, such as `circuitBreakers`.
    pub plural: &'static str,
    /// For people, such as `Circuit breakers`.
    pub title: &'static str,
    /// Whether such a policy can have a health indicator.
    pub has_health: bool,
}

impl PolicyKind {
    /// Every kind, in Spring's default nesting order.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter()
    }

    /// What it is called where it is shown.
    pub fn label(self) -> Label {
        let (singular, plural, title) = match self {
            Self::Retry => ("retry", "retries", "Retries"),
            Self::CircuitBreaker => ("circuitBreaker", "circuitBreakers", "Circuit breakers"),
            Self::RateLimiter => ("rateLimiter", "rateLimiters", "Rate limiters"),
            Self::TimeLimiter => ("timeLimiter", "timeLimiters", "Time limiters"),
            Self::Bulkhead | Self::ThreadPoolBulkhead => ("bulkhead", "bulkheads", "Bulkheads"),
        };
        let has_health = matches!(self, Self::CircuitBreaker | Self::RateLimiter);
        Label {
            singular,
            plural,
            title,
            has_health,
        }
    }
}

pub(crate) fn snapshot(
    kind: PolicyKind,
    name: &str,
    policy: &Policy,
    settings: &Settings,
) -> Snapshot {
    let monitoring = settings.monitoring(kind, name);
    let mut snapshot = match policy {
        Policy::CircuitBreaker(policy) => breaker::snapshot(policy, monitoring.health_may_fail),
        Policy::Retry(policy) => retry::snapshot(policy),
        Policy::RateLimiter(policy) => rate_limiter::snapshot(policy, monitoring.health_may_fail),
        Policy::TimeLimiter(policy) => time_limiter::snapshot(policy),
        Policy::Bulkhead(policy) => {
            bulkhead::snapshot(policy, kind == PolicyKind::ThreadPoolBulkhead)
        }
    };
    snapshot.name = name.to_owned();
    snapshot.health = snapshot.health.filter(|_| monitoring.health_indicator);

    let Some(files_tags) = settings.meter_tags(kind) else {
        snapshot.meters.clear();
        return snapshot;
    };
    let is_free = |key: &str| !["name", "kind", "state"].contains(&key);
    let mut tags = vec![("name".to_owned(), name.to_owned())];
    tags.extend(files_tags.iter().filter(|(key, _)| is_free(key)).cloned());
    for meter in &mut snapshot.meters {
        meter.tags.splice(..0, tags.clone());
    }
    snapshot
}

pub(crate) fn recent_events(policy: &Policy) -> Vec<PolicyEvent> {
    match policy {
        Policy::CircuitBreaker(policy) => in_one_shape(&policy.events().recent()),
        Policy::Retry(policy) => in_one_shape(&policy.events().recent()),
        Policy::RateLimiter(policy) => in_one_shape(&policy.events().recent()),
        Policy::TimeLimiter(policy) => in_one_shape(&policy.events().recent()),
        Policy::Bulkhead(policy) => in_one_shape(&policy.events().recent()),
    }
}

fn in_one_shape<'e, K>(events: &'e [Event<K>]) -> Vec<PolicyEvent>
where
    PolicyEvent: From<&'e Event<K>>,
{
    events.iter().map(PolicyEvent::from).collect()
}
