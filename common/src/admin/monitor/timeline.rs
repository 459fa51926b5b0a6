//! Outcomes and latency by the second, for the last few minutes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::Tone;
use crate::config::Property;
use crate::server::{Route, Server};

const SECONDS_KEPT: i64 = 180;
const OK: Outcome = Outcome {
    name: "ok",
    tone: Tone::Good,
};
const REFUSED: Outcome = Outcome {
    name: "refused",
    tone: Tone::Bad,
};
const INVALID: Outcome = Outcome {
    name: "other 4xx",
    tone: Tone::Neutral,
};

/// How a request ended. A handler says so by putting one in its response's extensions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Outcome {
    pub name: &'static str,
    pub tone: Tone,
}

/// What the top of the monitor is about.
#[derive(Debug, Clone, Copy)]
pub struct Story {
    /// What one request is called, such as `order`.
    pub noun: &'static str,
    /// Such as `POST /order`; `None` is every business route.
    pub route: Option<&'static str>,
    /// The ways in which it succeeds.
    pub outcomes: &'static [Outcome],
}

impl Default for Story {
    fn default() -> Self {
        Self {
            noun: "request",
            route: None,
            outcomes: &[OK],
        }
    }
}

impl Story {
    pub(super) fn all_outcomes(&self) -> Vec<Outcome> {
        [self.outcomes, &[REFUSED, INVALID]].concat()
    }
}

pub(super) struct Timeline {
    server: Server,
    route: Option<Route>,
    state: Mutex<Seconds>,
}

struct Seconds {
    all: VecDeque<Second>,
    /// Of the last second, whose percentiles are not final yet.
    micros: Option<Histogram<u32>>,
}

#[derive(Clone, Serialize)]
pub(super) struct Second {
    at: i64,
    counts: BTreeMap<&'static str, u32>,
    p50: f64,
    p99: f64,
}

impl Timeline {
    pub(super) fn watch(business: Router, story: &Story, server: &Server) -> (Arc<Self>, Router) {
        let state = Mutex::new(Seconds {
            all: VecDeque::new(),
            micros: Histogram::new(2).ok(),
        });
        let route = story.route.and_then(|route| Route::parse(route).ok());
        let timeline = Arc::new(Self {
            server: server.clone(),
            route,
            state,
        });
        let layer = from_fn_with_state(Arc::clone(&timeline), observe);
        (
            timeline,
            if business.has_routes() {
                business.route_layer(layer)
            } else {
                business
            },
        )
    }

    pub(super) fn seconds(&self) -> Vec<Second> {
        let mut state = self.state.lock();
        state.summarize();
        state.all.iter().cloned().collect()
    }

    pub(super) fn answered_in_last(&self, seconds: i64) -> u32 {
        let since = chrono::Utc::now().timestamp() - seconds;
        self.state
            .lock()
            .all
            .iter()
            .filter(|second| second.at > since)
            .flat_map(|second| second.counts.values())
            .sum()
    }

    fn record(&self, outcome: Outcome, took: Duration) {
        let at = chrono::Utc::now().timestamp();
        let mut state = self.state.lock();
        if state.all.back().is_none_or(|second| second.at != at) {
            state.summarize();
            state.micros.iter_mut().for_each(Histogram::reset);
            state
                .all
                .retain(|second| (at - SECONDS_KEPT..at).contains(&second.at));
            state.all.push_back(Second {
                at,
                counts: BTreeMap::new(),
                p50: 0.0,
                p99: 0.0,
            });
        }
        let Seconds { all, micros } = &mut *state;
        if let (Some(second), Some(micros)) = (all.back_mut(), micros) {
            *second.counts.entry(outcome.name).or_default() += 1;
            let _ = micros.record(took.as_micros() as u64);
        }
    }
}

impl Seconds {
    fn summarize(&mut self) {
        if let (Some(second), Some(micros)) = (self.all.back_mut(), &self.micros) {
            [second.p50, second.p99] =
                [0.5, 0.99].map(|quantile| micros.value_at_quantile(quantile) as f64 / 1000.0);
        }
    }
}

async fn observe(State(timeline): State<Arc<Timeline>>, request: Request, next: Next) -> Response {
    let counts = timeline
        .route
        .as_ref()
        .is_none_or(|route| timeline.server.is_route(&request, route));
    let began = Instant::now();
    let response = next.run(request).await;
    if counts {
        timeline.record(outcome_of(&response), began.elapsed());
    }
    response
}

pub(super) fn outcome_of(response: &Response) -> Outcome {
    response
        .extensions()
        .get()
        .copied()
        .unwrap_or(match response.status() {
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                REFUSED
            }
            status if status.is_client_error() => INVALID,
            _ => OK,
        })
}
