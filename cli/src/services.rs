//! The services that `gmap` runs, each as a child process of itself.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use gmap_common::Service;

use crate::overlay::Overlay;

/// Each with its default port, in the order in which they start.
pub(crate) const SERVICES: &[(Service, u16)] =
    &[(userservice::SERVICE, 8080), (bidservice::SERVICE, 8081)];

#[derive(clap::Args)]
pub(crate) struct ServeArguments {
    name: String,
    #[arg(long)]
    base_config: Option<PathBuf>,
    #[command(flatten)]
    overlay: Overlay,
}

/// Runs one service until standard input closes, which it does however the parent ends.
pub(crate) fn serve(arguments: &ServeArguments) -> Result<ExitCode> {
    let (service, _) = SERVICES
        .iter()
        .find(|(service, _)| service.name == arguments.name)
        .context("no such service")?;
    let loader = arguments
        .overlay
        .loader(service, arguments.base_config.as_deref())?
        .environment();
    let orphaned = async {
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
    };
    Ok(service.run(loader, orphaned))
}

/// The service's `application.yml` in the checkout that this is run from, if it is run from one.
pub(crate) fn checkout_config(service: &Service) -> Option<PathBuf> {
    let file = checkout()?.join(service.name).join("application.yml");
    file.is_file().then_some(file)
}

/// The root of the GMAP checkout that holds the current directory, if there is one.
pub(crate) fn checkout() -> Option<PathBuf> {
    let markers = [
        "docker-compose.yml",
        "postgres/init.sql",
        "bidservice/Cargo.toml",
    ];
    let is_root = |folder: &&Path| markers.iter().all(|file| folder.join(file).is_file());
    let current = std::env::current_dir().ok()?;
    current.ancestors().find(is_root).map(PathBuf::from)
}
