//! The flags that adjust a scenario. Each means the same to `simulate`, `tune` and `drill`.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use gmap_scenario::plan::{Counted, Fault, Rate, Scenario, Slo, Time};

const MAX_COMPARED: usize = 10;

#[derive(Clone, clap::Args)]
pub(crate) struct Flags {
    /// A file that overrides some settings, such as one from `gmap tune --write`. A drill passes it to your service in SPRING_CONFIG_ADDITIONAL_LOCATION
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The profiles to activate in the service's settings
    #[arg(long, value_name = "NAMES")]
    pub(crate) profile: Option<String>,
    /// Requests to all replicas together, such as 33/s or 50/m [default: the scenario's]
    #[arg(long)]
    pub(crate) rate: Option<Rate>,
    /// Also expect this share of requests to succeed in this time in the outage
    #[arg(long, visible_alias = "target", value_name = "99%:800ms")]
    slo: Option<Slo>,
    /// Like --slo, but any answer counts, even an error
    #[arg(long, value_name = "99%:800ms")]
    answered: Option<Slo>,
    /// Replace the scenario's phases with three: healthy, this fault, and restored. If it has one dependency, you can leave out the name
    ///   down        Connections are refused
    ///   noConnect   An attempt to connect is never answered
    ///   hang        A call is accepted and never answered; hang:10% affects that share of calls
    ///   reset       The connection is reset after the request
    ///   stall       Half the body comes, and then nothing
    ///   drip        The body comes a byte at a time, and never ends
    ///   cut         Half the body comes, and the connection closes
    ///   dropReply   The call is carried out, but its reply is lost
    ///   dropIdle    Idle connections are closed
    ///   slow:2s     A call takes that much longer
    ///   errors:30%  That share of calls gets a 500
    #[arg(long, value_name = "[DEPENDENCY=]FAULT", verbatim_doc_comment)]
    pub(crate) fault: Vec<NamedFault>,
    /// The length of the phase before the outage, such as 5s or 2m
    #[arg(long, value_name = "TIME", value_parser = seconds_or_time)]
    healthy: Option<Time>,
    /// The length of the outage
    #[arg(long = "for", visible_alias = "broken", value_name = "TIME", value_parser = seconds_or_time)]
    outage: Option<Time>,
    /// The length of the phase after it
    #[arg(long, value_name = "TIME", value_parser = seconds_or_time)]
    restored: Option<Time>,
    /// The same seed gives the same random arrivals, latencies and faults [default: 1, but random for `gmap drill chaos`]
    #[arg(long)]
    pub(crate) seed: Option<u64>,
}

fn seconds_or_time(text: &str) -> Result<Time, String> {
    text.parse().or_else(|problem| {
        format!("{text}s")
            .parse()
            .ok()
            .filter(|_| text.parse::<u32>().is_ok())
            .ok_or(problem)
    })
}

#[derive(Clone)]
pub(crate) struct NamedFault {
    dependency: Option<String>,
    fault: Fault,
}

impl FromStr for NamedFault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = text.split_once('=').filter(|(name, _)| {
            !["slow", "errors"].contains(name) || text.parse::<Fault>().is_err()
        });
        let dependency = named.map(|(name, _)| name.to_owned());
        let fault = named.map_or(text, |(_, fault)| fault).parse()?;
        Ok(Self { dependency, fault })
    }
}

impl Flags {
    pub(crate) fn seed(&self) -> u64 {
        self.seed.unwrap_or(1)
    }

    pub(crate) fn lengths(&self) -> [Option<Time>; 3] {
        [self.healthy, self.outage, self.restored]
    }

    /// A phase that `--fault` adds lasts `usual`.
    pub(crate) fn adjust(&self, mut scenario: Scenario, usual: Time) -> Result<Scenario> {
        if !self.fault.is_empty() {
            let only = scenario
                .dependencies
                .keys()
                .next()
                .filter(|_| scenario.dependencies.len() == 1);
            let named = |NamedFault { dependency, fault }: &NamedFault| {
                let name = dependency.as_ref().or(only);
                let name =
                    name.context("--fault: say which dependency, as in `--fault stock=hang`")?;
                Ok((name.clone(), fault.clone()))
            };
            let faults = self.fault.iter().map(named).collect::<Result<_>>()?;
            scenario.set_outage(faults, usual);
        }
        scenario.set_lengths(self.lengths());
        if let Some(rate) = self.rate {
            scenario.set_rate(rate);
        }
        if let Some(slo) = self.slo {
            scenario.expect(slo, Counted::Succeeded);
        }
        if let Some(slo) = self.answered {
            scenario.expect(slo, Counted::Answered);
        }
        scenario.caller.overlay.clone_from(&self.config);
        if let Some(profile) = &self.profile {
            scenario.caller.profile = Some(profile.clone());
            scenario
                .service
                .env
                .insert("SPRING_PROFILES_ACTIVE".to_owned(), profile.clone());
        }
        Ok(scenario)
    }
}

/// What `drill` and `explore` take for a Compose project.
#[derive(clap::Args)]
pub(crate) struct CopyFlags {
    /// Leave this service out of the copy of your Compose project that GMAP runs
    #[arg(long, value_name = "NAME")]
    without: Vec<String>,
    /// Let that copy reach this outside host. By default it can reach none
    #[arg(long, value_name = "HOST")]
    allow: Vec<String>,
}

impl CopyFlags {
    /// Also makes the project's services the scenario's dependencies.
    pub(crate) fn apply(&self, scenario: &mut Scenario) -> Result<()> {
        scenario.service.add_lists(&self.without, &self.allow);
        gmap_live::add_composed_services(scenario)
    }
}

#[derive(clap::Args)]
pub(crate) struct Comparison {
    /// Make a second run, and show both. Name another scenario file, a settings file to use as --config, or a profile
    #[arg(long, value_name = "FILE-OR-PROFILE")]
    compare: Vec<String>,
}

/// One of the runs that are compared.
pub(crate) struct Variant {
    /// In place of the scenario that was named.
    pub(crate) scenario: Option<Scenario>,
    pub(crate) flags: Flags,
    /// What sets it apart, unless that is its scenario.
    pub(crate) label: Option<String>,
}

impl Comparison {
    /// The run that `flags` describe, and then one for each `--compare`.
    pub(crate) fn variants(&self, flags: &Flags) -> Result<Vec<Variant>> {
        ensure!(
            self.compare.len() <= MAX_COMPARED,
            "--compare can be given at most {MAX_COMPARED} times"
        );
        let first = || Variant {
            scenario: None,
            flags: flags.clone(),
            label: flags
                .config
                .as_ref()
                .map(|file| file.display().to_string())
                .or(flags.profile.clone()),
        };
        let mut variants = vec![first()];
        for other in &self.compare {
            let (path, mut variant) = (Path::new(other), first());
            variant.label = Some(other.clone());
            if Scenario::is_in(path) {
                (variant.scenario, variant.label) = (Some(Scenario::read(path)?), None);
            } else if is_file_name(other) {
                variant.flags.config = Some(path.to_owned());
            } else {
                (variant.flags.profile, variant.flags.config) = (Some(other.clone()), None);
            }
            variants.push(variant);
        }
        Ok(variants)
    }
}

pub(crate) fn is_file_name(name: &str) -> bool {
    name.contains(['.', '/']) || Path::new(name).is_file()
}
