//! Typed reading of the keys below one path.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use crate::key::{self, Segment};
use crate::properties::Entry;
use crate::{Binder, ConfigError, Origin, Property, Setting, Warning, placeholder};

/// A value that was written somewhere.
#[derive(Debug, Clone)]
pub struct Found<T> {
    pub value: T,
    pub origin: Origin,
}

/// A key that nothing asked for.
#[derive(Debug, Clone)]
pub struct Unread {
    /// The full path, as written.
    pub key: String,
    /// The steps below the section that reported it, without list indexes.
    pub rest: Vec<String>,
    pub origin: Origin,
}

impl Unread {
    pub fn is_variable(&self) -> bool {
        matches!(self.origin, Origin::Environment { .. })
    }
}

/// An entry below a section, and how much of its path the section accounts for.
#[derive(Clone, Copy)]
struct Member<'b> {
    id: usize,
    entry: &'b Entry,
    depth: usize,
}

impl<'b> Member<'b> {
    fn rest(&self) -> &'b [Segment] {
        &self.entry.path[self.depth..]
    }

    fn without_indexes(&self) -> &'b [Segment] {
        let rest = self.rest();
        &rest[..rest
            .iter()
            .skip(1)
            .position(|s| s.index().is_some())
            .map_or(rest.len(), |at| at + 1)]
    }
}

/// The keys below one path, from all sources.
#[derive(Clone)]
pub struct Section<'b> {
    binder: &'b Binder<'b>,
    path: Vec<Segment>,
    members: Vec<Member<'b>>,
}

impl<'b> Section<'b> {
    pub(crate) fn root(binder: &'b Binder<'b>) -> Self {
        let entries = binder
            .properties
            .entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| !entry.hidden);
        Self {
            binder,
            path: Vec::new(),
            members: entries
                .map(|(id, entry)| Member {
                    id,
                    entry,
                    depth: 0,
                })
                .collect(),
        }
    }

    pub fn section(&self, path: &str) -> Self {
        self.descend(&key::split(path))
    }

    fn descend(&self, steps: &[Segment]) -> Self {
        let below = |m: &Member<'b>| {
            Some(Member {
                depth: m.entry.walk(m.depth, steps)?,
                ..*m
            })
        };
        let members = self.members.iter().filter_map(below).collect();
        Self {
            binder: self.binder,
            path: [&self.path, steps].concat(),
            members,
        }
    }

    pub fn path(&self) -> String {
        key::join(&self.path)
    }

    /// Whether anything is written at or below `key`.
    pub fn has(&self, key: &str) -> bool {
        !self.section(key).members.is_empty()
    }

    /// The entries of a map of objects. As in Spring, a dot ends a name unless it is in brackets.
    pub fn children(&self) -> Vec<(String, Self)> {
        self.named(|member| member.rest().get(..1))
    }

    /// The entries of a map of values or lists, whose names may hold dots. Read each with the key `""`.
    pub fn leaves(&self) -> Vec<(String, Self)> {
        self.named(|member| Some(member.without_indexes()).filter(|steps| !steps.is_empty()))
    }

    fn named(&self, name_of: impl Fn(&Member<'b>) -> Option<&'b [Segment]>) -> Vec<(String, Self)> {
        let mut names: Vec<&[Segment]> = Vec::new();
        let mut seen = HashSet::new();
        for member in &self.members {
            let Some(name) = name_of(member) else {
                continue;
            };
            let overrides = |known: &&[Segment]| member.entry.walk(member.depth, known).is_some();
            let canonical: Vec<_> = name.iter().map(|segment| &segment.canonical).collect();
            if !(member.entry.is_variable() && names.iter().any(overrides))
                && seen.insert(canonical)
            {
                names.push(name);
            }
        }
        let child = |name: &[Segment]| {
            let section = self.descend(name);
            let only_in_environment = section
                .members
                .iter()
                .all(|member| member.entry.is_variable());
            (
                if only_in_environment {
                    key::join(name).to_lowercase()
                } else {
                    key::join(name)
                },
                section,
            )
        };
        names.into_iter().map(child).collect()
    }

    /// The value of `key` if one is written, read by `parse`, which otherwise says what it expected.
    pub fn find_with<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<Found<T>>, ConfigError> {
        let section = self.section(key);
        let exact: Vec<_> = section
            .members
            .iter()
            .filter(|member| member.rest().is_empty())
            .collect();
        self.binder
            .read
            .borrow_mut()
            .extend(exact.iter().map(|member| member.id));
        let Some((last, earlier)) = exact.split_last() else {
            return Ok(None);
        };
        if let Some(twin) = earlier
            .last()
            .filter(|member| member.entry.source == last.entry.source)
        {
            let (first, second) = (&twin.entry.origin, &last.entry.origin);
            self.warn(
                key,
                format!("set at both {first} and {second}; the second is in effect."),
            );
        }
        let text = section.resolve(last.entry)?;
        if text.is_empty() {
            return Ok(None);
        }
        let value = parse(&text).map_err(|expected| section.mismatch(last.entry, &expected))?;
        Ok(Some(Found {
            value,
            origin: last.entry.origin.clone(),
        }))
    }

    /// A list written as items, with commas, or as one value. A later source replaces it whole.
    pub fn find_list<T: Property>(&self, key: &str) -> Result<Option<Found<Vec<T>>>, ConfigError> {
        let section = self.section(key);
        let (mut items, mut source) = (BTreeMap::new(), None);
        for member in &section.members {
            let index = match member.rest() {
                [] => None,
                [item] if item.index().is_some() => item.index(),
                _ => continue,
            };
            self.binder.read.borrow_mut().insert(member.id);
            if source.replace(member.entry.source) != Some(member.entry.source) {
                items.clear();
            }
            items.insert(index, member.entry);
        }
        let Some(origin) = items.values().next().map(|entry| entry.origin.clone()) else {
            return Ok(None);
        };
        let mut value = Vec::new();
        for entry in items.into_values() {
            for item in section
                .resolve(entry)?
                .split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
            {
                value.push(T::parse(item).map_err(|expected| section.mismatch(entry, &expected))?);
            }
        }
        Ok(Some(Found { value, origin }))
    }

    pub fn optional<T: Property>(&self, key: &str) -> Result<Option<T>, ConfigError> {
        let found = self.find_with(key, T::parse)?;
        self.note(
            key,
            found
                .as_ref()
                .map(|found| found.value.show())
                .unwrap_or_default(),
            found.as_ref(),
            false,
        );
        Ok(found.map(|found| found.value))
    }

    pub fn get<T: Property>(&self, key: &str, default: T) -> Result<T, ConfigError> {
        self.get_with(key, default, T::parse)
    }

    pub fn within<T>(
        &self,
        key: &str,
        default: T,
        range: RangeInclusive<T>,
    ) -> Result<T, ConfigError>
    where
        T: Property + PartialOrd,
    {
        self.get_with(key, default, |text| {
            let bounds = format!("from {} to {}", range.start().show(), range.end().show());
            let value = T::parse(text).map_err(|expected| format!("{expected}, {bounds}"))?;
            if range.contains(&value) {
                Ok(value)
            } else {
                Err(format!("a value {bounds}"))
            }
        })
    }

    pub fn get_with<T: Property>(
        &self,
        key: &str,
        default: T,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, ConfigError> {
        let found = self.find_with(key, parse)?;
        self.note(
            key,
            found.as_ref().map_or(&default, |found| &found.value).show(),
            found.as_ref(),
            false,
        );
        Ok(found.map_or(default, |found| found.value))
    }

    pub fn list<T: Property>(&self, key: &str, default: Vec<T>) -> Result<Vec<T>, ConfigError> {
        let found = self.find_list::<T>(key)?;
        let shown: Vec<_> = found
            .as_ref()
            .map_or(&default, |found| &found.value)
            .iter()
            .map(T::show)
            .collect();
        self.note(key, shown.join(", "), found.as_ref(), false);
        Ok(found.map_or(default, |found| found.value))
    }

    /// Text that is never shown.
    pub fn secret(&self, key: &str) -> Result<Option<String>, ConfigError> {
        let found = self.find_with(key, String::parse)?;
        self.note(
            key,
            found
                .as_ref()
                .map(|found| found.value.clone())
                .unwrap_or_default(),
            found.as_ref(),
            true,
        );
        Ok(found.map(|found| found.value))
    }

    /// The keys below this section that nothing has read. They count as read from now on.
    pub fn unread(&self) -> Vec<Unread> {
        let mut read = self.binder.read.borrow_mut();
        let mut reported = HashSet::new();
        let mut unread = Vec::new();
        for member in self.members.iter().filter(|member| read.insert(member.id)) {
            let rest = member.without_indexes();
            let key = key::join(&member.entry.path[..member.depth + rest.len()]);
            // An empty map, such as an instance with no keys, says nothing that could be lost.
            let is_empty = member.entry.value.is_empty() && member.rest() == rest;
            if !is_empty && reported.insert(key.clone()) {
                let rest = rest.iter().map(|segment| segment.written.clone()).collect();
                unread.push(Unread {
                    key,
                    rest,
                    origin: member.entry.origin.clone(),
                });
            }
        }
        unread
    }

    /// Steps below this section of each key written there, read or not.
    pub fn written(&self) -> impl Iterator<Item = Vec<&'b str>> {
        self.members.iter().map(|m| {
            m.without_indexes()
                .iter()
                .map(|s| s.written.as_str())
                .collect()
        })
    }

    pub fn error(&self, key: &str, problem: impl Into<String>) -> ConfigError {
        let section = self.section(key);
        match section.members.last() {
            Some(member) => section.error_at(member.entry, problem),
            None => ConfigError::new(section.path(), problem),
        }
    }

    pub fn warn(&self, key: &str, message: impl Into<String>) {
        let warning = Warning {
            key: self.full(key),
            message: message.into(),
        };
        let mut warnings = self.binder.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    fn full(&self, key: &str) -> String {
        key::join(&[self.path.clone(), key::split(key)].concat())
    }

    fn note<T>(&self, key: &str, value: String, found: Option<&Found<T>>, secret: bool) {
        let setting = Setting {
            value,
            origin: found.map(|found| found.origin.clone()),
            secret,
        };
        self.binder
            .settings
            .borrow_mut()
            .insert(self.full(key), setting);
    }

    fn resolve(&self, entry: &Entry) -> Result<String, ConfigError> {
        if let Some(name) = placeholder::padded_name(&entry.value) {
            let advice = format!("remove the space in the placeholder, or {name} is never read");
            self.warn(
                "",
                format!(
                    "the placeholder's default is in effect ({}): {advice}.",
                    entry.origin
                ),
            );
        }
        let text = placeholder::resolve(&entry.value, self.binder.properties);
        Ok(text
            .map_err(|problem| self.error_at(entry, problem))?
            .trim()
            .to_owned())
    }

    /// Quotes the value as written, since a placeholder may stand for a secret.
    fn mismatch(&self, entry: &Entry, expected: &str) -> ConfigError {
        let written: String = entry.value.chars().take(80).collect();
        self.error_at(
            entry,
            format!("expected {expected}, found `{}`", written.escape_debug()),
        )
    }

    fn error_at(&self, entry: &Entry, problem: impl Into<String>) -> ConfigError {
        ConfigError::new(
            format!("{}: {}", entry.origin, key::join(&entry.path)),
            problem,
        )
    }
}
