//! A service's configuration: read in parts by whoever needs them, and re-read as a whole on refresh.

mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use gmap_properties::{Binder, Properties, Setting, Warning};
pub use gmap_properties::{ConfigError, Loader, Property, Section};
use gmap_resilience::{Pipeline, Registry, Settings};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

pub use sources::Sources;

/// What a timeout may be set to.
pub const TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(24 * 3600);

/// Settings that a refresh may replace at any time.
pub struct Live<T>(Arc<ArcSwap<T>>);

impl<T> Live<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(value)))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.load_full()
    }

    pub(crate) fn set(&self, value: T) {
        self.0.store(Arc::new(value));
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// Puts one part's new settings into effect. It runs only after every part has read its own.
type Commit = Box<dyn FnOnce() + Send>;
type Reader = Box<dyn Fn(&Section<'_>, &Settings) -> Result<Commit, ConfigError> + Send>;

#[derive(Clone)]
pub struct Config {
    state: Arc<Mutex<State>>,
    policies: Registry,
}

struct State {
    loader: Loader,
    properties: Properties,
    /// Readers of keys that need a restart, and of those that do not.
    fixed: Vec<Reader>,
    live: Vec<Reader>,
    in_effect: BTreeMap<String, Setting>,
}

/// One reading of everything.
struct Reading {
    policies: Settings,
    settings: BTreeMap<String, Setting>,
    fixed_keys: BTreeSet<String>,
    commits: Vec<Commit>,
    warnings: Vec<Warning>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Refresh {
    pub(crate) changed: Vec<Change>,
    needs_restart: Vec<Change>,
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Change {
    key: String,
    from: Option<String>,
    to: Option<String>,
}

impl Config {
    pub(crate) fn load(loader: Loader) -> Result<Self, ConfigError> {
        let properties = loader.load()?;
        let policies = Registry::new(Settings::from_properties(&properties)?);
        policies.keep_events();
        let state = State {
            loader,
            properties,
            fixed: Vec::new(),
            live: Vec::new(),
            in_effect: BTreeMap::new(),
        };
        Ok(Self {
            state: Arc::new(Mutex::new(state)),
            policies,
        })
    }

    /// The policies under `resilience4j`.
    pub fn policies(&self) -> &Registry {
        &self.policies
    }

    /// Reads settings that take a restart to change. `read` gets the root section.
    pub fn fixed<T>(
        &self,
        read: impl Fn(&Section<'_>) -> Result<T, ConfigError> + Send + 'static,
    ) -> Result<T, ConfigError> {
        let mut state = self.state.lock();
        let value = read(&Binder::new(&state.properties).section(""))?;
        state.fixed.push(Box::new(move |root, _| {
            read(root).map(|_| Box::new(|| ()) as Commit)
        }));
        Ok(value)
    }

    /// Reads settings that a refresh replaces.
    pub fn live<T: Send + Sync + 'static>(
        &self,
        read: impl Fn(&Section<'_>) -> Result<T, ConfigError> + Send + 'static,
    ) -> Result<Live<T>, ConfigError> {
        let live = Live::new(read(
            &Binder::new(&self.state.lock().properties).section(""),
        )?);
        let target = live.clone();
        self.on_refresh(move |root, _| read(root), move |value| target.set(value));
        Ok(live)
    }

    /// The pipeline of the instance that `key` names, or else `default`.
    pub fn pipeline(&self, key: &str, default: &str) -> Result<Live<Pipeline>, ConfigError> {
        let (key, default) = (key.to_owned(), default.to_owned());
        let name = move |root: &Section<'_>| root.get(&key, default.clone());
        let first = name(&Binder::new(&self.state.lock().properties).section(""))?;
        let live = Live::new(self.policies.pipeline(&first)?);
        let (target, registry) = (live.clone(), self.policies.clone());
        self.on_refresh(
            move |root, policies| {
                name(root).and_then(|name| {
                    Registry::new(policies.clone())
                        .pipeline(&name)
                        .and(Ok(name))
                })
            },
            move |name| {
                registry
                    .pipeline(&name)
                    .into_iter()
                    .for_each(|pipeline| target.set(pipeline))
            },
        );
        Ok(live)
    }

    /// Has each refresh `read` new settings, and `apply` them if all others could be read too.
    pub(crate) fn on_refresh<T: Send + 'static>(
        &self,
        read: impl Fn(&Section<'_>, &Settings) -> Result<T, ConfigError> + Send + 'static,
        apply: impl Fn(T) + Send + Sync + 'static,
    ) {
        let apply = Arc::new(apply);
        self.state.lock().live.push(Box::new(move |root, policies| {
            let (value, apply) = (read(root, policies)?, Arc::clone(&apply));
            Ok(Box::new(move || apply(value)))
        }));
    }

    /// Reads once, for a part that keeps itself current with [`on_refresh`](Self::on_refresh).
    pub(crate) fn peek<T>(&self, read: impl FnOnce(&Section<'_>) -> T) -> T {
        read(&Binder::new(&self.state.lock().properties).section(""))
    }

    /// To be called once every part has read its settings. Gives the warnings.
    pub(crate) fn seal(&self) -> Result<Vec<Warning>, ConfigError> {
        let mut state = self.state.lock();
        let reading = state.read(&state.properties)?;
        state.in_effect = reading.settings;
        Ok(reading.warnings)
    }

    /// Reads the sources again. If anything in them is wrong, nothing changes.
    pub(crate) fn refresh(&self) -> Result<Refresh, ConfigError> {
        let mut state = self.state.lock();
        let properties = state.loader.load()?;
        let Reading {
            policies,
            mut settings,
            fixed_keys,
            commits,
            warnings,
        } = state.read(&properties)?;
        self.policies.reconfigure(policies);
        commits.into_iter().for_each(|commit| commit());

        let mut refresh = Refresh {
            warnings: warnings.iter().map(Warning::to_string).collect(),
            ..Refresh::default()
        };
        let keys: BTreeSet<String> = state
            .in_effect
            .keys()
            .chain(settings.keys())
            .cloned()
            .collect();
        for key in keys {
            let (old, new) = (state.in_effect.get(&key), settings.get(&key));
            if old.map(|setting| &setting.value) == new.map(|setting| &setting.value) {
                continue;
            }
            let shown =
                |setting: Option<&Setting>| setting.map(|setting| setting.shown().to_owned());
            let change = Change {
                key: key.clone(),
                from: shown(old),
                to: shown(new),
            };
            if fixed_keys.contains(&key) {
                refresh.needs_restart.push(change);
                settings.extend(old.map(|old| (key, old.clone())));
            } else {
                refresh.changed.push(change);
            }
        }
        (state.properties, state.in_effect) = (properties, settings);
        Ok(refresh)
    }

    /// Every key that the service reads, with the value in effect.
    pub(crate) fn in_effect(&self) -> BTreeMap<String, Setting> {
        self.state.lock().in_effect.clone()
    }

    pub(crate) fn profiles(&self) -> Vec<String> {
        self.state.lock().properties.profiles().to_vec()
    }
}

impl State {
    fn read(&self, properties: &Properties) -> Result<Reading, ConfigError> {
        let policies = Settings::from_properties(properties)?;
        let binder = Binder::new(properties);
        let root = binder.section("");
        let read_all = |readers: &[Reader]| {
            readers
                .iter()
                .map(|read| read(&root, &policies))
                .collect::<Result<Vec<_>, _>>()
        };
        read_all(&self.fixed)?;
        let fixed_keys = binder.settings().into_keys().collect();
        let commits = read_all(&self.live)?;
        // The policies' settings have read these.
        root.section("gmap.exceptions").unread();
        binder.warn_of_unread("gmap");

        let mut warnings = binder.warnings();
        warnings.retain(|warning| !policies.warnings().contains(warning));
        warnings.extend_from_slice(policies.warnings());
        let mut settings = binder.settings();
        settings.extend(policy_settings(&policies));
        Ok(Reading {
            policies,
            settings,
            fixed_keys,
            commits,
            warnings,
        })
    }
}

/// Each instance's values as flat keys, with durations in milliseconds.
fn policy_settings(policies: &Settings) -> Vec<(String, Setting)> {
    fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
        value.as_object().into_iter().flatten()
    }
    let setting = |value: &Value| Setting {
        value: value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned),
        origin: None,
        secret: false,
    };
    let report: Value = serde_json::from_str(&policies.report_json()).unwrap_or_default();
    let mut settings = vec![("resilience4j.order".to_owned(), setting(&report["order"]))];
    for (section, instances) in members(&report["sources"]) {
        for (name, _) in members(instances) {
            let values = members(&report[section][name]);
            settings.extend(values.map(|(key, value)| {
                (
                    format!("resilience4j.{section}.instances.{name}.{key}"),
                    setting(value),
                )
            }));
        }
    }
    settings
}
