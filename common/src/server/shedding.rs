//! Refuses work at once while too much is in flight, the least important first.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;

use super::{Route, Server};
use crate::config::{Config, ConfigError, Live, Section};
use crate::in_flight::{Entered, InFlight};
use crate::telemetry::{Counter, Meters};
use crate::{ApiError, ApiResult};

/// Lowest first, each with its default watermark.
const PRIORITIES: [(&str, usize); 4] = [
    ("lists", 256),
    ("reads", 384),
    ("writes", 512),
    ("essential", 640),
];

pub(crate) struct Watermarks {
    /// By priority; 0 is no limit.
    limits: [usize; 4],
    essential_routes: Vec<Route>,
}

impl Watermarks {
    pub(crate) fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let section = root.section("gmap.shedding");
        let mut limits = [0; 4];
        for (limit, (key, default)) in limits.iter_mut().zip(PRIORITIES) {
            *limit = section.within(key, default, 0..=1_000_000)?;
        }
        let limits = if section.get("enabled", true)? {
            limits
        } else {
            [0; 4]
        };
        Ok(Self {
            limits,
            essential_routes: section.list("essentialRoutes", Vec::new())?,
        })
    }

    pub(crate) fn lowest(&self) -> Option<usize> {
        self.limits.into_iter().filter(|limit| *limit > 0).min()
    }
}

pub(crate) struct Shedder {
    watermarks: Live<Watermarks>,
    pub(crate) in_flight: InFlight,
    shed: [Counter; 4],
}

impl Shedder {
    pub(super) fn new(config: &Config, meters: &Meters) -> Result<Arc<Self>, ConfigError> {
        let counter = |(priority, _)| {
            meters.counter(
                "gmap.requests.shed",
                "Requests refused for overload",
                &[("priority", priority)],
            )
        };
        let watermarks = config.live(Watermarks::read)?;
        let shedder = Arc::new(Self {
            watermarks,
            in_flight: InFlight::default(),
            shed: PRIORITIES.map(counter),
        });
        let observed = Arc::clone(&shedder);
        meters.observe(move |samples| {
            samples.gauge(
                "gmap.requests.in.flight",
                "Business requests in progress",
                &[],
                observed.in_flight.count() as f64,
            );
        });
        Ok(shedder)
    }

    pub(super) fn admit(&self, server: &Server, request: &Request) -> ApiResult<Entered<'_>> {
        let watermarks = self.watermarks.get();
        let priority = if watermarks
            .essential_routes
            .iter()
            .any(|route| server.is_route(request, route))
        {
            3
        } else if request.method().is_safe() {
            // A route that ends in a parameter reads one thing; any other is a list.
            usize::from(server.pattern(request.extensions().get()).ends_with('}'))
        } else {
            2
        };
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

    /// Each priority with its watermark and the number shed.
    pub(crate) fn status(&self) -> [(&'static str, usize, u64); 4] {
        let limits = self.watermarks.get().limits;
        std::array::from_fn(|priority| {
            (
                PRIORITIES[priority].0,
                limits[priority],
                self.shed[priority].get(),
            )
        })
    }
}
