//! Sends the meters to StatsD, in its plain dialect, from a task that no request waits for.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use cadence::prelude::*;
use cadence::{BufferedUdpMetricSink, MetricResult, StatsdClient};

use super::{Meters, Reading, Sample};
use crate::config::{ConfigError, Section};
use crate::tasks::TaskError;

#[derive(Clone)]
pub(crate) struct StatsdSettings {
    server: (String, u16),
    interval: Duration,
    /// `env.app.serverType.host`
    prefix: String,
    per_route: bool,
}

impl StatsdSettings {
    /// `None` unless it is enabled.
    pub(crate) fn read(
        root: &Section<'_>,
        app: &str,
        role: &str,
    ) -> Result<Option<Self>, ConfigError> {
        let section = root.section("gmap.statsd");
        let machine = nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let mut host = section.get("hostName", machine)?;
        if section.get("shortHostName", false)? {
            host.truncate(host.find('.').unwrap_or(host.len()));
        }
        let parts = [
            section.get("env", "dev".to_owned())?,
            app.to_owned(),
            section.get("serverType", role.to_owned())?,
            host,
        ];
        let settings = Self {
            server: (
                section.get("host", "127.0.0.1".to_owned())?,
                section.within("port", 8125, 1..=u16::MAX)?,
            ),
            interval: section.within(
                "interval",
                Duration::from_secs(10),
                Duration::from_millis(50)..=Duration::from_secs(3600),
            )?,
            prefix: parts.map(|part| step(&part)).join("."),
            per_route: section.get("perRoute", false)?,
        };
        Ok(section.get("enabled", false)?.then_some(settings))
    }
}

/// The meters as buckets.
#[derive(Default)]
struct Buckets {
    gauges: BTreeMap<String, f64>,
    counters: BTreeMap<String, u64>,
    timers: BTreeMap<String, (u64, Duration)>,
}

pub(crate) async fn run(settings: StatsdSettings, meters: Meters) -> Result<(), TaskError> {
    let mut sent = Buckets::default();
    loop {
        tokio::time::sleep(settings.interval).await;
        let now = Buckets::of(&meters.collect(), settings.per_route);
        // Resolved each time, since the server may come later or move.
        let addresses = tokio::net::lookup_host(settings.server.clone())
            .await
            .into_iter()
            .flatten();
        let Some(server) = addresses.min_by_key(SocketAddr::is_ipv6) else {
            continue;
        };
        if let Err(error) = send(server, &settings.prefix, &now, &sent) {
            tracing::debug!("cannot send to StatsD: {error}");
        }
        sent = now;
    }
}

impl Buckets {
    fn of(samples: &[Sample], per_route: bool) -> Self {
        let mut buckets = Self::default();
        for sample in samples {
            let tags = sample
                .tags
                .iter()
                .filter(|(key, _)| per_route || (key != "uri" && key != "method"));
            let name = tags.fold(sample.name.to_owned(), |name, (_, value)| {
                format!("{name}.{}", step(value))
            });
            match &sample.reading {
                Reading::Gauge(value) => *buckets.gauges.entry(name).or_default() += value,
                Reading::Counter(count) => *buckets.counters.entry(name).or_default() += count,
                Reading::Timer(timer) => {
                    let (count, total) = buckets.timers.entry(name).or_default();
                    *count += timer.count;
                    *total += timer.total;
                }
            }
        }
        buckets
    }
}

fn send(server: SocketAddr, prefix: &str, now: &Buckets, before: &Buckets) -> MetricResult<()> {
    let socket = UdpSocket::bind(if server.is_ipv6() {
        "[::]:0"
    } else {
        "0.0.0.0:0"
    })?;
    socket.set_nonblocking(true)?;
    let client = StatsdClient::from_sink(prefix, BufferedUdpMetricSink::from(server, socket)?);
    for (name, value) in &now.gauges {
        if *value < 0.0 {
            // To StatsD, a sign means a change.
            client.gauge(name, 0.0)?;
        }
        client.gauge(name, *value)?;
    }
    for (name, count) in &now.counters {
        let earlier = before.counters.get(name).copied().unwrap_or(0);
        client.count(name, count.saturating_sub(earlier) as i64)?;
    }
    for (name, (count, total)) in &now.timers {
        let (earlier, earlier_total) = before.timers.get(name).copied().unwrap_or_default();
        let calls = count.saturating_sub(earlier);
        client.count(&format!("{name}.count"), calls as i64)?;
        if calls > 0 {
            client.time(
                &format!("{name}.mean"),
                total.saturating_sub(earlier_total).div_f64(calls as f64),
            )?;
        }
    }
    client.flush()
}

/// `text` as one step of a Graphite path.
fn step(text: &str) -> String {
    let words: Vec<_> = text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        "root".to_owned()
    } else {
        words.join("-")
    }
}
