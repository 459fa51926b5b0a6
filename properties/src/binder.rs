//! Remembers what was read from a set of properties, and with what result.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};

use crate::{Origin, Properties, Section, Warning, closest};

/// A key that the program asked for, and the value in effect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    pub value: String,
    /// `None` for a default.
    pub origin: Option<Origin>,
    pub secret: bool,
}

impl Setting {
    /// The value, or a mask in place of a secret.
    pub fn shown(&self) -> &str {
        if self.secret && !self.value.is_empty() {
            "******"
        } else {
            &self.value
        }
    }
}

/// One reading of a set of properties.
pub struct Binder<'p> {
    pub(crate) properties: &'p Properties,
    /// Positions in `properties.entries`.
    pub(crate) read: RefCell<HashSet<usize>>,
    pub(crate) settings: RefCell<BTreeMap<String, Setting>>,
    pub(crate) warnings: RefCell<Vec<Warning>>,
}

impl<'p> Binder<'p> {
    pub fn new(properties: &'p Properties) -> Self {
        Self {
            properties,
            read: RefCell::default(),
            settings: RefCell::default(),
            warnings: RefCell::new(properties.warnings.clone()),
        }
    }

    /// The keys below `path`; the empty path gives all of them.
    pub fn section(&self, path: &str) -> Section<'_> {
        Section::root(self).section(path)
    }

    /// Every key asked for so far, by its full path.
    pub fn settings(&self) -> BTreeMap<String, Setting> {
        self.settings.borrow().clone()
    }

    pub fn warnings(&self) -> Vec<Warning> {
        self.warnings.borrow().clone()
    }

    /// Warns of each key below `path` that nothing has read, naming the key that was likely meant.
    pub fn warn_of_unread(&self, path: &str) {
        let settings = self.settings();
        let known = || settings.keys().map(String::as_str);
        let last = |key: &'_ str| key.rsplit('.').next().unwrap_or_default().to_owned();
        let root = self.section("");
        for unread in self.section(path).unread() {
            let misspelled = closest(&unread.key, known()).filter(|key| {
                unread.is_variable() || closest(&last(&unread.key), [last(key).as_str()]).is_some()
            });
            let misplaced = || known().find(|key| crate::same_name(&last(key), &last(&unread.key)));
            let advice = misspelled
                .or_else(misplaced)
                .and_then(|key| settings.get_key_value(key));
            let advice = advice.map_or_else(String::new, |(key, setting)| {
                format!(
                    " Write `{key}`; its value in effect is `{}`.",
                    setting.shown()
                )
            });
            root.warn(
                &unread.key,
                format!(
                    "unknown key, so it has no effect ({}).{advice}",
                    unread.origin
                ),
            );
        }
    }
}
