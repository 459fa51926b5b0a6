//! A user's own file, laid over the services' settings.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use gmap_common::Service;
use gmap_common::internal::Inspection;
use gmap_common::internal::{Sources, TIMEOUTS};
use gmap_properties::{Loader, defined_profiles, flatten, retain_keys};
use gmap_resilience::{PolicyKind, Warning};
use gmap_settings::Application;
use serde_json::json;

use crate::services::{SERVICES, checkout_config};

/// The time for one attempt where the file has no time limiter: the client's default read timeout.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default, clap::Args)]
pub(crate) struct Overlay {
    /// The profiles to activate, with commas between them. `production` and `unprotected` are built in
    #[arg(long, value_name = "NAMES")]
    pub(crate) profile: Option<String>,
    /// A Spring file whose resilience4j, gmap, logging and spring.security keys are laid over the defaults
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Protect bidservice's calls to userservice with only the Resilience4j policies of this name in --config
    #[arg(long, value_name = "NAME", requires = "config")]
    pub(crate) instance: Option<String>,
}

impl Overlay {
    /// `base` stands in for the service's built-in `application.yml`.
    pub(crate) fn loader(&self, service: &Service, base: Option<&Path>) -> Result<Loader> {
        let base = base_loader(service, base, self.profile.clone());
        // With --instance, the file is another application's, and so is its identity provider.
        self.laid_over(service, base, self.instance.is_none())
    }

    pub(crate) fn laid_over(
        &self,
        service: &Service,
        base: Loader,
        takes_security: bool,
    ) -> Result<Loader> {
        let declaration = json!({ "spring.config.activate.on-profile": self.known_profiles()? });
        Ok(self
            .with_users_file(service, base, takes_security)?
            .yaml("gmap", &declaration.to_string())
            // `gmap` runs the services on loopback only.
            .yaml("gmap", "gmap.auth.open: true"))
    }

    /// All services get the same profiles, so it is enough that one of them defines each. Another
    /// application's file may also activate profiles that only its code knows.
    fn known_profiles(&self) -> Result<BTreeSet<String>> {
        let mut known = BTreeSet::new();
        if self.profile.is_some() || self.config.is_some() {
            for (service, _) in SERVICES {
                let base = base_loader(service, checkout_config(service).as_deref(), None);
                known.extend(defined_profiles(&base.load()?));
            }
        }
        if let Some(file) = self.config.as_ref().filter(|_| self.instance.is_some()) {
            known.extend(Loader::new().file(file).load()?.profiles().to_vec());
        }
        known.retain(|name| !name.contains([' ', '(', ')', '!', '&', '|', '$']));
        Ok(known)
    }

    fn with_users_file(
        &self,
        service: &Service,
        base: Loader,
        takes_security: bool,
    ) -> Result<Loader> {
        let Some(file) = &self.config else {
            return Ok(base);
        };
        let is_taken: fn(&[&str]) -> bool = if takes_security {
            |key| is_taken_from_users_file(key) || matches!(key, ["spring", "security", ..])
        } else {
            |key| is_taken_from_users_file(key) && !matches!(key, ["gmap", _, "oauth", ..])
        };
        let with_file = |loader: Loader| retain_keys(loader.file(file), is_taken);
        let Some(instance) = self
            .instance
            .as_ref()
            .filter(|_| service.name == bidservice::SERVICE.name)
        else {
            return Ok(with_file(base));
        };
        let base = retain_keys(base, is_kept_beside_users_instance);
        let properties = with_file(base.clone()).environment().load()?;
        let settings = settings_for_instance(
            &Application::read(&properties, Default::default())?,
            instance,
        )?;
        Ok(with_file(base.yaml("--instance", &settings)))
    }

    /// Whether `--instance` leaves out authentication that the file sets.
    pub(crate) fn drops_security(&self) -> bool {
        let Some(file) = self.config.as_ref().filter(|_| self.instance.is_some()) else {
            return false;
        };
        let security = retain_keys(Loader::new().file(file), |key| {
            matches!(key, ["spring", "security", ..])
        });
        security
            .load()
            .is_ok_and(|kept| flatten(&kept).contains("oauth2"))
    }

    /// The flags that give a child process the same overlay.
    pub(crate) fn flags(&self) -> Vec<OsString> {
        let flag = |name: &str, value: &OsStr| {
            let mut flag = OsString::from(name);
            flag.push(value);
            flag
        };
        let mut flags = Vec::new();
        if let Some(profile) = &self.profile {
            flags.push(flag("--profile=", profile.as_ref()));
        }
        if let Some(config) = &self.config {
            flags.push(flag("--config=", config.as_ref()));
        }
        if let Some(instance) = &self.instance {
            flags.push(flag("--instance=", instance.as_ref()));
        }
        flags
    }
}

pub(crate) fn base_loader(
    service: &Service,
    file: Option<&Path>,
    profile: Option<String>,
) -> Loader {
    Sources {
        base_config: file.map(PathBuf::from),
        config: None,
        profile,
    }
    .base(service.config)
}

/// The rest of a Spring file, such as its `server.port`, is about another application.
fn is_taken_from_users_file(key: &[&str]) -> bool {
    matches!(
        key,
        ["gmap" | "logging" | "feign", ..]
            | ["management", "metrics", "distribution", "slo", ..]
            | ["spring", "profiles" | "application" | "cloud" | "http", ..]
    ) || key.iter().any(|step| step.starts_with("resilience"))
}

/// Drops bidservice's own policies, except those of its background jobs.
fn is_kept_beside_users_instance(key: &[&str]) -> bool {
    !matches!(key, ["resilience4j", ..])
        || matches!(key, [_, _, _, "bidservicejobs" | "gmapjobs", ..])
}

/// YAML that selects `instance`. It lengthens bidservice's own timeouts and lifts its caps, so
/// that only the user's policies limit a call.
fn settings_for_instance(application: &Application, instance: &str) -> Result<String> {
    let mut read_timeout = READ_TIMEOUT;
    let mut keys = json!({});
    for (kind, name) in application.policies.members(instance)? {
        if kind == PolicyKind::TimeLimiter {
            let limit = application
                .policies
                .instance(kind, &name)
                .time_limiter()
                .timeout_duration;
            read_timeout = read_timeout.max(limit + Duration::from_secs(1));
        }
        // A gateway's routes imply policies that the file does not declare.
        if application.is_implied(kind, &name) {
            keys[format!("resilience4j.{kind}.instances[{name}]")] = json!({});
        }
    }
    let guard = application.guard(instance);
    let own = guard
        .timeout
        .limit()
        .filter(|_| guard.timeout.origin.is_some());
    let read_timeout = own.unwrap_or(read_timeout).min(*TIMEOUTS.end());
    let longest = guard.longest_from(0, Some(read_timeout));
    let longest = longest.unwrap_or(read_timeout).min(*TIMEOUTS.end());
    // A call gets nine tenths of the deadline.
    let deadline = (longest.div_f64(0.9) + Duration::from_secs(1)).min(*TIMEOUTS.end());
    keys["gmap"] = json!({
        "server.deadline": deadline.as_millis() as u64,
        "shedding.enabled": false,
        "userservice.instance": instance,
        "userservice.readTimeout": read_timeout.as_millis() as u64,
        "userservice.maxInProgress": 0,
        "userservice.maxConnections": 10_000,
    });
    Ok(keys.to_string())
}

/// The services' warnings, each given once. One file is laid over all services, so a key is
/// unknown only if none of them knows it.
pub(crate) fn warnings(inspections: &[Inspection]) -> Vec<Warning> {
    let says_unused = |warning: &Warning| warning.message.starts_with("unknown key");
    let is_from_all_services = |warning: &Warning| {
        inspections.iter().all(|service| {
            service
                .warnings
                .iter()
                .any(|other| other.key == warning.key)
        })
    };
    let mut warnings: Vec<Warning> = Vec::new();
    // The last service reads the most keys, so its advice is the best.
    for warning in inspections
        .iter()
        .rev()
        .flat_map(|service| &service.warnings)
    {
        let is_repeat = warnings.iter().any(|earlier| {
            earlier == warning || (earlier.key == warning.key && says_unused(earlier))
        });
        if !is_repeat && (!says_unused(warning) || is_from_all_services(warning)) {
            warnings.push(warning.clone());
        }
    }
    warnings
}
