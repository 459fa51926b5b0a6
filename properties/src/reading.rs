//! What has been read from a set of properties, and with what result.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};

use crate::{Origin, Properties, Warning};

/// The state that a binder shares with all its sections.
pub(crate) struct Reading<'p> {
    pub(crate) properties: &'p Properties,
    /// Positions in `properties.entries`.
    read: RefCell<HashSet<usize>>,
    pub(crate) settings: RefCell<BTreeMap<String, Setting>>,
    pub(crate) warnings: RefCell<Vec<Warning>>,
}

impl<'p> Reading<'p> {
    pub(crate) fn new(properties: &'p Properties) -> Self {
        Self {
            properties,
            read: RefCell::default(),
            settings: RefCell::default(),
            warnings: RefCell::new(properties.warnings.clone()),
        }
    }

    pub(crate) fn mark_read(&self, id: usize) {
        self.read.borrow_mut().insert(id);
    }

    pub(crate) fn is_read(&self, id: usize) -> bool {
        self.read.borrow().contains(&id)
    }
}

/// A key that the program asked for, and the value in effect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    /// The value as text. Print [`shown`](Self::shown) instead, which masks secrets.
    pub value: String,
    /// `None` for a default.
    pub origin: Option<Origin>,
    /// Whether the value must be kept out of logs and reports.
    pub secret: bool,
}

impl Setting {
    /// What was found, or else the default. With neither, the value is empty.
    pub(crate) fn of<T>(
        found: Option<&Found<T>>,
        default: Option<&T>,
        show: impl Fn(&T) -> String,
    ) -> Self {
        let value = found.map(|found| &found.value).or(default);
        Self {
            value: value.map(show).unwrap_or_default(),
            origin: found.map(|found| found.origin.clone()),
            secret: false,
        }
    }

    /// The value, or a mask in place of a secret.
    pub fn shown(&self) -> &str {
        if self.secret && !self.value.is_empty() {
            "******"
        } else {
            &self.value
        }
    }
}

/// A value that was written somewhere.
#[derive(Debug, Clone)]
pub struct Found<T> {
    /// The value, parsed.
    pub value: T,
    /// Where it was written.
    pub origin: Origin,
}

/// A key that nothing asked for.
#[derive(Debug, Clone)]
pub struct Unread {
    /// The full path, as written.
    pub key: String,
    /// The steps below the section that reported it, without list indexes.
    pub rest: Vec<String>,
    /// Where it was written.
    pub origin: Origin,
}

impl Unread {
    /// Whether it is an environment variable.
    pub fn is_variable(&self) -> bool {
        matches!(self.origin, Origin::Environment { .. })
    }
}
