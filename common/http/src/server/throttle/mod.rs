//! Limits on how often one tenant or one client address may call. They are counted per process.

mod address;
mod settings;
mod windows;

use std::hash::Hash;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use gmap_core::config::{Config, ConfigError, Live, Property};
use gmap_core::report::Table;
use gmap_core::telemetry::{Counter, Meters};
use gmap_core::{ApiError, ApiResult};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use address::client_address;
use settings::{Limits, ThrottleSettings};
use windows::{Verdict, Windows};

tokio::task_local! {
    /// Whether the current request is for one of the `exemptRoutes`.
    static IS_EXEMPT: bool;
}

/// Limits how often one tenant or one client address may call. Addresses are counted for every
/// business route; a tenant only where a handler says which it is.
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

    /// Counts `request` for its address.
    pub(super) fn admit(&self, request: &Request, pattern: &str) -> ApiResult<Admission> {
        let settings = self.settings.get();
        let is_exempt = settings
            .exempt_routes
            .iter()
            .any(|route| route.is(request.method(), pattern));
        if !is_exempt && let Some(client) = client_address(request, |proxy| settings.trusts(proxy))
        {
            self.addresses.check(&client, &settings.address)?;
        }
        Ok(Admission { is_exempt })
    }

    pub(super) fn table(&self) -> Table {
        let settings = self.settings.get();
        let rows = [
            self.tenants.row(&settings.tenant),
            self.addresses.row(&settings.address),
        ];
        Table::new(
            "Throttles",
            &["Per", "Hard limit", "Tracked", "Over soft", "Refused"],
            rows,
        )
    }
}

/// A request that may go on.
pub(super) struct Admission {
    is_exempt: bool,
}

impl Admission {
    /// Runs its handler, which may go on to count it for a tenant.
    pub(super) fn scope<F: Future>(self, handler: F) -> impl Future<Output = F::Output> {
        IS_EXEMPT.scope(self.is_exempt, handler)
    }
}

impl Scope {
    fn row(&self, limits: &Limits) -> Value {
        let hard: Vec<_> = limits.hard.iter().map(Property::show).collect();
        let tracked = self.windows.lock().len();
        json!([
            self.name,
            hard.join(", "),
            tracked,
            self.over_soft.get(),
            self.refused.get()
        ])
    }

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
