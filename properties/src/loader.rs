//! Gathers files, profiles and the environment in Spring's order of precedence.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::key::Segment;
use crate::profiles::{self, Condition};
use crate::properties::Entry;
use crate::value::split_commas;
use crate::{ConfigError, Origin, Properties, Warning, yaml};

const MAX_FILE_BYTES: usize = 1 << 20;

/// Describes where configuration comes from. Later sources override earlier ones, and the
/// environment overrides them all.
#[derive(Clone, Default)]
#[must_use]
pub struct Loader {
    sources: Vec<Source>,
    profiles: Vec<String>,
    environment: BTreeMap<String, String>,
}

#[derive(Clone)]
struct Source {
    path: PathBuf,
    /// Given for YAML that is not on disk.
    text: Option<String>,
    keep: fn(&[&str]) -> bool,
}

impl Loader {
    /// A loader with no sources, which sees no environment variables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a YAML file and, for each active profile, the `NAME-PROFILE.yml` beside it.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.sources.push(Source {
            path: path.into(),
            text: None,
            keep: |_| true,
        });
        self
    }

    /// Adds YAML text; `name` stands for it in messages.
    pub fn yaml(mut self, name: &str, text: &str) -> Self {
        self.sources.push(Source {
            path: name.into(),
            text: Some(text.to_owned()),
            keep: |_| true,
        });
        self
    }

    /// Activates a profile, or several separated by commas, in place of `spring.profiles.active`.
    pub fn profile(mut self, names: &str) -> Self {
        self.profiles.extend(split_commas(names).map(str::to_owned));
        self
    }

    /// Lets the process's environment override keys and fill placeholders.
    pub fn environment(mut self) -> Self {
        for (name, value) in std::env::vars_os() {
            self = self.variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        self
    }

    /// Sets one variable, as if it were in the environment.
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.environment.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Reads the sources as they are now.
    ///
    /// # Errors
    /// If a file cannot be read, is not YAML, or is past the bounds on size, depth and aliases.
    pub fn load(&self) -> Result<Properties, ConfigError> {
        let mut documents_by_source = Vec::new();
        for source in &self.sources {
            documents_by_source.push(source.read(&source.path)?);
        }
        let unconditional = documents_by_source
            .iter()
            .flatten()
            .filter(|document| document.condition.is_unconditional());
        let profiles = profiles::active(&self.profiles, &self.assemble(unconditional))?;

        // The requested profiles for which no file or document has been seen yet.
        let mut unused = self.profiles.clone();
        unused.retain(|name| name != "default");
        let mut selected = Vec::new();
        for (source, mut documents) in self.sources.iter().zip(documents_by_source) {
            for profile in &profiles {
                if let Some(path) = source.profile_file(profile) {
                    documents.extend(source.read(&path)?);
                    unused.retain(|name| name != profile);
                }
            }
            for document in documents {
                unused.retain(|name| !document.condition.mentions(name));
                if document.condition.holds(&profiles)? {
                    selected.push(document);
                }
            }
        }

        let mut properties = self.assemble(selected.iter());
        properties.warnings = warnings(&properties, &unused);
        properties.profiles = profiles;
        Ok(properties)
    }

    fn assemble<'d>(&self, documents: impl Iterator<Item = &'d Document>) -> Properties {
        let mut entries = Vec::new();
        for (number, document) in documents.enumerate() {
            for entry in &document.entries {
                entries.push(Entry {
                    document: number,
                    ..entry.clone()
                });
            }
        }
        for (name, value) in &self.environment {
            entries.push(variable_entry(name, value));
        }
        Properties {
            entries,
            environment: self.environment.clone(),
            ..Properties::default()
        }
    }
}

fn variable_entry(name: &str, value: &str) -> Entry {
    let words = name.split(['_', '.']).filter(|word| !word.is_empty());
    Entry {
        path: words.map(Segment::relaxed).collect(),
        value: value.to_owned(),
        origin: Origin::Environment {
            variable: name.to_owned(),
        },
        document: usize::MAX,
        hidden: false,
    }
}

/// Warns of profiles that select nothing, and of imports.
fn warnings(properties: &Properties, unused_profiles: &[String]) -> Vec<Warning> {
    let is_set = |key: &str| {
        let first_item = format!("{key}[0]");
        properties.lookup(key).is_some() || properties.lookup(&first_item).is_some()
    };
    let mut warnings = Vec::new();
    for name in unused_profiles {
        // A group only activates other profiles, so it needs no document of its own.
        if is_set(&format!("spring.profiles.group.{name}")) {
            continue;
        }
        let message =
            format!("no document or file is for the profile `{name}`, so it changes nothing");
        warnings.push(Warning {
            key: "spring.profiles.active".to_owned(),
            message,
        });
    }
    if is_set("spring.config.import") {
        warnings.push(Warning {
            key: "spring.config.import".to_owned(),
            message: "imports are not read, so any settings in them have no effect here".to_owned(),
        });
    }
    warnings
}

/// Leaves the sources' text and the environment out, since they hold secrets.
impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths: Vec<_> = self.sources.iter().map(|source| &source.path).collect();
        f.debug_struct("Loader")
            .field("sources", &paths)
            .field("profiles", &self.profiles)
            .finish()
    }
}

/// Narrows the source added last to the keys that `keep` accepts. It sees a key's steps in lower
/// case, without dashes or underscores. Placeholders can still refer to the other keys.
pub fn retain_keys(mut loader: Loader, keep: fn(&[&str]) -> bool) -> Loader {
    if let Some(source) = loader.sources.last_mut() {
        source.keep = keep;
    }
    loader
}

struct Document {
    condition: Condition,
    entries: Vec<Entry>,
}

impl Source {
    fn read(&self, path: &Path) -> Result<Vec<Document>, ConfigError> {
        let name = path.display().to_string();
        let bytes = match &self.text {
            Some(text) => text.as_bytes().to_vec(),
            None => read_bounded(path)
                .map_err(|error| ConfigError::new(&name, format!("cannot be read: {error}")))?,
        };
        if bytes.len() > MAX_FILE_BYTES {
            return Err(ConfigError::new(name, "larger than 1 MiB"));
        }
        let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
        let mut documents = Vec::new();
        for mut entries in yaml::documents(&name, &text)? {
            let condition = Condition::of(&entries)?;
            for entry in &mut entries {
                let steps: Vec<_> = entry
                    .path
                    .iter()
                    .map(|step| step.canonical.as_str())
                    .collect();
                entry.hidden = !(self.keep)(&steps);
            }
            documents.push(Document { condition, entries });
        }
        Ok(documents)
    }

    fn profile_file(&self, profile: &str) -> Option<PathBuf> {
        if self.text.is_some() {
            return None;
        }
        let stem = self.path.file_stem()?.to_string_lossy();
        let named = |extension| {
            self.path
                .with_file_name(format!("{stem}-{profile}.{extension}"))
        };
        ["yml", "yaml"]
            .into_iter()
            .map(named)
            .find(|path| path.is_file())
    }
}

fn read_bounded(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
