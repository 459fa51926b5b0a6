//! The keys under `gmap.throttle`.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use crate::server::Route;
use gmap_core::config::{ConfigError, Property, Section};

const MAX_TIERS: usize = 8;

#[derive(Default)]
pub(super) struct ThrottleSettings {
    pub(super) address: Limits,
    pub(super) tenant: Limits,
    pub(super) overrides: HashMap<String, Limits>,
    pub(super) exempt_routes: Vec<Route>,
    trusted_proxies: Vec<Network>,
}

#[derive(Clone, Default)]
pub(super) struct Limits {
    pub(super) hard: Vec<Tier>,
    pub(super) soft: Vec<Tier>,
}

/// So many requests in a period, as in `200/s`. It is `off` if the period is zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Tier {
    pub(super) limit: u32,
    pub(super) period: Duration,
}

struct Network(IpNet);

impl ThrottleSettings {
    pub(super) fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let section = root.section("gmap.throttle");
        let per_second = |limit| Limits {
            hard: vec![Tier {
                limit,
                period: Duration::from_secs(1),
            }],
            soft: Vec::new(),
        };
        let tenant = Limits::read(&section.section("tenant"), per_second(1000))?;
        let mut overrides = HashMap::new();
        for (name, entry) in section.section("tenant.overrides").children() {
            let unbracketed = name
                .strip_prefix('[')
                .and_then(|name| name.strip_suffix(']'));
            let limits = Limits::read(&entry, tenant.clone())?;
            overrides.insert(unbracketed.unwrap_or(&name).to_owned(), limits);
        }
        let settings = Self {
            address: Limits::read(&section.section("address"), per_second(5000))?,
            overrides,
            tenant,
            exempt_routes: section.list("exemptRoutes", Vec::new())?,
            trusted_proxies: section.list("trustedProxies", Vec::new())?,
        };
        Ok(if section.get("enabled", true)? {
            settings
        } else {
            Self::default()
        })
    }

    pub(super) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies
            .iter()
            .any(|network| network.0.contains(&address))
    }
}

impl Limits {
    fn read(section: &Section<'_>, default: Self) -> Result<Self, ConfigError> {
        let tiers = |key, default| match section.list::<Tier>(key, default)? {
            tiers if tiers.len() > MAX_TIERS => {
                Err(section.error(key, format!("at most {MAX_TIERS} tiers")))
            }
            tiers => Ok(tiers
                .into_iter()
                .filter(|tier| !tier.period.is_zero())
                .collect()),
        };
        Ok(Self {
            hard: tiers("hard", default.hard)?,
            soft: tiers("soft", default.soft)?,
        })
    }
}

impl Property for Tier {
    fn parse(text: &str) -> Result<Self, String> {
        if ["off", "false", "none"].contains(&text.to_lowercase().as_str()) {
            return Ok(Self {
                limit: 0,
                period: Duration::ZERO,
            });
        }
        let (limit, period) = text.split_once('/').unwrap_or_default();
        let period = match period.trim() {
            "s" | "sec" | "second" => "1s",
            "m" | "min" | "minute" => "1m",
            "h" | "hour" => "1h",
            "d" | "day" => "1d",
            period => period,
        };
        // A bare number would be milliseconds, which nobody means here.
        let period = Duration::parse(period)
            .ok()
            .filter(|time| !time.is_zero() && period.ends_with(char::is_alphabetic));
        match (limit.trim().parse(), period) {
            (Ok(limit @ 1..), Some(period)) => Ok(Self { limit, period }),
            _ => Err(
                "off, or requests per period, such as 200/s, 5000/m, 100000/d or 50/10s".to_owned(),
            ),
        }
    }

    fn show(&self) -> String {
        match self.period.show().as_str() {
            _ if self.period.is_zero() => "off".to_owned(),
            period @ ("1s" | "1m" | "1h" | "1d") => format!("{}/{}", self.limit, &period[1..]),
            period => format!("{}/{period}", self.limit),
        }
    }
}

impl Property for Network {
    fn parse(text: &str) -> Result<Self, String> {
        let network = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network
            .map(Self)
            .map_err(|_| "an address or a network, such as 10.0.0.0/8".to_owned())
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}
