//! `gmap config`.

use std::path::PathBuf;
use std::process::ExitCode;

use gmap_resilience::{Loader, Settings};

use crate::say;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A Spring application.yml
    file: PathBuf,
    /// The profiles to activate [default: the file's spring.profiles.active]
    #[arg(long, value_name = "NAMES")]
    profile: Option<String>,
    /// Add a name that the file does not declare, as its first use would
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    instance: Vec<String>,
    /// Exit 1 if there are warnings
    #[arg(long)]
    strict: bool,
    /// Print JSON, with durations in milliseconds
    #[arg(long)]
    json: bool,
}

pub(crate) fn report(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let loader = Loader::new()
        .file(&arguments.file)
        .profile(arguments.profile.as_deref().unwrap_or_default());
    let properties = loader.environment().load()?;
    let mut settings = Settings::from_properties(&properties)?;
    for name in &arguments.instance {
        settings.declare(name);
    }
    if arguments.json {
        say!("{}", settings.report_json());
    } else {
        say!(
            "Profiles: {}\n{}",
            properties.profiles().join(", "),
            settings.report().trim_end()
        );
    }
    if arguments.strict && !settings.warnings().is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}
