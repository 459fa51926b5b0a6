//! The keys under `gmap.<dependency>`.

use std::time::Duration;

use reqwest::Url;

use crate::config::{ConfigError, Section, TIMEOUTS};
use crate::server::Watermarks;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct ClientSettings {
    /// With no slash at its end.
    pub(super) url: String,
    pub(super) connect_timeout: Duration,
    pub(super) read_timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) max_connection_age: Duration,
    pub(super) max_connections: u32,
    pub(super) connection_wait: Duration,
    pub(super) max_reply_bytes: usize,
    pub(super) max_pause: Duration,
    /// Calls in progress, their waits between attempts included; 0 is no limit.
    pub(super) max_in_progress: usize,
}

impl ClientSettings {
    pub(super) fn read(root: &Section<'_>, dependency: &str) -> Result<Self, ConfigError> {
        let section = root.section("gmap").section(dependency);
        let url = section.get_with("url", String::new(), base_url)?;
        if url.is_empty() {
            return Err(section.error(
                "url",
                format!("must be set, such as to http://localhost:8080/{dependency}"),
            ));
        }
        // Calls that are stuck on one dependency must not get other requests shed.
        let watermark = Watermarks::read(root)?.lowest();
        let room = watermark.map_or(1000, |lowest| (lowest * 3 / 4).max(1));
        let max_in_progress = section.within("maxInProgress", room, 0..=1_000_000)?;
        if let Some(lowest) = watermark
            .filter(|lowest| max_in_progress != room && !(1..*lowest).contains(&max_in_progress))
        {
            let advice = format!(
                "stuck calls can get other requests shed; keep it below the lowest watermark, {lowest}."
            );
            section.warn("maxInProgress", advice);
        }
        let or_zero = Duration::ZERO..=*TIMEOUTS.end();
        Ok(Self {
            url,
            connect_timeout: section.within("connectTimeout", Duration::from_secs(2), TIMEOUTS)?,
            read_timeout: section.within("readTimeout", Duration::from_secs(10), TIMEOUTS)?,
            idle_timeout: section.within("idleTimeout", Duration::from_secs(10), TIMEOUTS)?,
            max_connection_age: section.within(
                "maxConnectionAge",
                Duration::from_secs(30),
                TIMEOUTS,
            )?,
            max_connections: section.within("maxConnections", 128, 1..=100_000)?,
            connection_wait: section.within(
                "connectionWait",
                Duration::from_secs(1),
                or_zero.clone(),
            )?,
            max_reply_bytes: section.within("maxReplyBytes", 1 << 20, 1..=1 << 30)?,
            max_pause: section.within("maxPause", Duration::from_secs(60), or_zero)?,
            max_in_progress,
        })
    }
}

fn base_url(text: &str) -> Result<String, String> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.query(), url.fragment())
                == ("", None, None, None)
    };
    let url = Url::parse(text)
        .ok()
        .filter(is_plain)
        .ok_or("an http:// or https:// URL with no login and no query")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
