//! One block under `configs` or `instances`, as written.

use std::collections::BTreeMap;

use gmap_properties::{ConfigError, Origin, Property, Section, Unread, same_name};

use super::keys::{LEGACY, PolicyKind, Type, Value};

/// A value, and where it stands.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Written {
    pub(super) value: Value,
    pub(super) origin: Origin,
    /// The block's path.
    pub(super) block: String,
}

pub(super) type Values = BTreeMap<&'static str, Written>;

pub(super) struct Entry<'b> {
    pub(super) name: String,
    pub(super) section: Section<'b>,
    pub(super) base: Option<String>,
    pub(super) values: Values,
    pub(super) unknown: Vec<Unread>,
}

impl<'b> Entry<'b> {
    pub(super) fn read(
        kind: PolicyKind,
        name: String,
        section: Section<'b>,
    ) -> Result<Self, ConfigError> {
        let mut values = Values::new();
        let written = |value, origin| Written {
            value,
            origin,
            block: section.path(),
        };
        for key in kind.keys() {
            let found = match key.kind {
                Type::Classes | Type::JavaOnly(_) => section
                    .find_list(key.name)?
                    .map(|found| written(Value::Classes(found.value), found.origin)),
                kind => section
                    .find_with(key.name, |text| kind.parse(text))?
                    .map(|f| written(f.value, f.origin)),
            };
            match (found, key.kind) {
                (Some(found), Type::JavaOnly(reason)) => {
                    section.warn(
                        key.name,
                        format!("has no effect in Rust ({}): {reason}.", found.origin),
                    );
                }
                (Some(found), _) => drop(values.insert(key.name, found)),
                (None, _) => {}
            }
        }
        for (_, legacy, successors) in LEGACY.iter().filter(|(of, ..)| *of == kind) {
            let Some(key) = successors.first().and_then(|name| kind.key(name)) else {
                continue;
            };
            let Some(found) = section.find_with(legacy, |text| key.kind.parse(text))? else {
                continue;
            };
            let mut effects = Vec::new();
            for successor in *successors {
                let kept = values
                    .entry(successor)
                    .or_insert_with(|| written(found.value.clone(), found.origin.clone()));
                effects.push(format!("`{successor}: {}`", kept.value));
            }
            if key.name == "slidingWindowSize" {
                let count_based =
                    written(Value::Text("COUNT_BASED".to_owned()), found.origin.clone());
                values.entry("slidingWindowType").or_insert(count_based);
            }
            let (origin, effects) = (found.origin, effects.join(" and "));
            let advice = format!("In effect here, and the spelling that works in both: {effects}.");
            section.warn(
                legacy,
                format!("a 1.x key ({origin}), which Resilience4j 2.x ignores. {advice}"),
            );
        }
        let base = section
            .find_with("baseConfig", String::parse)?
            .map(|found| found.value);
        let unknown = section.unread();
        Ok(Self {
            name,
            section,
            base,
            values,
            unknown,
        })
    }

    /// Whether Spring would make anything of the block. It makes nothing of `my.name:` or of a key
    /// that stands where a name belongs.
    pub(super) fn declares(&self, kind: PolicyKind) -> bool {
        let is_own_key = |unread: &Unread| match unread.rest.as_slice() {
            [] => false,
            [_] => true,
            [first, ..] => {
                unread.is_variable() || kind.keys().any(|key| same_name(key.name, first))
            }
        };
        let is_empty =
            self.unknown.is_empty() && self.section.written().all(|steps| steps.len() <= 1);
        is_empty
            || self.base.is_some()
            || !self.values.is_empty()
            || self.unknown.iter().any(is_own_key)
    }
}
