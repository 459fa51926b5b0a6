//! The caller's settings, and the policies that they put around each dependency.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gmap_resilience::internal::{
    class_mappings, client_timeout, instance_names, like_resilience4j, members, values,
};
use gmap_resilience::{Loader, Pipeline, Registry, Settings};

use crate::Setting;
use crate::scenario::{Library, Scenario};

/// The caller's own settings, with `overlay` laid over them.
pub fn loader(scenario: &Scenario, overlay: Option<&Path>) -> Loader {
    let caller = &scenario.parts.caller;
    let mut loader = Loader::new().profile(caller.profile.as_deref().unwrap_or_default());
    if let Some(file) = &caller.settings {
        loader = loader.file(scenario.folder().join(file));
    }
    loader = loader.yaml(&scenario.file.display().to_string(), &scenario.text);
    overlay.into_iter().fold(loader, Loader::file).environment()
}

/// What guards each of a scenario's dependencies.
pub struct Guards {
    pub(crate) settings: Settings,
    /// In the dependencies' order.
    pub(crate) each: Vec<Guard>,
}

pub(crate) struct Guard {
    pub(crate) instance: String,
    is_declared: bool,
    pub(crate) read_timeout: Option<Duration>,
}

impl Guards {
    pub fn load(scenario: &Scenario, loader: &Loader) -> Result<Self> {
        let caller = &scenario.parts.caller;
        let mut settings = Settings::from_properties(&loader.load()?)?;
        if caller.library == Library::Resilience4j {
            settings = like_resilience4j(settings);
        }
        let mut each = Vec::new();
        for (name, dependency) in &scenario.parts.dependencies {
            let instance = dependency.instance.as_ref().unwrap_or(name);
            let from_settings = client_timeout(&settings, instance).map(|timeout| timeout.read);
            each.push(Guard {
                instance: instance.clone(),
                is_declared: !members(&settings, instance).is_empty(),
                read_timeout: caller
                    .read_timeout
                    .map(|timeout| timeout.0)
                    .or(from_settings),
            });
        }
        let guards = Self { settings, each };
        guards
            .check(scenario)
            .with_context(|| scenario.file.display().to_string())?;
        Ok(guards)
    }

    /// A slip here would give a confident prediction of something else.
    fn check(&self, scenario: &Scenario) -> Result<()> {
        let declared = instance_names(&self.settings);
        let guards_nothing =
            !declared.is_empty() && self.each.iter().all(|guard| !guard.is_declared);
        for (guard, dependency) in self.each.iter().zip(scenario.parts.dependencies.values()) {
            let is_missed = guards_nothing || (dependency.instance.is_some() && !guard.is_declared);
            ensure!(
                !is_missed,
                "the settings have no instance `{}`; choose from [{}]",
                guard.instance,
                declared.join(", ")
            );
            // A class that is only ignored is a business error, which no fault throws.
            let mut unmapped = class_mappings(&self.settings, &guard.instance);
            unmapped.retain(|_, kinds| *kinds != "none");
            let lines: Vec<_> = unmapped
                .iter()
                .map(|(class, kinds)| format!("\n    {class}: {kinds}"))
                .collect();
            ensure!(
                lines.is_empty(),
                "the settings name classes that map to no failure kind. Add these lines to them or to \
                 the scenario, each with the kinds that it stands for:\n\ngmap:\n  exceptions:{}",
                lines.concat()
            );
        }
        Ok(())
    }

    pub fn warnings(&self) -> &[gmap_resilience::Warning] {
        self.settings.warnings()
    }

    pub(crate) fn longest_call(&self) -> Duration {
        let longest = |guard: &Guard| {
            self.settings
                .worst_case_with(&guard.instance, guard.read_timeout.unwrap_or(Duration::MAX))
        };
        self.each.iter().map(longest).max().unwrap_or_default()
    }

    /// Fresh policies for one replica.
    pub(crate) fn pipelines(&self) -> Vec<Pipeline> {
        let registry = Registry::new(self.settings.clone());
        self.each
            .iter()
            .map(|guard| registry.pipeline(&guard.instance).unwrap_or_default())
            .collect()
    }

    /// Every value of the policies in use.
    pub(crate) fn values(&self) -> BTreeMap<String, Setting> {
        let mut all = BTreeMap::new();
        for (kind, name) in self
            .each
            .iter()
            .flat_map(|guard| members(&self.settings, &guard.instance))
        {
            for (key, value) in values(&self.settings, kind, &name) {
                all.insert(format!("{kind}.{name}.{key}"), Setting::plain(value));
            }
        }
        all
    }
}
