//! A service as a program of its own.

use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser};
use gmap_core::config::{Config, Loader};
use gmap_http::client::plain_http;
use gmap_http::server::ServerSettings;

use crate::sources::Sources;

/// Any key of application.yml can also be set in the environment, as in SERVER_PORT=9000. The
/// database is DATABASE_URL.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// Exit 0 if the service that runs with this configuration is ready, else 1
    #[arg(long)]
    check_health: bool,
}

/// Where the settings come from; or else the exit code, if the program was only asked a question.
pub(crate) fn read(name: &'static str, built_in_config: &str) -> Result<Loader, ExitCode> {
    let matches = Arguments::command().name(name).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let loader = arguments.sources.loader(built_in_config);
    if !arguments.check_health {
        return Ok(loader);
    }
    if let Err(error) = check_health(loader) {
        eprintln!("{error:#}");
        return Err(ExitCode::FAILURE);
    }
    Err(ExitCode::SUCCESS)
}

/// For container images, which have no curl.
#[tokio::main(flavor = "current_thread")]
async fn check_health(loader: Loader) -> anyhow::Result<()> {
    let settings = Config::load(loader)?.fixed(ServerSettings::read)?;
    let mut address = settings.management_address.unwrap_or(settings.address);
    let prefix = settings.management_path();
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let http = plain_http().timeout(Duration::from_secs(2)).build()?;
    http.get(format!(
        "http://{address}{prefix}/actuator/health/readiness"
    ))
    .send()
    .await?
    .error_for_status()?;
    Ok(())
}
