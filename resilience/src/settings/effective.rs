//! The settings in effect, and the pipelines that they describe.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gmap_properties::{Binder, ConfigError, Properties, Warning};

use super::advice::Adviser;
use super::clients::{ClientTimeout, Clients};
use super::exceptions::Exceptions;
use super::instance::{Instance, Monitoring};
use super::keys::PolicyKind;
use super::module::{Entries, Module};
use super::strays;
use crate::RetryConfig;

/// Every config and instance of a file, merged and checked.
#[derive(Debug, Clone)]
pub struct Settings {
    pub(super) modules: BTreeMap<PolicyKind, Module>,
    pub(super) exceptions: Exceptions,
    pub(super) clients: Clients,
    pub(super) warnings: Vec<Warning>,
    pub(super) like_java: bool,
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
            let section = root.section(kind.section());
            let entries = Entries::read(kind, &section)?;
            let module = Module::read(kind, &section, &entries)?;
            let adviser = Adviser {
                kind,
                module: &module,
                exceptions: &exceptions,
            };
            adviser.review(&entries)?;
            modules.insert(kind, module);
        }
        strays::warn_of_strays(&root);
        strays::warn_of_lost_block(&binder.section(""));
        let mut settings = Self {
            modules,
            exceptions,
            // With a binder of its own, since other libraries' keys get no warnings.
            clients: Clients::read(&Binder::new(properties).section("")),
            warnings: binder.warnings(),
            like_java: false,
        };
        settings.add_gateway_policies();
        Ok(settings)
    }

    /// Spring Cloud Gateway makes the breakers that its routes name, each with a time limiter.
    fn add_gateway_policies(&mut self) {
        let mut names = self.clients.gateway_breakers.clone();
        if let Some(breakers) = self.modules.get_mut(&PolicyKind::CircuitBreaker) {
            names.iter().for_each(|name| breakers.declare(name));
            names.extend(breakers.instances.keys().cloned());
        }
        if self.clients.gateway_limits_time
            && let Some(limiters) = self.modules.get_mut(&PolicyKind::TimeLimiter)
        {
            names.iter().for_each(|name| limiters.declare(name));
        }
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
            module.declare(name);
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

    /// The longest that one call through the pipeline `name` can take, if a time limiter or an HTTP
    /// client's timeout in the same file bounds it.
    pub fn worst_case(&self, name: &str) -> Option<Duration> {
        let attempt = self.clients.timeout(name).map(ClientTimeout::longest);
        self.longest_call(&self.members(name).ok()?, attempt)
    }

    /// Like [`worst_case`](Self::worst_case), where the operation itself gives up after `attempt`.
    pub fn worst_case_with(&self, name: &str, attempt: Duration) -> Duration {
        let members = self.members(name).unwrap_or_default();
        self.longest_call(&members, Some(attempt))
            .unwrap_or(attempt)
    }

    pub(super) fn longest_call(
        &self,
        members: &[(PolicyKind, String)],
        attempt: Option<Duration>,
    ) -> Option<Duration> {
        // From the innermost policy outwards. `None` means that nothing bounds the call so far.
        let mut longest = attempt;
        for (kind, name) in members.iter().rev() {
            let instance = self.instance(*kind, name);
            longest = match kind {
                PolicyKind::CircuitBreaker => longest,
                PolicyKind::TimeLimiter => {
                    let limit = instance.time_limiter().timeout_duration;
                    Some(longest.map_or(limit, |inner| inner.min(limit)))
                }
                PolicyKind::RateLimiter => {
                    let wait = instance.rate_limiter().timeout_duration;
                    longest.map(|inner| inner.saturating_add(wait))
                }
                PolicyKind::Bulkhead | PolicyKind::ThreadPoolBulkhead => {
                    let wait = instance.bulkhead().max_wait_duration;
                    longest.map(|inner| inner.saturating_add(wait))
                }
                PolicyKind::Retry => longest.map(|inner| longest_retry(&instance.retry(), inner)),
            };
        }
        longest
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
            like_java: self.like_java,
        }
    }

    pub(crate) fn declared(&self) -> impl Iterator<Item = (PolicyKind, &str)> {
        self.modules
            .iter()
            .flat_map(|(kind, module)| module.instances.keys().map(|name| (*kind, name.as_str())))
    }

    pub(super) fn names(&self) -> BTreeSet<&str> {
        self.declared().map(|(_, name)| name).collect()
    }

    fn kinds_where(&self, test: impl Fn(&Module) -> bool) -> Vec<PolicyKind> {
        self.modules
            .iter()
            .filter(|(_, module)| test(module))
            .map(|(kind, _)| *kind)
            .collect()
    }

    /// Outermost first. Equal orders keep Spring's default nesting.
    pub(super) fn order(&self) -> impl Iterator<Item = PolicyKind> {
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
            let mut kinds = self.kinds_where(|module| module.instances.contains_key(name));
            if kinds.is_empty() {
                kinds = self.kinds_where(|module| module.values(name).is_some());
            }
            if kinds.is_empty() {
                let known = Vec::from_iter(self.names());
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

/// The longest that all attempts can take, with the waits between them.
fn longest_retry(retry: &RetryConfig, attempt: Duration) -> Duration {
    let longest_wait = |failures| *retry.backoff.bounds(failures).end();
    let waits = retry.max_attempts - 1;
    let summed = waits.min(1000);
    let mut total = attempt.saturating_mul(retry.max_attempts);
    for failures in 1..=summed {
        total = total.saturating_add(longest_wait(failures));
    }
    // Past 1,000 attempts, the later waits are taken to be as long as the last.
    let last_wait = longest_wait(retry.max_attempts.min(100_000));
    total.saturating_add(last_wait.saturating_mul(waits - summed))
}
