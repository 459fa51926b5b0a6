//! The server's settings, all of which take a restart to change.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::extract::MatchedPath;
use gmap_core::config::{ConfigError, Section, TIMEOUTS};
use reqwest::Url;

/// The keys under `server` and `gmap.server`.
#[derive(Clone)]
pub struct ServerSettings {
    /// Where it listens.
    pub address: SocketAddr,
    /// Where the actuator and the monitor are, if not beside the business routes.
    pub management_address: Option<SocketAddr>,
    /// From failing readiness to closing the listeners.
    pub shutdown_delay: Duration,
    /// Empty, or with a slash before it and none after.
    pub context_path: String,
    /// Of every request.
    pub deadline: Duration,
    pub(super) slow_client_timeout: Duration,
    pub(super) max_connections: usize,
    pub(super) max_body_bytes: usize,
    pub(super) allowed_hosts: Vec<String>,
    pub(super) cors_origins: Vec<String>,
}

impl ServerSettings {
    /// Reads them from the root section.
    pub fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let host = root.get("server.address", IpAddr::from(Ipv4Addr::LOCALHOST))?;
        let ours = root.section("gmap.server");
        let port = root.get("server.port", 8080)?;
        let management_host = root.optional("management.server.address")?.unwrap_or(host);
        let management_port = root.optional("management.server.port")?;
        Ok(Self {
            address: SocketAddr::new(host, port),
            management_address: management_port
                .filter(|own| *own != port || port == 0)
                .map(|own| SocketAddr::new(management_host, own)),
            shutdown_delay: ours.within(
                "shutdownDelay",
                Duration::ZERO,
                Duration::ZERO..=Duration::from_secs(600),
            )?,
            context_path: root.get_with(
                "server.servlet.context-path",
                String::new(),
                context_path,
            )?,
            deadline: ours.within("deadline", Duration::from_secs(30), TIMEOUTS)?,
            slow_client_timeout: ours.within(
                "slowClientTimeout",
                Duration::from_secs(15),
                TIMEOUTS,
            )?,
            max_connections: ours.within("maxConnections", 10_000, 1..=1_000_000)?,
            max_body_bytes: ours.within("maxBodyBytes", 1 << 20, 1..=256 << 20)?,
            allowed_hosts: ours.list("allowedHosts", Vec::new())?,
            cors_origins: cors_origins(&ours)?,
        })
    }

    /// The prefix of the actuator and the monitor. As in Spring, on their own port they have none.
    pub fn management_path(&self) -> &str {
        match self.management_address {
            Some(_) => "",
            None => &self.context_path,
        }
    }

    /// The pattern that a request matched, without the context path, such as `/bid/{id}`.
    pub fn pattern<'r>(&self, matched: Option<&'r MatchedPath>) -> &'r str {
        let Some(path) = matched.map(MatchedPath::as_str) else {
            return "UNKNOWN";
        };
        let below = path.strip_prefix(&self.context_path);
        below.filter(|rest| rest.starts_with('/')).unwrap_or(path)
    }

    /// The body limit for a message, such as `1 MiB`.
    pub(super) fn body_limit(&self) -> String {
        match self.max_body_bytes {
            bytes if bytes.is_multiple_of(1 << 20) => format!("{} MiB", bytes >> 20),
            bytes => format!("{bytes} bytes"),
        }
    }
}

fn context_path(text: &str) -> Result<String, String> {
    let path = text.trim_end_matches('/');
    let is_plain = |step: &str| {
        let has_only_dots = step.trim_matches('.').is_empty();
        !has_only_dots
            && step
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let has_plain_steps = path
        .strip_prefix('/')
        .is_some_and(|steps| steps.split('/').all(is_plain));
    if path.is_empty() || has_plain_steps {
        return Ok(path.to_owned());
    }
    Err("a path such as /bidservice, of letters, digits and -_.".to_owned())
}

/// Each as a browser writes it: in lower case, with no default port and no slash at the end.
fn cors_origins(section: &Section<'_>) -> Result<Vec<String>, ConfigError> {
    let mut origins = section.list::<String>("corsOrigins", Vec::new())?;
    for origin in origins.iter_mut().filter(|origin| *origin != "*") {
        let is_origin =
            |url: &Url| url.origin().is_tuple() && url.path() == "/" && !origin.contains('*');
        let Some(url) = Url::parse(origin).ok().filter(is_origin) else {
            return Err(section.error(
                "corsOrigins",
                "expected `*`, or origins such as https://shop.example",
            ));
        };
        *origin = url.origin().ascii_serialization();
    }
    Ok(origins)
}
