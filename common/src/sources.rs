//! Where a service's configuration comes from.

use std::path::PathBuf;

use gmap_core::config::Loader;

/// A service's command line. Every key can also be set in the environment.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Sources {
    /// A file to read in place of the built-in application.yml [default: SPRING_CONFIG_LOCATION]
    #[arg(long, value_name = "FILE")]
    pub base_config: Option<PathBuf>,
    /// A file to lay over it [default: SPRING_CONFIG_ADDITIONAL_LOCATION]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The profiles to activate, such as `production` [default: SPRING_PROFILES_ACTIVE]
    #[arg(long, value_name = "NAMES")]
    pub profile: Option<String>,
}

impl Sources {
    /// The base file alone, for a caller that lays its own files over it.
    pub fn base(&self, built_in: &str) -> Loader {
        let loader = Loader::new().profile(self.profile.as_deref().unwrap_or_default());
        match &self.base_config {
            Some(path) => loader.file(path),
            None => loader.yaml("built-in application.yml", built_in),
        }
    }

    /// The base file, the file over it, and the environment.
    pub fn loader(&self, built_in: &str) -> Loader {
        let mut loader = self.base(built_in).environment();
        if self.base_config.is_none() {
            loader = gmap_properties::relocatable(loader);
        }
        match &self.config {
            Some(file) => loader
                .file(file)
                .variable("SPRING_CONFIG_ADDITIONAL_LOCATION", ""),
            None => loader,
        }
    }
}
