//! Warnings: keys that do nothing, and settings that do not do what they seem to.

use gmap_properties::{ConfigError, Unread, closest, same_name};

use super::entry::{Entry, Written};
use super::exceptions::{Exceptions, likely_kinds};
use super::instance::Instance;
use super::keys::{OBSOLETE, PolicyKind};
use super::merge::{Dropped, Merged};
use super::module::{Entries, Module};
use crate::SlidingWindowType;

pub(super) struct Adviser<'s> {
    pub(super) kind: PolicyKind,
    pub(super) module: &'s Module,
    pub(super) exceptions: &'s Exceptions,
}

impl Adviser<'_> {
    /// Warns of whatever is amiss in each block. Values that contradict each other are an error.
    pub(super) fn review(&self, entries: &Entries<'_>) -> Result<(), ConfigError> {
        for entry in &entries.configs {
            self.review_entry(entry, self.module.configs.get(&entry.name), false)?;
        }
        for entry in &entries.instances {
            self.review_entry(entry, self.module.instances.get(&entry.name), true)?;
        }
        Ok(())
    }

    /// `merged` is `None` for a block that declares nothing.
    fn review_entry(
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
            like_java: false,
        };
        for unread in &entry.unknown {
            let key = unread.rest.join(".");
            entry
                .section
                .warn(&key, self.explain(entry, unread, instance));
        }
        let Some(merged) = merged else { return Ok(()) };
        for Dropped {
            key,
            written,
            reason,
        } in &merged.dropped
        {
            let effect = instance.value(key);
            let is_inherited = written.block != entry.section.path();
            let is_used_elsewhere = !is_instance && self.serves_an_instance(key, written);
            if written.value == effect || is_inherited || is_used_elsewhere {
                continue;
            }
            let origin = &written.origin;
            let message =
                format!("has no effect ({origin}): {reason}. In effect: `{key}: {effect}`.");
            entry.section.warn(key, message);
        }
        self.warn_of_unmapped_classes(entry);
        self.warn_of_traps(entry, instance, is_instance)
    }

    fn warn_of_unmapped_classes(&self, entry: &Entry<'_>) {
        for (name, written) in &entry.values {
            let key = self.kind.key(name);
            if !key.is_some_and(|key| key.value_type.names_classes()) {
                continue;
            }
            for class in written.value.classes() {
                if self.exceptions.kinds(&class).is_none() {
                    entry.section.warn(name, unmapped(&class, name, written));
                }
            }
        }
    }

    fn serves_an_instance(&self, key: &str, written: &Written) -> bool {
        self.module
            .instances
            .values()
            .any(|merged| merged.values.get(key) == Some(written))
    }

    fn explain(&self, entry: &Entry<'_>, unread: &Unread, instance: Instance<'_>) -> String {
        let origin = &unread.origin;
        let suggest = |key: &str| with_value(key, instance);
        let rest = if unread.is_variable() {
            vec![unread.rest.concat()]
        } else {
            unread.rest.clone()
        };
        let advice = match rest.as_slice() {
            [_, _, ..] if is_place(&entry.name) => self.move_up(&entry.name, 1),
            [first, _, ..] if is_place(first) => self.move_up(first, 2),
            [] => match self.guess(&entry.name) {
                Some(key) => format!(
                    "It belongs one level down, under a name. Write {}.",
                    suggest(key)
                ),
                None => "A name takes a block of keys, not a value.".to_owned(),
            },
            [first, _, ..] if self.kind.keys().any(|key| same_name(key.name, first)) => {
                let key = self.guess(first).unwrap_or_default();
                format!(
                    "It takes a plain value, such as 1s for a duration, not a map. Write {}.",
                    suggest(key)
                )
            }
            [name @ .., key] if !name.is_empty() => {
                let key = self.guess(key).map_or_else(String::new, |key| {
                    format!(", and the key as {}", suggest(key))
                });
                format!(
                    "A dot ends a name, as in Spring: write the name as `\"[{}.{}]\"`{key}.",
                    entry.name,
                    name.join(".")
                )
            }
            [.., key] => self.explain_unknown_key(key, instance),
        };
        format!("ignored, as in Spring ({origin}). {advice}")
    }

    /// For an `instances` or `configs` that is indented too far.
    fn move_up(&self, place: &str, levels: usize) -> String {
        let other = if same_name(place, "configs") {
            "instances"
        } else {
            "configs"
        };
        let levels = if levels == 1 {
            "one level"
        } else {
            "two levels"
        };
        format!(
            "`{place}` belongs beside `{other}`, {levels} up: directly under `resilience4j.{}`.",
            self.kind
        )
    }

    fn explain_unknown_key(&self, key: &str, instance: Instance<'_>) -> String {
        let home = home_of(key).filter(|home| *home != self.kind);
        let similar = self.guess(key).map(|similar| with_value(similar, instance));
        let order_key = self.kind.aspect_order().map(|(name, _)| name);
        let is_order_key = order_key.is_some_and(|name| same_name(name, key));
        match (home, similar) {
            (Some(home), None) => format!("It belongs under `resilience4j.{home}`."),
            (Some(home), Some(similar)) => {
                format!("It belongs under `resilience4j.{home}`; here, write {similar}.")
            }
            (None, Some(similar)) => format!("Write {similar}."),
            (None, None) if is_order_key => {
                format!("It belongs directly under `resilience4j.{}`.", self.kind)
            }
            (None, None) => "No key of this policy is like it.".to_owned(),
        }
    }

    /// The key that was likely meant: a successor, a near spelling, or one that starts the same.
    fn guess(&self, written: &str) -> Option<&'static str> {
        for (old, new) in OBSOLETE {
            if same_name(old, written) && self.kind.key(new).is_some() {
                return Some(new);
            }
        }
        let names = || self.kind.keys().map(|key| key.name).chain(["baseConfig"]);
        if let Some(name) = closest(written, names()) {
            return Some(name);
        }
        let prefix = written.to_lowercase().replace(['-', '_'], "");
        names().find(|name| name.to_lowercase().starts_with(&prefix))
    }

    fn warn_of_traps(
        &self,
        entry: &Entry<'_>,
        instance: Instance<'_>,
        is_instance: bool,
    ) -> Result<(), ConfigError> {
        let section = &entry.section;
        match self.kind {
            PolicyKind::CircuitBreaker => warn_of_breaker_traps(entry, instance, is_instance),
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
                let core = instance.whole("coreThreadPoolSize");
                let most = instance.whole("maxThreadPoolSize");
                if core > most {
                    let problem = format!(
                        "expected a whole number from 0 to `maxThreadPoolSize`, which is {most}"
                    );
                    return Err(section.error("coreThreadPoolSize", problem));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn warn_of_breaker_traps(entry: &Entry<'_>, instance: Instance<'_>, is_instance: bool) {
    let config = instance.circuit_breaker();
    let size = config.sliding_window_size;
    let minimum = config.minimum_number_of_calls;
    let is_capped = config.sliding_window_type == SlidingWindowType::CountBased
        && minimum > size
        && instance.is_set("minimumNumberOfCalls");
    // A config is judged only on what it says itself: its instances may supply the rest.
    let sets_both = entry.values.contains_key("minimumNumberOfCalls")
        && entry.values.contains_key("slidingWindowSize");
    if is_capped && (is_instance || sets_both) {
        let message =
            format!("{minimum} is above `slidingWindowSize`, so the minimum in effect is {size}.");
        entry.section.warn("minimumNumberOfCalls", message);
    }

    let transition = "transitionToStateAfterWaitDuration";
    let limit = "maxWaitDurationInHalfOpenState";
    if is_instance && instance.is_set(transition) && instance.time(limit).is_zero() {
        let message = format!("has no effect: it needs `{limit}`, which is 0.");
        entry.section.warn(transition, message);
    }
}

fn is_place(name: &str) -> bool {
    ["instances", "configs", "backends"]
        .iter()
        .any(|place| same_name(place, name))
}

/// A key to suggest, with the value that it has now.
fn with_value(key: &str, instance: Instance<'_>) -> String {
    match key {
        "baseConfig" => "`baseConfig`".to_owned(),
        _ => format!("`{key}`; in effect: `{key}: {}`", instance.value(key)),
    }
}

fn unmapped(class: &str, key: &str, written: &Written) -> String {
    format!(
        "`{class}` maps to no failure kind, so it matches nothing ({}). \
         Under `gmap.exceptions`, add a line with the kinds that it stands for, \
         such as `{class}: {}`.",
        written.origin,
        likely_kinds(key)
    )
}

/// The first policy that has this key.
fn home_of(written: &str) -> Option<PolicyKind> {
    PolicyKind::ALL
        .into_iter()
        .find(|kind| kind.keys().any(|key| same_name(key.name, written)))
}
