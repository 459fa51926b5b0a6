//! The changes that the search makes.

use std::collections::BTreeMap;

use anyhow::Result;
use gmap_resilience::internal::Value;
use gmap_settings::{Change, as_step, as_yaml};

use crate::overlay::SERVICES;
use crate::settings::Settings;
use crate::sources::Sources;

/// One key's new value.
#[derive(Debug, Clone)]
pub struct Edit {
    /// The dependency whose setting this is. `None` is the service that gets the load.
    pub service: Option<String>,
    /// The dependency for whose calls the edit was made.
    pub to: String,
    pub change: Change,
    pub was: OldValue,
    /// Whether it is a link's own key, which stands for a value in the service's code.
    pub is_inline: bool,
}

/// What a key was before an edit.
#[derive(Debug, Clone, PartialEq)]
pub enum OldValue {
    Value(Value),
    Unset,
    /// The service lacks the whole policy.
    NoPolicy,
}

impl Edit {
    /// The change as it is written in an overlay for the whole graph.
    pub fn in_overlay(&self) -> Change {
        let mut change = self.change.clone();
        if let Some(service) = &self.service {
            change
                .steps
                .splice(..0, [SERVICES.to_owned(), as_step(service)]);
        }
        change
    }

    pub(super) fn drops_retry(&self) -> bool {
        let key = self.change.steps.last().map_or("", String::as_str);
        self.change.value == Value::Whole(1) && key.to_lowercase().ends_with("attempts")
    }
}

/// Edits that make sense only together, such as a window's size and its minimum.
pub(super) type EditGroup = Vec<Edit>;

#[derive(Debug, Clone, Default)]
pub(super) struct Changes(pub(super) BTreeMap<String, EditGroup>);

impl Changes {
    /// Adds `groups`. If a key is changed a second time, its edit keeps the original value as the
    /// old one.
    pub(super) fn with(&self, groups: Vec<EditGroup>) -> Self {
        let mut changes = self.clone();
        for mut group in groups {
            for edit in &mut group {
                let path = edit.in_overlay().path();
                if let Some(earlier) = self.edits().find(|it| it.in_overlay().path() == path) {
                    edit.was = earlier.was.clone();
                }
            }
            let paths = Vec::from_iter(group.iter().map(|edit| edit.in_overlay().path()));
            for other in changes.0.values_mut() {
                other.retain(|edit| !paths.contains(&edit.in_overlay().path()));
            }
            if let Some(first) = paths.first() {
                changes.0.entry(first.clone()).or_default().extend(group);
            }
        }
        changes.0.retain(|_, group| !group.is_empty());
        changes
    }

    /// Applies the changes as the same text that `--write` would write, so that what is simulated
    /// is what the user gets.
    pub(super) fn applied_to(&self, sources: &Sources) -> Result<Settings> {
        Settings::with_changes(sources, &|who| {
            let service = who.map(|_| sources.plan.name_of_caller(who));
            let own = self
                .edits()
                .filter(|edit| edit.service.as_deref() == service);
            as_yaml(&Vec::from_iter(own.map(|edit| edit.change.clone())))
        })
    }

    pub(super) fn without(&self, group: &str) -> Self {
        let mut changes = self.clone();
        changes.0.remove(group);
        changes
    }

    pub(super) fn edits(&self) -> impl Iterator<Item = &Edit> {
        self.0.values().flatten()
    }

    /// The size of the change. A new policy needs code too, so it counts as several keys.
    pub(super) fn size(&self) -> usize {
        let size = |group: &EditGroup| {
            1 + 3 * usize::from(group.iter().any(|it| it.was == OldValue::NoPolicy))
        };
        self.0.values().map(size).sum()
    }
}
