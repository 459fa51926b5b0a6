//! Hands out sections to read from, and reports afterwards what was read and what was not.

use std::collections::BTreeMap;

use crate::key::{closest, same_name};
use crate::reading::Reading;
use crate::{Properties, Section, Setting, Unread, Warning};

/// Reads typed values from a set of properties, and remembers which keys were asked for.
pub struct Binder<'p> {
    reading: Reading<'p>,
}

impl<'p> Binder<'p> {
    /// A binder that has read nothing yet.
    pub fn new(properties: &'p Properties) -> Self {
        Self {
            reading: Reading::new(properties),
        }
    }

    /// The keys below `path`; the empty path gives all of them.
    pub fn section(&self, path: &str) -> Section<'_> {
        Section::root(&self.reading).section(path)
    }

    /// Every key asked for so far, by its full path.
    pub fn settings(&self) -> BTreeMap<String, Setting> {
        self.reading.settings.borrow().clone()
    }

    /// The warnings so far, starting with those from loading.
    pub fn warnings(&self) -> Vec<Warning> {
        self.reading.warnings.borrow().clone()
    }

    /// Warns of each key below `path` that nothing has read, naming the key that was likely meant.
    pub fn warn_of_unread(&self, path: &str) {
        let settings = self.settings();
        let root = self.section("");
        for unread in self.section(path).unread() {
            let mut message = format!("unknown key, so it has no effect ({}).", unread.origin);
            let meant = likely_meant(&unread, &settings);
            if let Some((key, setting)) = meant.and_then(|key| settings.get_key_value(key)) {
                let value = setting.shown();
                message += &format!(" Write `{key}`; its value in effect is `{value}`.");
            }
            root.warn(&unread.key, message);
        }
    }
}

/// The known key that `unread` misspells, or else one with the same name in another section.
fn likely_meant<'s>(unread: &Unread, settings: &'s BTreeMap<String, Setting>) -> Option<&'s str> {
    let mut known = settings.keys().map(String::as_str);
    let name = last_segment(&unread.key);
    if let Some(key) = closest(&unread.key, known.clone()) {
        // A long shared prefix makes any two keys look alike, so the last segments must be close
        // too. A variable's name does not show where its last segment begins.
        if unread.is_variable() || closest(name, [last_segment(key)]).is_some() {
            return Some(key);
        }
    }
    known.find(|key| same_name(last_segment(key), name))
}

fn last_segment(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or_default()
}
