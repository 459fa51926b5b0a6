//! The server's settings, all of which take a restart to change.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::config::{ConfigError, Section, TIMEOUTS};

#[derive(Clone)]
pub(crate) struct ServerSettings {
    pub(crate) address: SocketAddr,
    /// Empty, or with a slash before it and none after.
    pub(crate) context_path: String,
    pub(crate) deadline: Duration,
    pub(super) slow_client_timeout: Duration,
    pub(super) max_connections: usize,
    pub(super) allowed_hosts: Vec<String>,
}

impl ServerSettings {
    pub(crate) fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let host = root.get("server.address", IpAddr::from(Ipv4Addr::LOCALHOST))?;
        let ours = root.section("gmap.server");
        Ok(Self {
            address: SocketAddr::new(host, root.get("server.port", 8080)?),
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
            allowed_hosts: ours.list("allowedHosts", Vec::new())?,
        })
    }
}

fn context_path(text: &str) -> Result<String, String> {
    let path = text.trim_end_matches('/');
    let is_plain = |step: &str| {
        !step.trim_matches('.').is_empty()
            && step
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let valid = path.is_empty()
        || path
            .strip_prefix('/')
            .is_some_and(|steps| steps.split('/').all(is_plain));
    if valid {
        Ok(path.to_owned())
    } else {
        Err("a path such as /bidservice, of letters, digits and -_.".to_owned())
    }
}
