//! The scenarios that `simulate` and `tune` run: from files, or made of flags.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gmap_drill::{Library, Rate, Scenario, Slo};
use gmap_resilience::internal::instance_names;
use gmap_resilience::{Loader, Settings};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub(super) struct Source {
    /// Scenario files; without any, the flags describe one outage
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Settings to lay over the scenario's, such as those from `gmap tune --write`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The profiles to activate in the settings
    #[arg(long, value_name = "NAMES")]
    profile: Option<String>,
    /// Requests to all replicas together, such as 33/s or 50/m [default: the scenario's, or 10/s]
    #[arg(long)]
    rate: Option<Rate>,
    /// Each has policies of its own [default: the scenario's, or 1]
    #[arg(long)]
    replicas: Option<u32>,
    /// Expect this share of requests to be answered in this time in the outage
    #[arg(long, visible_alias = "target", value_name = "99%:800ms")]
    slo: Option<Slo>,
    /// Whose behaviour to predict [default: the scenario's, or resilience4j]
    #[arg(long, value_parser = ["resilience4j", "gmap"])]
    library: Option<String>,
    /// The same seed gives the same result
    #[arg(long, default_value_t = 1)]
    pub(super) seed: u64,
    #[command(flatten, next_help_heading = "With no scenario file")]
    outage: Outage,
}

#[derive(clap::Args)]
#[group(conflicts_with = "files")]
struct Outage {
    /// Anything that `gmap config` reads
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// The instance that guards the call [default: the only one]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// down, hang, reset, stall, dropReply, slow:2s or errors:30%
    #[arg(long, default_value = "hang")]
    fault: String,
    /// How long the outage lasts
    #[arg(long = "for", value_name = "TIME", default_value = "2m")]
    length: String,
    /// The dependency's usual latency
    #[arg(long, value_name = "TIME", default_value = "20ms")]
    latency: String,
    /// The HTTP client's own [default: from the settings]
    #[arg(long, value_name = "TIME")]
    read_timeout: Option<String>,
    /// A request whose call failed still succeeds
    #[arg(long)]
    fallback: bool,
}

impl Source {
    pub(super) fn scenarios(&self) -> Result<Vec<Scenario>> {
        if self.files.is_empty() {
            return Ok(vec![self.adjust(self.of_flags()?)?]);
        }
        self.files
            .iter()
            .map(|file| self.adjust(Scenario::read(file)?))
            .collect()
    }

    /// With no other settings, `--config` names the settings themselves.
    pub(super) fn overlay(&self) -> Option<&Path> {
        let has_settings = !self.files.is_empty() || self.outage.settings.is_some();
        self.config.as_deref().filter(|_| has_settings)
    }

    fn adjust(&self, mut scenario: Scenario) -> Result<Scenario> {
        if let Some(rate) = self.rate {
            scenario = scenario.at_rate(rate)?;
        }
        if let Some(slo) = self.slo {
            scenario.expect(slo);
        }
        let library = self.library.as_ref().map(|name| {
            if name == "gmap" {
                Library::Gmap
            } else {
                Library::Resilience4j
            }
        });
        scenario.with_caller(self.replicas, self.profile.as_deref(), library)
    }

    fn of_flags(&self) -> Result<Scenario> {
        let outage = &self.outage;
        let settings = outage.settings.as_ref().or(self.config.as_ref());
        let settings =
            settings.context("name a scenario file, or give --settings application.yml")?;
        let instance = match &outage.instance {
            Some(name) => name.clone(),
            None => self.only_instance(settings)?,
        };
        let fault: Value = match outage.fault.trim_matches(['{', '}']).split_once([':', '=']) {
            Some((key, value)) => json!({ key.trim(): value.trim() }),
            None => outage.fault.as_str().into(),
        };
        let scenario = json!({
            "dependencies": { &instance: { "instance": instance, "latency": outage.latency } },
            "load": { "rate": "10/s" },
            "phases": [
                { "name": "healthy", "for": "2m" },
                { "name": "outage", "for": outage.length, "faults": { &instance: fault } },
                { "name": "restored", "for": "2m" },
            ],
            "caller": { "settings": settings, "readTimeout": outage.read_timeout, "fallback": outage.fallback },
        });
        Scenario::parse(Path::new("flags"), scenario.to_string())
    }

    fn only_instance(&self, file: &Path) -> Result<String> {
        let loader = Loader::new()
            .file(file)
            .profile(self.profile.as_deref().unwrap_or_default());
        let settings = Settings::from_properties(&loader.environment().load()?)?;
        let names = instance_names(&settings);
        ensure!(
            !names.is_empty(),
            "{} declares no instance; name one with --instance",
            file.display()
        );
        match names[..] {
            [only] => Ok(only.to_owned()),
            _ => bail!("choose an --instance: {}", names.join(", ")),
        }
    }
}
