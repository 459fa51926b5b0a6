//! Refuses work at once while too much is in flight, the least important first.

use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use gmap_core::config::{ConfigError, Live, Section};
use gmap_core::in_flight::{Entered, InFlight};
use gmap_core::report::Table;
use gmap_core::telemetry::Counter;
use gmap_core::{ApiError, ApiResult, Core};
use serde_json::json;

use super::route::Route;

/// Lowest first, as in `PRIORITIES`.
#[derive(Clone, Copy)]
enum Priority {
    Lists,
    Reads,
    Writes,
    Essential,
}

/// The key of each priority, and its default watermark.
const PRIORITIES: [(&str, usize); 4] = [
    ("lists", 256),
    ("reads", 384),
    ("writes", 512),
    ("essential", 640),
];

struct Watermarks {
    /// By priority; 0 is no limit.
    limits: [usize; 4],
    essential_routes: Vec<Route>,
    paces_refusals: bool,
}

impl Watermarks {
    fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let section = root.section("gmap.shedding");
        let mut limits = [0; 4];
        for (limit, (key, default)) in limits.iter_mut().zip(PRIORITIES) {
            *limit = section.within(key, default, 0..=1_000_000)?;
        }
        if !section.get("enabled", true)? {
            limits = [0; 4];
        }
        Ok(Self {
            limits,
            essential_routes: section.list("essentialRoutes", Vec::new())?,
            paces_refusals: section.get("paceRefusals", true)?,
        })
    }

    fn lowest(&self) -> Option<usize> {
        self.limits.into_iter().filter(|limit| *limit > 0).min()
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
    Ok(Watermarks::read(root)?.lowest())
}

/// Counts the business requests in flight, and refuses those past their watermark.
pub struct Shedder {
    watermarks: Live<Watermarks>,
    in_flight: InFlight,
    shed: [Counter; 4],
}

impl Shedder {
    pub(super) fn new(core: &Core) -> Result<Arc<Self>, ConfigError> {
        let counter = |(priority, _)| {
            core.meters.counter(
                "gmap.requests.shed",
                "Requests refused for overload",
                &[("priority", priority)],
            )
        };
        let shedder = Arc::new(Self {
            watermarks: core.config.live(Watermarks::read)?,
            in_flight: InFlight::default(),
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
        });
        Ok(shedder)
    }

    /// The business requests in progress.
    pub fn in_flight(&self) -> usize {
        self.in_flight.count()
    }

    /// Whether a request of the lowest priority would be refused now.
    pub fn is_shedding(&self) -> bool {
        self.watermarks
            .get()
            .lowest()
            .is_some_and(|lowest| self.in_flight() >= lowest)
    }

    pub(super) fn paces_refusals(&self) -> bool {
        self.watermarks.get().paces_refusals
    }

    pub(super) fn admit(&self, method: &Method, pattern: &str) -> ApiResult<Entered<'_>> {
        let watermarks = self.watermarks.get();
        let priority = watermarks.priority(method, pattern) as usize;
        self.in_flight
            .try_enter(watermarks.limits[priority])
            .ok_or_else(|| {
                self.shed[priority].increment();
                ApiError::unavailable(
                    "overloaded",
                    "too many requests are in progress",
                    Duration::from_secs(1),
                )
            })
    }

    pub(super) fn table(&self) -> Table {
        let limits = self.watermarks.get().limits;
        let rows = PRIORITIES.iter().enumerate().map(|(priority, (name, _))| {
            let watermark = Some(limits[priority]).filter(|limit| *limit > 0);
            json!([name, watermark, self.shed[priority].get()])
        });
        Table::new("Load shedding", &["Priority", "Watermark", "Shed"], rows)
    }
}
