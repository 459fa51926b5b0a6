//! The live policies of one program, by name.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::observe::{self, PolicyEvent, Snapshot};
use crate::{
    Bulkhead, CircuitBreaker, ConfigError, Loader, Pipeline, Policy, PolicyKind, RateLimiter,
    Retry, Settings, TimeLimiter,
};

/// Makes each policy once, from [`Settings`], and hands out shared handles. Clones share them all.
///
/// Declared instances exist from the start. Any other name is made on first use, from
/// `configs.NAME`, else `configs.default`, else the defaults.
#[derive(Debug, Clone)]
pub struct Registry(Arc<Mutex<Inner>>);

#[derive(Debug)]
struct Inner {
    settings: Arc<Settings>,
    keeps_events: bool,
    policies: BTreeMap<(PolicyKind, String), Policy>,
}

macro_rules! accessors {
    ($($what:literal: $one:ident, $all:ident, $kind:ident as $type:ident;)+) => {$(
        #[doc = concat!("The ", $what, " of this name, made now if there is none.")]
        pub fn $one(&self, name: &str) -> $type {
            match self.0.lock().policy(PolicyKind::$kind, name) {
                Policy::$type(policy) => policy,
                _ => unreachable!("policies are filed under their kind"),
            }
        }

        #[doc = concat!("Every ", $what, ", sorted by name.")]
        pub fn $all(&self) -> Vec<$type> {
            let policies = self.policies_of(PolicyKind::$kind).into_iter();
            let typed = policies.filter_map(|(_, policy)| match policy {
                Policy::$type(policy) => Some(policy),
                _ => None,
            });
            typed.collect()
        }
    )+};
}

impl Registry {
    /// Reads a Spring file with its profiles and environment overrides, and logs its warnings.
    /// As in Spring, `SPRING_CONFIG_LOCATION` takes the file's place if it is set.
    pub fn from_file(path: impl Into<PathBuf>) -> Result<Self, ConfigError> {
        Self::load(&gmap_properties::relocatable(Loader::new().file(path)).environment())
    }

    /// Like [`from_file`](Self::from_file), for text.
    pub fn from_yaml(text: &str) -> Result<Self, ConfigError> {
        Self::load(&Loader::new().yaml("YAML", text).environment())
    }

    fn load(loader: &Loader) -> Result<Self, ConfigError> {
        let settings = Settings::from_properties(&loader.load()?)?;
        for warning in settings.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(Self::new(settings))
    }

    /// A registry with the instances that `settings` declares.
    pub fn new(settings: Settings) -> Self {
        let mut inner = Inner {
            settings: Arc::new(settings),
            keeps_events: false,
            policies: BTreeMap::new(),
        };
        inner.synchronize();
        Self(Arc::new(Mutex::new(inner)))
    }

    /// The settings in effect.
    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.0.lock().settings)
    }

    /// Applies new settings to every policy in place, keeping its state. A pipeline made earlier
    /// sees the new values; ask for it again to get a new order or set of policies.
    pub fn reconfigure(&self, settings: Settings) {
        let mut inner = self.0.lock();
        inner.settings = Arc::new(settings);
        inner.synchronize();
    }

    /// Has each policy keep its last `eventConsumerBufferSize` events, as Spring's actuator does.
    pub fn keep_events(&self) {
        let mut inner = self.0.lock();
        inner.keeps_events = true;
        inner.synchronize();
    }

    /// The instances declared under `name`, nested by the `…AspectOrder` keys. Several names may be
    /// given with commas, for a file that names each policy differently.
    ///
    /// A name declared nowhere gets each policy that has a `configs.NAME` or `configs.default`. If
    /// there is none, it is an error rather than an unguarded call.
    pub fn pipeline(&self, name: &str) -> Result<Pipeline, ConfigError> {
        let mut inner = self.0.lock();
        let members = inner.settings.members(name)?;
        Ok(members
            .iter()
            .fold(Pipeline::new(), |pipeline, (kind, name)| {
                pipeline.with(inner.policy(*kind, name))
            }))
    }

    /// Every policy of this kind as it is now, sorted by name.
    pub fn snapshots(&self, kind: PolicyKind) -> Vec<Snapshot> {
        let settings = self.settings();
        let policies = self.policies_of(kind);
        policies
            .iter()
            .map(|(name, policy)| observe::snapshot(kind, name, policy, &settings))
            .collect()
    }

    /// The events that the policies of this kind have [kept](Self::keep_events), oldest first.
    pub fn recent_events(&self, kind: PolicyKind) -> Vec<PolicyEvent> {
        let policies = self.policies_of(kind);
        let mut events: Vec<_> = policies
            .iter()
            .flat_map(|(_, policy)| observe::recent_events(policy))
            .collect();
        events.sort_by_key(|event| event.time);
        events
    }

    fn policies_of(&self, wanted: PolicyKind) -> Vec<(String, Policy)> {
        let inner = self.0.lock();
        let of_kind = inner
            .policies
            .iter()
            .filter(|((kind, _), _)| *kind == wanted);
        of_kind
            .map(|((_, name), policy)| (name.clone(), policy.clone()))
            .collect()
    }

    accessors! {
        "circuit breaker": circuit_breaker, circuit_breakers, CircuitBreaker as CircuitBreaker;
        "retry": retry, retries, Retry as Retry;
        "rate limiter": rate_limiter, rate_limiters, RateLimiter as RateLimiter;
        "time limiter": time_limiter, time_limiters, TimeLimiter as TimeLimiter;
        "bulkhead": bulkhead, bulkheads, Bulkhead as Bulkhead;
        "`thread-pool-bulkhead`": queued_bulkhead, queued_bulkheads, ThreadPoolBulkhead as Bulkhead;
    }
}

impl Inner {
    fn policy(&mut self, kind: PolicyKind, name: &str) -> Policy {
        let key = (kind, name.to_owned());
        if let Some(policy) = self.policies.get(&key) {
            return policy.clone();
        }
        let instance = self.settings.instance(kind, name);
        let policy: Policy = match kind {
            PolicyKind::CircuitBreaker => {
                CircuitBreaker::from_valid(name, instance.circuit_breaker()).into()
            }
            PolicyKind::Retry => Retry::from_valid(name, instance.retry()).into(),
            PolicyKind::RateLimiter => {
                RateLimiter::from_valid(name, instance.rate_limiter()).into()
            }
            PolicyKind::TimeLimiter => {
                TimeLimiter::from_valid(name, instance.time_limiter()).into()
            }
            PolicyKind::Bulkhead | PolicyKind::ThreadPoolBulkhead => {
                Bulkhead::from_valid(name, instance.bulkhead()).into()
            }
        };
        self.configure(kind, name, &policy);
        self.policies.insert(key, policy.clone());
        policy
    }

    fn synchronize(&mut self) {
        for ((kind, name), policy) in &self.policies {
            self.configure(*kind, name, policy);
        }
        for (kind, name) in Arc::clone(&self.settings).declared() {
            self.policy(kind, name);
        }
    }

    fn configure(&self, kind: PolicyKind, name: &str, policy: &Policy) {
        let instance = self.settings.instance(kind, name);
        let keep = self
            .keeps_events
            .then(|| instance.monitoring().event_buffer_size);
        macro_rules! configure {
            ($policy:ident, $config:expr) => {{
                $policy.apply($config);
                if let Some(count) = keep {
                    $policy.events().keep(count);
                }
            }};
        }
        match policy {
            Policy::CircuitBreaker(breaker) => configure!(breaker, instance.circuit_breaker()),
            Policy::Retry(retry) => configure!(retry, instance.retry()),
            Policy::RateLimiter(limiter) => configure!(limiter, instance.rate_limiter()),
            Policy::TimeLimiter(limiter) => configure!(limiter, instance.time_limiter()),
            Policy::Bulkhead(bulkhead) => configure!(bulkhead, instance.bulkhead()),
        }
    }
}
