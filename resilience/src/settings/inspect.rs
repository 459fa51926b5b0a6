//! What the drills, the simulator and the search ask of a file's settings.

use std::collections::BTreeMap;

use super::clients::ClientTimeout;
use super::effective::Settings;
use super::exceptions::likely_kinds;
use super::keys::PolicyKind;

impl Settings {
    /// The exception classes and predicates in the pipeline `name` that map to no failure kind.
    pub fn unmapped_classes(&self, name: &str) -> Vec<String> {
        class_mappings(self, name).into_keys().collect()
    }
}

/// Makes the policies behave as Resilience4j's do, where the two differ on purpose.
pub fn like_resilience4j(settings: Settings) -> Settings {
    Settings {
        like_java: true,
        ..settings
    }
}

/// The names that have an instance.
pub fn instance_names(settings: &Settings) -> Vec<&str> {
    Vec::from_iter(settings.names())
}

/// The policies of the pipeline `name`, each with its own name; none if there is no such pipeline.
pub fn members(settings: &Settings, name: &str) -> Vec<(PolicyKind, String)> {
    settings.members(name).unwrap_or_default()
}

/// Each key of one policy, with the value in effect as it would be written.
pub fn values(settings: &Settings, kind: PolicyKind, name: &str) -> BTreeMap<&'static str, String> {
    let instance = settings.instance(kind, name);
    kind.keys()
        .map(|key| (key.name, instance.value(key.name).to_string()))
        .collect()
}

/// The timeout of the HTTP client that the pipeline `name` guards, if the file gives one.
pub fn client_timeout<'s>(settings: &'s Settings, name: &str) -> Option<&'s ClientTimeout> {
    settings.clients.timeout(name)
}

/// Each class in the pipeline `name` that maps to no failure kind, with a mapping to suggest.
pub fn class_mappings(settings: &Settings, name: &str) -> BTreeMap<String, &'static str> {
    let mut mappings = BTreeMap::new();
    for (kind, name) in settings.members(name).unwrap_or_default() {
        let instance = settings.instance(kind, &name);
        for key in kind.keys().filter(|key| key.value_type.names_classes()) {
            for class in instance.value(key.name).classes() {
                let is_new = key.name.starts_with("ignore") || !mappings.contains_key(&class);
                if is_new && settings.exceptions.kinds(&class).is_none() {
                    mappings.insert(class, likely_kinds(key.name));
                }
            }
        }
    }
    mappings
}
