//! The one file format of `gmap drill`, `gmap simulate` and `gmap tune`.

mod check;
mod fault;
mod parts;
mod values;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use gmap_properties::{Binder, Loader};
use serde_json::Value;

pub(crate) use fault::{Breakage, Details, Fault};
pub use parts::Library;
pub(crate) use parts::{Dependency, Expectation, Load, Parts, Phase, Reply, Spacing};
pub use values::{Rate, Slo};
pub(crate) use values::{Share, Time};

/// A first scenario, with comments.
pub const TEMPLATE: &str = include_str!("template.yaml");

/// The JSON Schema of a scenario file.
pub fn schema() -> Value {
    schemars::schema_for!(Parts).to_value()
}

/// A scenario that has been checked.
#[derive(Debug, Clone)]
pub struct Scenario {
    pub(crate) file: PathBuf,
    pub(crate) text: String,
    pub(crate) parts: Parts,
}

impl Scenario {
    pub fn read(file: &Path) -> Result<Self> {
        Self::parse(file, gmap_properties::read_text(file)?)
    }

    /// `file` names it, and its folder is where commands run and settings are looked for.
    pub fn parse(file: &Path, text: String) -> Result<Self> {
        let name = file.display().to_string();
        let properties = Loader::new().yaml(&name, &text).load()?;
        check::top_level_keys(&Binder::new(&properties).section(""))?;
        let parts = serde_saphyr::from_str(&text).map_err(|error| explain(&name, &error))?;
        let file = file.to_owned();
        Self { file, text, parts }.checked()
    }

    fn checked(self) -> Result<Self> {
        let properties = Loader::new()
            .yaml(&self.file.display().to_string(), &self.text)
            .load()?;
        check::parts(&self.parts, &Binder::new(&properties).section(""))?;
        Ok(self)
    }

    /// Sends at `rate`, except in phases that have their own.
    pub fn at_rate(mut self, rate: Rate) -> Result<Self> {
        self.parts.load.rate = rate;
        self.checked()
    }

    /// Overrides what the file says of the caller.
    pub fn with_caller(
        mut self,
        replicas: Option<u32>,
        profile: Option<&str>,
        library: Option<Library>,
    ) -> Result<Self> {
        let caller = &mut self.parts.caller;
        caller.replicas = replicas.or(caller.replicas);
        caller.profile = profile.map(str::to_owned).or(caller.profile.take());
        caller.library = library.unwrap_or(caller.library);
        self.checked()
    }

    /// Also expects `slo` in each phase that has a fault.
    pub fn expect(&mut self, slo: Slo) {
        for phase in self
            .parts
            .phases
            .iter()
            .filter(|phase| !phase.faults.is_empty())
        {
            self.parts.expect.push(Expectation {
                during: Some(phase.name.clone()),
                answered: Some(slo.share),
                within: Some(slo.within),
                ..Expectation::default()
            });
        }
    }

    /// Its file's name, less the extension.
    pub fn name(&self) -> String {
        self.file
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }

    /// What goes wrong, in words.
    pub(crate) fn about(&self) -> String {
        let mut faults = Vec::new();
        for phase in &self.parts.phases {
            for (dependency, fault) in &phase.faults {
                faults.push(format!("{dependency} {fault} in {}", phase.name));
            }
        }
        if faults.is_empty() {
            "nothing breaks".to_owned()
        } else {
            faults.join(", ")
        }
    }
}

/// The parser's own message would quote the lines around the mistake, which may hold secrets.
fn explain(file: &str, error: &serde_saphyr::Error) -> anyhow::Error {
    let error = error.without_snippet();
    let line = error.location().map_or(1, |location| location.line());
    let problem = match error {
        serde_saphyr::Error::SerdeUnknownField {
            field, expected, ..
        } => check::unknown("key", field, expected),
        serde_saphyr::Error::SerdeMissingField {
            field: "dependencies",
            ..
        } => "a scenario needs `dependencies`; to simulate a Spring file, give it as --settings"
            .to_owned(),
        _ => error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
    };
    let problem = problem.split(" at line ").next().unwrap_or_default();
    anyhow!("{file}:{line}: {problem}")
}
