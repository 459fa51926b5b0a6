//! The plans that `simulate` and `tune` run: from files, or made of flags.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gmap_properties::Loader;
use gmap_scenario::plan::{
    Caller, Dependency, Fallback, FaultKind, Latency, Library, Load, NamedClient, Plan, Scenario,
    Time,
};
use gmap_settings::{Application, Client};

use crate::flags::Flags;

const USUAL_PHASE: Time = Time(Duration::from_secs(120));

#[derive(clap::Args)]
pub(crate) struct Model {
    /// Scenario files; without any, the flags describe one outage
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The number of replicas of the service. Each has its own breakers and limits [default: the scenario's, or 1]
    #[arg(long)]
    replicas: Option<u32>,
    #[command(flatten)]
    stated: Stated,
    #[command(
        flatten,
        next_help_heading = "With no scenario file, a dependency hangs for 2m at 10/s"
    )]
    service: Service,
}

/// What the settings cannot say of their service.
#[derive(clap::Args)]
pub(crate) struct Stated {
    /// The Java HTTP client: RestTemplate, RestClient, WebClient, Feign, JdkHttpClient, OkHttp, Apache or plain. `plain` stands for any asynchronous client that is not listed [default: from the files]
    #[arg(long, value_name = "NAME")]
    pub(crate) client: Option<Client>,
    /// The library that applies the settings: Resilience4j in Java, or GMAP's in Rust [default: from the files]
    #[arg(long)]
    pub(crate) library: Option<Library>,
}

#[derive(clap::Args)]
#[group(conflicts_with = "files")]
struct Service {
    /// The service's settings, such as its application.yml
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// The name under resilience4j.*.instances that protects the call [default: the only one]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// The dependency's usual latency. `simulate` assumes 20ms, and `tune` requires this flag
    #[arg(long, value_name = "TIME")]
    latency: Option<Time>,
    /// The HTTP client's timeout [default: from the settings]
    #[arg(long, value_name = "TIME")]
    read_timeout: Option<Time>,
    /// The service has a fallback, so a request still succeeds when its call fails
    #[arg(long)]
    fallback: bool,
}

impl Model {
    /// `latency` stands in for `--latency`.
    pub(crate) fn scenarios(&self, flags: &Flags, latency: Option<Time>) -> Result<Vec<Scenario>> {
        if self.files.is_empty() {
            return Ok(vec![self.service.scenario(flags, latency)?]);
        }
        self.files.iter().map(|file| Scenario::read(file)).collect()
    }

    pub(crate) fn plan(&self, scenario: &Scenario, flags: &Flags) -> Result<Arc<Plan>> {
        let mut scenario = flags.adjust(scenario.clone(), USUAL_PHASE)?;
        let caller = &mut scenario.caller;
        caller.replicas = self.replicas.or(caller.replicas);
        caller.library = self.stated.library.or(caller.library);
        caller.client = self.stated.client.map(NamedClient).or(caller.client);
        Ok(Plan::new(scenario)?)
    }
}

impl Service {
    fn scenario(&self, flags: &Flags, latency: Option<Time>) -> Result<Scenario> {
        let file = self.settings.as_ref().or(flags.config.as_ref());
        let file = file.context("name a scenario file, or give --settings application.yml")?;
        let name = self
            .instance
            .clone()
            .map_or_else(|| only_instance(file, flags), Ok)?;
        let dependency = Dependency {
            instance: Some(name.clone()),
            latency: self.latency.or(latency).map(Latency::Fixed),
            ..Dependency::default()
        };
        let mut scenario = Scenario {
            file: "flags".into(),
            dependencies: [(name.clone(), dependency)].into(),
            load: vec![Load::default()],
            caller: Caller {
                settings: self.settings.clone(),
                read_timeout: self.read_timeout,
                fallback: if self.fallback {
                    Fallback::Outermost
                } else {
                    Fallback::None
                },
                ..Caller::default()
            },
            ..Scenario::default()
        };
        scenario.set_outage([(name, FaultKind::Hang.into())].into(), USUAL_PHASE);
        Ok(scenario)
    }
}

fn only_instance(file: &Path, flags: &Flags) -> Result<String> {
    let loader = Loader::new()
        .file(file)
        .profile(flags.profile.as_deref().unwrap_or_default());
    let application = Application::read(&loader.environment().load()?, Default::default())?;
    let names = Vec::from_iter(application.policies.names());
    match names[..] {
        [] => bail!(
            "{} declares no instance; name one with --instance",
            file.display()
        ),
        [only] => Ok(only.to_owned()),
        _ => bail!("choose an --instance: {}", names.join(", ")),
    }
}
