//! One block under `configs` or `instances`, as written.

use std::collections::BTreeMap;

use gmap_properties::{ConfigError, Origin, Property, Section, Unread, same_name};

use super::keys::{Key, LEGACY, LegacyKey, PolicyKind};
use super::value::{Type, Value};

/// A value, and where it was written.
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
        for key in kind.keys() {
            let Some(written) = read_key(&section, key.name, key)? else {
                continue;
            };
            if let Type::JavaOnly(reason) = key.value_type {
                let message = format!("has no effect in Rust ({}): {reason}.", written.origin);
                section.warn(key.name, message);
            } else {
                values.insert(key.name, written);
            }
        }
        for legacy in LEGACY.iter().filter(|legacy| legacy.kind == kind) {
            read_legacy_key(&section, legacy, &mut values)?;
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

    /// Whether Spring would create a config or instance from this block. It does not for a dotted
    /// name such as `my.name:`, or for a key that stands where a name belongs.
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

/// Reads what is written under `name` as a value of `key`.
fn read_key(section: &Section<'_>, name: &str, key: &Key) -> Result<Option<Written>, ConfigError> {
    let written = |value, origin| Written {
        value,
        origin,
        block: section.path(),
    };
    if matches!(key.value_type, Type::Classes | Type::JavaOnly(_)) {
        let found = section.find_list(name)?;
        return Ok(found.map(|found| written(Value::Classes(found.value), found.origin)));
    }
    let found = section.find_with(name, |text| key.value_type.parse(text))?;
    Ok(found.map(|found| written(found.value, found.origin)))
}

/// Lets a 1.x key fill in those of its successors that the block does not set, and warns of it.
fn read_legacy_key(
    section: &Section<'_>,
    legacy: &LegacyKey,
    values: &mut Values,
) -> Result<(), ConfigError> {
    let Some(key) = legacy
        .successors
        .first()
        .and_then(|name| legacy.kind.key(name))
    else {
        return Ok(());
    };
    let Some(written) = read_key(section, legacy.name, key)? else {
        return Ok(());
    };
    let mut effects = Vec::new();
    for successor in legacy.successors {
        let kept = values.entry(successor).or_insert_with(|| written.clone());
        effects.push(format!("`{successor}: {}`", kept.value));
    }
    if key.name == "slidingWindowSize" {
        let count_based = Written {
            value: Value::Text("COUNT_BASED".to_owned()),
            ..written.clone()
        };
        values.entry("slidingWindowType").or_insert(count_based);
    }
    let message = format!(
        "a 1.x key ({}), which Resilience4j 2.x ignores. \
         In effect here, and the spelling that works in both: {}.",
        written.origin,
        effects.join(" and ")
    );
    section.warn(legacy.name, message);
    Ok(())
}
