//! The `resilience4j` part of a Spring configuration, read as Resilience4j reads it.

mod advice;
mod entry;
mod exceptions;
mod instance;
mod keys;
mod merge;
mod module;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gmap_properties::{Binder, ConfigError, Properties, Warning};

use exceptions::Exceptions;
use instance::Instance;
pub use instance::Monitoring;
pub use keys::PolicyKind;
use keys::Type;
use merge::Merged;
use module::Module;

/// Every config and instance of a file, merged and checked.
#[derive(Debug, Clone)]
pub struct Settings {
    modules: BTreeMap<PolicyKind, Module>,
    exceptions: Exceptions,
    warnings: Vec<Warning>,
}

impl Settings {
    /// Reads `resilience4j` and `gmap.exceptions`. An impossible value is an error that names the
    /// file, the key and the range.
    pub fn from_properties(properties: &Properties) -> Result<Self, ConfigError> {
        let binder = Binder::new(properties);
        let exceptions = Exceptions::read(&binder.section("gmap.exceptions"))?;
        let root = binder.section("resilience4j");
        let mut modules = BTreeMap::new();
        for kind in PolicyKind::ALL {
            modules.insert(
                kind,
                Module::read(kind, &root.section(kind.section()), &exceptions)?,
            );
        }
        advice::warn_of_strays(&root);
        advice::warn_of_lost_block(&binder.section(""));
        Ok(Self {
            modules,
            exceptions,
            warnings: binder.warnings(),
        })
    }

    /// Keys without effect, classes that map to nothing, and other traps.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Adds `name` as first use would, to each section that the file uses, unless it is declared.
    pub fn declare(&mut self, name: &str) {
        if self.declared().any(|(_, declared)| declared == name) {
            return;
        }
        for module in self
            .modules
            .values_mut()
            .filter(|module| !module.is_empty())
        {
            let mut merged = Merged::default();
            merged.values = module.values(name).cloned().unwrap_or_default();
            module.instances.insert(name.to_owned(), merged);
        }
    }

    /// The health and event settings of one instance.
    pub fn monitoring(&self, kind: PolicyKind, name: &str) -> Monitoring {
        self.instance(kind, name).monitoring()
    }

    /// The `tags` for a section's meters, or `None` if its `metrics.enabled` is false.
    pub fn meter_tags(&self, kind: PolicyKind) -> Option<&[(String, String)]> {
        self.modules
            .get(&kind)
            .filter(|module| module.metrics_enabled)
            .map(|module| module.tags.as_slice())
    }

    /// The exception classes and predicates in the pipeline `name` that map to no failure kind.
    pub fn unmapped_classes(&self, name: &str) -> Vec<String> {
        let mut classes = BTreeSet::new();
        for (kind, name) in self.members(name).unwrap_or_default() {
            let lists = kind
                .keys()
                .filter(|key| matches!(key.kind, Type::Classes | Type::Predicate));
            classes
                .extend(lists.flat_map(|key| self.instance(kind, &name).value(key.name).classes()));
        }
        classes
            .into_iter()
            .filter(|class| self.exceptions.kinds(class).is_none())
            .collect()
    }

    /// The longest that one call through the pipeline `name` can take, if a time limiter bounds it.
    pub fn worst_case(&self, name: &str) -> Option<Duration> {
        self.longest_call(name, None)
    }

    /// Like [`worst_case`](Self::worst_case), where the operation itself gives up after `attempt`.
    pub fn worst_case_with(&self, name: &str, attempt: Duration) -> Duration {
        self.longest_call(name, Some(attempt)).unwrap_or(attempt)
    }

    fn longest_call(&self, name: &str, attempt: Option<Duration>) -> Option<Duration> {
        self.members(name)
            .ok()?
            .iter()
            .rev()
            .fold(attempt, |inner, (kind, name)| {
                let instance = self.instance(*kind, name);
                match kind {
                    PolicyKind::CircuitBreaker => inner,
                    PolicyKind::TimeLimiter => inner
                        .into_iter()
                        .chain([instance.time_limiter().timeout_duration])
                        .min(),
                    PolicyKind::RateLimiter => {
                        Some(inner?.saturating_add(instance.rate_limiter().timeout_duration))
                    }
                    PolicyKind::Bulkhead | PolicyKind::ThreadPoolBulkhead => {
                        Some(inner?.saturating_add(instance.bulkhead().max_wait_duration))
                    }
                    PolicyKind::Retry => {
                        let retry = instance.retry();
                        // Past 1,000 attempts, the later waits are taken to be as long as the last.
                        let wait = |failures| *retry.backoff.bounds(failures).end();
                        let summed = (retry.max_attempts - 1).min(1000);
                        let later = wait(retry.max_attempts.min(100_000))
                            .saturating_mul(retry.max_attempts - 1 - summed);
                        let waits = (1..=summed).map(wait).fold(later, Duration::saturating_add);
                        Some(
                            inner?
                                .saturating_mul(retry.max_attempts)
                                .saturating_add(waits),
                        )
                    }
                }
            })
    }

    pub(crate) fn instance(&self, kind: PolicyKind, name: &str) -> Instance<'_> {
        let values = self
            .modules
            .get(&kind)
            .and_then(|module| module.values(name));
        Instance {
            kind,
            values,
            exceptions: &self.exceptions,
        }
    }

    pub(crate) fn declared(&self) -> impl Iterator<Item = (PolicyKind, &str)> {
        self.modules
            .iter()
            .flat_map(|(kind, module)| module.instances.keys().map(|name| (*kind, name.as_str())))
    }

    /// Outermost first. Equal orders keep Spring's default nesting.
    fn order(&self) -> impl Iterator<Item = PolicyKind> {
        let ordered: BTreeSet<_> = self
            .modules
            .iter()
            .filter_map(|(kind, module)| Some((module.order?, *kind)))
            .collect();
        ordered.into_iter().map(|(_, kind)| kind)
    }

    /// The policies of the pipeline `names`, outermost first.
    pub(crate) fn members(&self, names: &str) -> Result<Vec<(PolicyKind, String)>, ConfigError> {
        let mut chosen = BTreeMap::new();
        for name in names.split(',').map(str::trim) {
            let having = |has: &dyn Fn(&Module) -> bool| -> Vec<PolicyKind> {
                self.modules
                    .iter()
                    .filter(|(_, module)| has(module))
                    .map(|(kind, _)| *kind)
                    .collect()
            };
            let mut kinds = having(&|module| module.instances.contains_key(name));
            if kinds.is_empty() {
                kinds = having(&|module| module.values(name).is_some());
            }
            if kinds.is_empty() {
                let known: Vec<_> = self
                    .declared()
                    .map(|(_, name)| name)
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect();
                let problem = format!(
                    "no instance or config is named `{name}`; declared: [{}]",
                    known.join(", ")
                );
                return Err(ConfigError::new("resilience4j", problem));
            }
            for kind in kinds {
                chosen.entry(kind).or_insert(name);
            }
        }
        let member = |kind| chosen.get(&kind).map(|name| (kind, (*name).to_owned()));
        let placed = self.order().filter_map(|kind| match kind {
            PolicyKind::Bulkhead => member(kind).or_else(|| member(PolicyKind::ThreadPoolBulkhead)),
            _ => member(kind),
        });
        Ok(placed.collect())
    }
}
