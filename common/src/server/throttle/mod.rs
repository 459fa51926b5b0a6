//! Limits on how often one tenant or one client address may call. They are counted per process.

mod settings;
mod windows;

use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request};
use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Server;
use crate::config::{Config, ConfigError, Live, Property};
use crate::telemetry::{Counter, Meters};
use crate::{ApiError, ApiResult};
use settings::{Limits, ThrottleSettings};
use windows::{Verdict, Windows};

tokio::task_local! {
    /// Whether the current request is for one of the `exemptRoutes`.
    static IS_EXEMPT: bool;
}

#[derive(Clone)]
pub struct Throttle {
    settings: Live<ThrottleSettings>,
    tenants: Arc<Scope>,
    addresses: Arc<Scope>,
}

struct Scope {
    name: &'static str,
    windows: Mutex<Windows>,
    over_soft: Counter,
    refused: Counter,
}

impl Throttle {
    pub(crate) fn new(config: &Config, meters: &Meters) -> Result<Self, ConfigError> {
        let scope = |name| {
            let counter = |limit| {
                meters.counter(
                    "gmap.requests.throttled",
                    "Requests over a limit",
                    &[("scope", name), ("limit", limit)],
                )
            };
            Arc::new(Scope {
                name,
                windows: Mutex::default(),
                over_soft: counter("soft"),
                refused: counter("hard"),
            })
        };
        Ok(Self {
            settings: config.live(ThrottleSettings::read)?,
            tenants: scope("tenant"),
            addresses: scope("address"),
        })
    }

    /// Counts one request for a tenant. A handler calls this as soon as it knows the tenant.
    pub fn check_tenant(&self, tenant_id: &str) -> ApiResult<()> {
        if IS_EXEMPT.try_with(|exempt| *exempt) == Ok(true) {
            return Ok(());
        }
        let settings = self.settings.get();
        self.tenants.check(
            tenant_id,
            settings
                .overrides
                .get(tenant_id)
                .unwrap_or(&settings.tenant),
        )
    }

    /// Counts `request` for its address, and has `next` handle it.
    pub(super) async fn admit<F: Future>(
        &self,
        server: &Server,
        request: Request,
        next: impl FnOnce(Request) -> F,
    ) -> ApiResult<F::Output> {
        let is_exempt = self
            .settings
            .get()
            .exempt_routes
            .iter()
            .any(|route| server.is_route(&request, route));
        if !is_exempt {
            self.check_address(&request)?;
        }
        Ok(IS_EXEMPT.scope(is_exempt, next(request)).await)
    }

    fn check_address(&self, request: &Request) -> ApiResult<()> {
        let settings = self.settings.get();
        let Some(ConnectInfo(peer)) = request.extensions().get::<ConnectInfo<SocketAddr>>() else {
            return Ok(());
        };
        let forwarded = request.headers().get_all("x-forwarded-for").iter();
        let hops = forwarded.flat_map(|value| value.to_str().unwrap_or_default().split(','));
        // Each proxy appends the address that it saw, so only the end of the list can be believed.
        let mut hops = hops.rev().map_while(|hop| {
            hop.trim()
                .parse()
                .or_else(|_| hop.trim().parse().map(|at: SocketAddr| at.ip()))
                .ok()
        });
        let mut client = peer.ip().to_canonical();
        while settings.trusts(client)
            && let Some(hop) = hops.next()
        {
            client = hop.to_canonical();
        }
        if let IpAddr::V6(address) = client {
            // One subscriber has a whole /64 to choose from.
            client = Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into();
        }
        self.addresses.check(&client, &settings.address)
    }

    /// For tenants and addresses: the hard limits, the keys tracked, and the requests over a soft
    /// and over a hard limit.
    pub(crate) fn status(&self) -> [(&'static str, String, usize, u64, u64); 2] {
        let settings = self.settings.get();
        [
            (&self.tenants, &settings.tenant),
            (&self.addresses, &settings.address),
        ]
        .map(|(scope, limits)| {
            let hard: Vec<_> = limits.hard.iter().map(Property::show).collect();
            (
                scope.name,
                hard.join(", "),
                scope.windows.lock().len(),
                scope.over_soft.get(),
                scope.refused.get(),
            )
        })
    }
}

impl Scope {
    fn check(
        &self,
        key: &(impl Hash + std::fmt::Debug + ?Sized),
        limits: &Limits,
    ) -> ApiResult<()> {
        if limits.hard.is_empty() && limits.soft.is_empty() {
            return Ok(());
        }
        let verdict = self.windows.lock().count(key, limits, Instant::now());
        match verdict {
            Verdict::Within => Ok(()),
            Verdict::OverSoft { tier, is_first } => {
                self.over_soft.increment();
                if is_first {
                    tracing::warn!(
                        "the {} {key:?} is over its soft limit of {}",
                        self.name,
                        tier.show()
                    );
                }
                Ok(())
            }
            Verdict::Refused { tier, wait } => {
                self.refused.increment();
                let detail = format!("this {} is over its limit of {}", self.name, tier.show());
                Err(
                    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "throttled", detail)
                        .retry_after(wait),
                )
            }
        }
    }
}
