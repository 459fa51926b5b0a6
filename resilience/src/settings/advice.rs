//! Warnings: keys that do nothing, and settings that do not do what they seem to.

use gmap_properties::{ConfigError, Section, Unread, closest, same_name};

use super::entry::{Entry, Written};
use super::exceptions::Exceptions;
use super::instance::Instance;
use super::keys::{OBSOLETE, PolicyKind, Type};
use super::merge::Merged;
use super::module::Module;
use crate::SlidingWindowType;

pub(super) struct Adviser<'s> {
    pub(super) kind: PolicyKind,
    pub(super) module: &'s Module,
    pub(super) exceptions: &'s Exceptions,
}

impl Adviser<'_> {
    /// `merged` is `None` for a block that declares nothing.
    pub(super) fn review(
        &self,
        entry: &Entry<'_>,
        merged: Option<&Merged>,
        is_instance: bool,
    ) -> Result<(), ConfigError> {
        let values = merged
            .map(|merged| &merged.values)
            .or(self.module.values("default"));
        let instance = Instance {
            kind: self.kind,
            values,
            exceptions: self.exceptions,
        };
        for unread in &entry.unknown {
            let key = unread.rest.join(".");
            entry
                .section
                .warn(&key, self.explain(entry, unread, instance));
        }
        let Some(merged) = merged else { return Ok(()) };
        for (key, written, reason) in &merged.dropped {
            let is_harmless =
                written.value == instance.value(key) || written.block != entry.section.path();
            if !is_harmless && (is_instance || !self.serves_an_instance(key, written)) {
                let (origin, effect) = (&written.origin, instance.value(key));
                entry.section.warn(
                    key,
                    format!("has no effect ({origin}): {reason}. In effect: `{key}: {effect}`."),
                );
            }
        }
        for (key, written) in &entry.values {
            if self
                .kind
                .key(key)
                .is_some_and(|key| matches!(key.kind, Type::Classes | Type::Predicate))
            {
                for class in written
                    .value
                    .classes()
                    .iter()
                    .filter(|class| self.exceptions.kinds(class).is_none())
                {
                    entry.section.warn(key, unmapped(class, written));
                }
            }
        }
        self.warn_of_traps(entry, instance, is_instance)
    }

    fn serves_an_instance(&self, key: &str, written: &Written) -> bool {
        self.module
            .instances
            .values()
            .any(|merged| merged.values.get(key) == Some(written))
    }

    fn explain(&self, entry: &Entry<'_>, unread: &Unread, instance: Instance<'_>) -> String {
        let origin = &unread.origin;
        let working = |key: &str| match key {
            "baseConfig" => "`baseConfig`".to_owned(),
            _ => format!("`{key}`; in effect: `{key}: {}`", instance.value(key)),
        };
        let rest = if unread.is_variable() {
            vec![unread.rest.concat()]
        } else {
            unread.rest.clone()
        };
        let advice = match rest.as_slice() {
            [] => match self.guess(&entry.name) {
                Some(key) => format!(
                    "It belongs one level down, under a name. Write {}.",
                    working(key)
                ),
                None => "A name takes a block of keys, not a value.".to_owned(),
            },
            [first, _, ..] if self.kind.keys().any(|key| same_name(key.name, first)) => {
                let key = self.guess(first).unwrap_or_default();
                format!(
                    "It takes a plain value, such as 1s for a duration, not a map. Write {}.",
                    working(key)
                )
            }
            [name @ .., key] if !name.is_empty() => {
                let key = self.guess(key).map_or_else(String::new, |key| {
                    format!(", and the key as {}", working(key))
                });
                format!(
                    "A dot ends a name, as in Spring: write the name as `\"[{}.{}]\"`{key}.",
                    entry.name,
                    name.join(".")
                )
            }
            [.., key] => match (
                home_of(key).filter(|home| *home != self.kind),
                self.guess(key),
            ) {
                (Some(home), None) => format!("It belongs under `resilience4j.{home}`."),
                (Some(home), Some(near)) => {
                    format!(
                        "It belongs under `resilience4j.{home}`; here, write {}.",
                        working(near)
                    )
                }
                (None, Some(near)) => format!("Write {}.", working(near)),
                (None, None)
                    if self
                        .kind
                        .aspect_order()
                        .is_some_and(|(order, _)| same_name(order, key)) =>
                {
                    format!("It belongs directly under `resilience4j.{}`.", self.kind)
                }
                (None, None) => "No key of this policy is like it.".to_owned(),
            },
        };
        format!("ignored, as in Spring ({origin}). {advice}")
    }

    fn guess(&self, written: &str) -> Option<&'static str> {
        let successor = OBSOLETE
            .iter()
            .find(|(old, new)| same_name(old, written) && self.kind.key(new).is_some());
        let names = || self.kind.keys().map(|key| key.name).chain(["baseConfig"]);
        let longer = || {
            names().find(|name| {
                name.to_lowercase()
                    .starts_with(&written.to_lowercase().replace(['-', '_'], ""))
            })
        };
        successor
            .map(|(_, new)| *new)
            .or_else(|| closest(written, names()))
            .or_else(longer)
    }

    fn warn_of_traps(
        &self,
        entry: &Entry<'_>,
        instance: Instance<'_>,
        is_instance: bool,
    ) -> Result<(), ConfigError> {
        let section = &entry.section;
        // A config is judged only on what it says itself: its instances may supply the rest.
        let concerns =
            |keys: &[&str]| is_instance || keys.iter().all(|key| entry.values.contains_key(key));
        match self.kind {
            PolicyKind::CircuitBreaker => {
                let config = instance.circuit_breaker();
                let (size, minimum) = (config.sliding_window_size, config.minimum_number_of_calls);
                if config.sliding_window_type == SlidingWindowType::CountBased
                    && minimum > size
                    && instance.is_set("minimumNumberOfCalls")
                    && concerns(&["minimumNumberOfCalls", "slidingWindowSize"])
                {
                    let message = format!(
                        "{minimum} is above `slidingWindowSize`, so the minimum in effect is {size}."
                    );
                    section.warn("minimumNumberOfCalls", message);
                }
                let (after, limit) = (
                    "transitionToStateAfterWaitDuration",
                    "maxWaitDurationInHalfOpenState",
                );
                if is_instance && instance.is_set(after) && instance.time(limit).is_zero() {
                    section.warn(
                        after,
                        format!("has no effect: it needs `{limit}`, which is 0."),
                    );
                }
            }
            PolicyKind::Retry
                if is_instance
                    && instance.is_set("retryBudgetReserve")
                    && instance.retry().budget.is_none() =>
            {
                section.warn(
                    "retryBudgetReserve",
                    "has no effect: there is no budget without `retryBudgetPercent`.",
                );
            }
            PolicyKind::RateLimiter if is_instance && !instance.is_set("limitRefreshPeriod") => {
                section.warn(
                    "limitRefreshPeriod",
                    "is not set, and its default of 500ns limits nothing. Write, say, `1s`.",
                );
            }
            PolicyKind::TimeLimiter
                if entry.values.contains_key("cancelRunningFuture")
                    && !instance.flag("cancelRunningFuture") =>
            {
                section.warn(
                    "cancelRunningFuture",
                    "`false` has no effect in Rust: a call that times out is always dropped.",
                );
            }
            PolicyKind::ThreadPoolBulkhead if instance.is_set("maxThreadPoolSize") => {
                let (core, most) = (
                    instance.whole("coreThreadPoolSize"),
                    instance.whole("maxThreadPoolSize"),
                );
                if core > most {
                    let problem = format!(
                        "expected a whole number from 1 to `maxThreadPoolSize`, which is {most}"
                    );
                    return Err(section.error("coreThreadPoolSize", problem));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn unmapped(class: &str, written: &Written) -> String {
    format!(
        "`{class}` maps to no failure kind, so it matches nothing ({}). Under `gmap.exceptions`, add the line \
         `{class}: KINDS`, where KINDS is `none` or a list such as `connect, io, timeout, http-5xx`.",
        written.origin
    )
}

/// The first policy that has this key.
fn home_of(written: &str) -> Option<PolicyKind> {
    PolicyKind::ALL
        .into_iter()
        .find(|kind| kind.keys().any(|key| same_name(key.name, written)))
}

/// Explains the keys under `resilience4j` that are outside every config and instance.
pub(super) fn warn_of_strays(root: &Section<'_>) {
    for unread in root.unread() {
        let Some((first, rest)) = unread.rest.split_first() else {
            continue;
        };
        let sections = PolicyKind::ALL.map(PolicyKind::section);
        let kind = closest(first, sections)
            .and_then(|name| PolicyKind::ALL.into_iter().find(|k| k.section() == name));
        let last = rest.last().unwrap_or(first);
        let order = PolicyKind::ALL.into_iter().find_map(|kind| {
            let (key, _) = kind.aspect_order()?;
            same_name(key, last).then(|| format!("Write `resilience4j.{kind}.{key}`."))
        });
        let advice = order.unwrap_or_else(|| match (kind, rest) {
            _ if same_name(last, "enabled") => "There is no such switch: declared policies are always on.".to_owned(),
            (Some(kind), _) if !same_name(kind.section(), first) => format!("Write `resilience4j.{kind}`."),
            (Some(kind), [second, ..]) => {
                let order = kind.aspect_order().map(|(key, _)| key);
                let place = closest(second, ["instances", "configs", "metrics.enabled"].into_iter().chain(order));
                match (place, closest(last, kind.keys().map(|key| key.name))) {
                    (Some(place), _) => format!("Write `resilience4j.{kind}.{place}`."),
                    (None, Some(key)) => {
                        let name = if rest.len() > 1 { second } else { "NAME" };
                        let default = kind.key(key).map(|key| key.default().to_string()).unwrap_or_default();
                        format!("Write `resilience4j.{kind}.instances.{name}.{key}`; unless set there, it is {default}.")
                    }
                    (None, None) => "Settings go under `instances.NAME` or `configs.NAME`.".to_owned(),
                }
            }
            _ => format!("The sections are {}.", sections.join(", ")),
        });
        root.warn(
            &unread.rest.join("."),
            format!("ignored, as in Spring ({}). {advice}", unread.origin),
        );
    }
}

/// Notices a whole `resilience4j` block that is misspelled, or indented under something else.
pub(super) fn warn_of_lost_block(root: &Section<'_>) {
    for steps in root.written() {
        let is_section = |step: &&str| {
            PolicyKind::ALL
                .iter()
                .any(|kind| same_name(kind.section(), step))
        };
        let starts_block =
            |pair: &[&str]| is_section(&pair[1]) && closest(pair[0], ["resilience4j"]).is_some();
        let Some(at) = steps.windows(2).position(starts_block) else {
            continue;
        };
        let is_in_place = at == 0 && same_name(steps[0], "resilience4j");
        // Log levels and Spring Cloud's own switches use the same words.
        if !is_in_place
            && steps
                .iter()
                .any(|step| ["instances", "configs", "backends"].contains(step))
        {
            let message =
                "ignored with all below it, as in Spring. Write `resilience4j`, at the top level.";
            root.warn(&steps[..=at].join("."), message);
        }
    }
}
