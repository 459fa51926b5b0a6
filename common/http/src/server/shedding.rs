//! Refuses work at once while too much is in flight, the least important first.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use gmap_core::config::{ConfigError, Live, Section};
use gmap_core::report::Table;
use gmap_core::telemetry::Counter;
use gmap_core::{ApiError, ApiResult, Core};
use gmap_resilience::{AdaptiveLimit, AdaptiveLimitConfig, AdaptiveSlot};
use parking_lot::Mutex;
use serde_json::json;

use super::route::Route;

/// Lowest first, as in `PRIORITIES`.
#[derive(Clone, Copy)]
pub(super) enum Priority {
    Lists,
    Reads,
    Writes,
    Essential,
}

/// The key of each priority, its default watermark, and its eighths of the adaptive limit.
const PRIORITIES: [(&str, u32, u32); 4] = [
    ("lists", 256, 6),
    ("reads", 384, 7),
    ("writes", 512, 8),
    ("essential", 640, 16),
];

/// A lower limit is too small to divide among tenants.
const MIN_SHARED_LIMIT: u32 = 16;

struct Watermarks {
    /// By priority; 0 is no limit.
    limits: [u32; 4],
    is_adaptive: bool,
    essential_routes: Vec<Route>,
    paces_refusals: bool,
}

impl Watermarks {
    fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let section = root.section("gmap.shedding");
        let mut limits = [0_u32; 4];
        for (limit, (key, default, _)) in limits.iter_mut().zip(PRIORITIES) {
            *limit = section.within(key, default, 0..=1_000_000)?;
        }
        if !section.get("enabled", true)? {
            limits = [0; 4];
        }
        Ok(Self {
            limits,
            is_adaptive: section.get("adaptive", true)?,
            essential_routes: section.list("essentialRoutes", Vec::new())?,
            paces_refusals: section.get("paceRefusals", true)?,
        })
    }

    fn priority(&self, method: &Method, pattern: &str) -> Priority {
        if self
            .essential_routes
            .iter()
            .any(|route| route.is(method, pattern))
        {
            Priority::Essential
        } else if !method.is_safe() {
            Priority::Writes
        } else if pattern.ends_with('}') {
            // A route that ends in a parameter reads one thing.
            Priority::Reads
        } else {
            Priority::Lists
        }
    }
}

/// With how many requests in flight these settings begin to shed, if they ever do.
pub fn lowest_watermark(root: &Section<'_>) -> Result<Option<usize>, ConfigError> {
    let limits = Watermarks::read(root)?.limits.into_iter();
    Ok(limits
        .filter(|limit| *limit > 0)
        .min()
        .map(|lowest| lowest as usize))
}

/// Counts the business requests in flight, and refuses those past their limit.
pub struct Shedder {
    watermarks: Live<Watermarks>,
    in_flight: AdaptiveLimit,
    by_tenant: Mutex<HashMap<String, u32>>,
    shed: [Counter; 4],
}

/// One of a tenant's requests in flight, until it is dropped.
pub(super) struct Share {
    shedder: Arc<Shedder>,
    tenant_id: String,
}

impl Shedder {
    /// Requests are to take half of `deadline` at most.
    pub(super) fn new(core: &Core, deadline: Duration) -> Result<Arc<Self>, ConfigError> {
        let counter = |(priority, _, _)| {
            core.meters.counter(
                "gmap.requests.shed",
                "Requests refused for overload",
                &[("priority", priority)],
            )
        };
        let mut config = AdaptiveLimitConfig::default();
        config.target_latency = deadline / 2;
        let in_flight = AdaptiveLimit::new(config)
            .map_err(|error| ConfigError::new("gmap.server.deadline", error.to_string()))?;
        let shedder = Arc::new(Self {
            watermarks: core.config.live(Watermarks::read)?,
            in_flight,
            by_tenant: Mutex::default(),
            shed: PRIORITIES.map(counter),
        });
        let observed = Arc::clone(&shedder);
        core.meters.observe(move |samples| {
            samples.gauge(
                "gmap.requests.in.flight",
                "Business requests in progress",
                &[],
                observed.in_flight() as f64,
            );
            samples.gauge(
                "gmap.requests.limit",
                "With how many in progress writes are refused; 0 is never",
                &[],
                observed
                    .limit(Priority::Writes as usize)
                    .unwrap_or(0)
                    .into(),
            );
        });
        Ok(shedder)
    }

    /// The business requests in progress.
    pub fn in_flight(&self) -> usize {
        self.in_flight.in_use() as usize
    }

    /// Whether a request of some priority would be refused now.
    pub fn is_shedding(&self) -> bool {
        self.limits().any(|limit| self.in_flight.in_use() >= limit)
    }

    pub(super) fn paces_refusals(&self) -> bool {
        self.watermarks.get().paces_refusals
    }

    pub(super) fn priority(&self, method: &Method, pattern: &str) -> Priority {
        self.watermarks.get().priority(method, pattern)
    }

    pub(super) fn admit(&self, priority: Priority) -> ApiResult<AdaptiveSlot<'_>> {
        let limit = self.limit(priority as usize).unwrap_or(u32::MAX);
        let slot = self.in_flight.try_acquire_below(limit);
        slot.map_err(|_| self.refuse(priority, "too many requests are in progress"))
    }

    /// One tenant stays below the lowest limit, so that it cannot cause another's requests to be shed.
    pub(super) fn admit_tenant(
        self: &Arc<Self>,
        tenant_id: &str,
        priority: Priority,
    ) -> ApiResult<Share> {
        let lowest = self
            .limits()
            .filter(|limit| *limit >= MIN_SHARED_LIMIT)
            .min();
        // More than may wait for a dependency, so that the rest still reach their fallback.
        let share = lowest.map_or(u32::MAX, |lowest| lowest * 7 / 8);
        let mut by_tenant = self.by_tenant.lock();
        match by_tenant.get_mut(tenant_id) {
            Some(count) if *count >= share => {
                return Err(self.refuse(
                    priority,
                    "too many of this tenant's requests are in progress",
                ));
            }
            Some(count) => *count += 1,
            None => _ = by_tenant.insert(tenant_id.to_owned(), 1),
        }
        Ok(Share {
            shedder: Arc::clone(self),
            tenant_id: tenant_id.to_owned(),
        })
    }

    fn limits(&self) -> impl Iterator<Item = u32> {
        (0..PRIORITIES.len()).filter_map(|priority| self.limit(priority))
    }

    /// The watermark, or less while requests are slow.
    fn limit(&self, priority: usize) -> Option<u32> {
        let watermarks = self.watermarks.get();
        let watermark = Some(watermarks.limits[priority]).filter(|limit| *limit > 0)?;
        if !watermarks.is_adaptive {
            return Some(watermark);
        }
        let (.., eighths) = PRIORITIES[priority];
        Some(watermark.min(self.in_flight.limit() * eighths / 8))
    }

    fn refuse(&self, priority: Priority, detail: &str) -> ApiError {
        self.shed[priority as usize].increment();
        ApiError::unavailable("overloaded", detail, Duration::from_secs(1))
    }

    pub(super) fn table(&self) -> Table {
        let rows = PRIORITIES.iter().enumerate().map(|(priority, (name, ..))| {
            json!([name, self.limit(priority), self.shed[priority].get()])
        });
        Table::new("Load shedding", &["Priority", "Watermark", "Shed"], rows)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let tenant_id = std::mem::take(&mut self.tenant_id);
        if let Entry::Occupied(mut count) = self.shedder.by_tenant.lock().entry(tenant_id) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
