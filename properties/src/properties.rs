//! The flat list of keys and values that all sources are reduced to.

use std::collections::BTreeMap;
use std::fmt;

use crate::key::{self, Segment};
use crate::{Origin, Warning, placeholder};

/// Configuration gathered by a [`Loader`](crate::Loader), with profiles already applied.
#[derive(Clone, Default)]
pub struct Properties {
    /// In rising order of precedence.
    pub(crate) entries: Vec<Entry>,
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) profiles: Vec<String>,
    pub(crate) warnings: Vec<Warning>,
}

impl Properties {
    /// The active profiles.
    pub fn profiles(&self) -> &[String] {
        &self.profiles
    }

    /// The text that a placeholder named `name` stands for, not yet resolved itself.
    pub(crate) fn lookup(&self, name: &str) -> Option<&str> {
        if name != name.trim() {
            return None;
        }
        let path = key::split(name);
        let exact = self.environment.get(name);
        let relaxed = || {
            self.entries
                .iter()
                .rfind(|entry| entry.is_at(&path))
                .map(|entry| &entry.value)
        };
        exact.or_else(relaxed).map(String::as_str)
    }
}

/// The files' keys as YAML that means the same elsewhere: profiles are applied, and placeholders are
/// filled where they can be. Environment overrides and the keys under `spring` are left out.
pub fn flatten(properties: &Properties) -> String {
    let quoted = |text: &str| {
        let plain = |c: char| matches!(c, ' '..='~') && c != '"' && c != '\\';
        let escape = |c: char| {
            if plain(c) {
                c.to_string()
            } else {
                format!("\\U{:08x}", u32::from(c))
            }
        };
        format!("\"{}\"", text.chars().map(escape).collect::<String>())
    };
    let step = |step: &Segment| {
        let is_relaxed = *step == Segment::relaxed(&step.written) && step.index().is_none();
        if is_relaxed {
            format!(".{}", step.written)
        } else {
            format!("[{}]", step.written)
        }
    };
    let wanted = |entry: &&Entry| {
        !entry.is_variable()
            && !entry.hidden
            && entry
                .path
                .first()
                .is_some_and(|first| first.canonical != "spring")
    };
    let (mut yaml, mut source) = (String::new(), None);
    for entry in properties.entries.iter().filter(wanted) {
        if source.replace(entry.source) != Some(entry.source) {
            yaml.push_str("---\n");
        }
        let key: String = entry.path.iter().map(step).collect();
        let value =
            placeholder::resolve(&entry.value, properties).unwrap_or_else(|_| entry.value.clone());
        yaml.push_str(&format!(
            "{}: {}\n",
            quoted(key.trim_start_matches('.')),
            quoted(&value)
        ));
    }
    yaml
}

/// Leaves the values out, since some are secrets.
impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Properties")
            .field("profiles", &self.profiles)
            .finish_non_exhaustive()
    }
}

/// One scalar. The items of a list are entries whose paths end in their index.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) path: Vec<Segment>,
    pub(crate) value: String,
    pub(crate) origin: Origin,
    /// Numbers the document that it came from: a list is taken from one document only.
    pub(crate) source: usize,
    /// It sets nothing, but placeholders may refer to it.
    pub(crate) hidden: bool,
}

impl Entry {
    pub(crate) fn is_variable(&self) -> bool {
        matches!(self.origin, Origin::Environment { .. })
    }

    /// How much of the path is used up once `wanted` has matched at position `from`.
    ///
    /// In a variable's name an underscore may separate either steps or words, so several of its
    /// segments may make up one step.
    pub(crate) fn step(&self, from: usize, wanted: &Segment) -> Option<usize> {
        if !self.is_variable() {
            let segment = self.path.get(from)?;
            let matches =
                segment.canonical == wanted.canonical || segment.written == wanted.written;
            return matches.then_some(from + 1);
        }
        let mut rest = wanted.canonical.as_str();
        for (at, segment) in self.path.iter().enumerate().skip(from) {
            rest = rest.strip_prefix(&segment.canonical)?;
            if rest.is_empty() {
                return Some(at + 1);
            }
        }
        None
    }

    pub(crate) fn walk(&self, from: usize, path: &[Segment]) -> Option<usize> {
        path.iter()
            .try_fold(from, |at, segment| self.step(at, segment))
    }

    fn is_at(&self, path: &[Segment]) -> bool {
        self.walk(0, path) == Some(self.path.len())
    }
}
