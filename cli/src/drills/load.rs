//! Sends requests at fixed rates, without waiting for answers, and watches bidservice meanwhile.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::TaskTracker;

use super::api::{Api, BIDSERVICE, USERSERVICE, retry_for};
use super::catalog::Drill;
use super::plan::{BROKEN, Plan};
use super::record::{Answer, BreakerChange, Kind, Recorder, Sample};

const KNOWN_TENANTS: u64 = 10;
const NEWCOMERS: u64 = 5;
const PROBES_PER_SECOND: f64 = 5.0;
const WATCH_EVERY: Duration = Duration::from_millis(100);
/// How long a client of `bidservice-killed` goes on repeating a bid.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Load {
    pub(super) api: Api,
    pub(super) plan: Plan,
    pub(super) recorder: Arc<Recorder>,
    /// Requests that are not answered yet.
    pub(super) requests: TaskTracker,
}

fn tenant(kind: Kind, number: u64) -> String {
    match kind {
        Kind::Newcomer => format!("newcomer-{}", number % NEWCOMERS),
        Kind::Flood => "noisy".to_owned(),
        _ => format!("tenant-{}", number % KNOWN_TENANTS),
    }
}

fn bid(name: &str, tenant: &str) -> Value {
    json!({ "bidname": name, "tenant": { "tenantId": tenant } })
}

/// Creates the tenants, and has bidservice meet all but the newcomers.
pub(super) async fn create_tenants(api: &Api) -> Result<()> {
    for (kind, count) in [
        (Kind::Bid, KNOWN_TENANTS),
        (Kind::Newcomer, NEWCOMERS),
        (Kind::Flood, 1),
    ] {
        for tenant in (0..count).map(|number| tenant(kind, number)) {
            api.call(
                Method::POST,
                USERSERVICE,
                "/tenant",
                Some(json!({ "tenantId": tenant })),
            )
            .await?;
            if kind != Kind::Newcomer {
                let first_bid = bid(&format!("first-of-{tenant}"), &tenant);
                // A rate limiter may want a pause between lookups.
                let send = async || {
                    api.call(Method::POST, BIDSERVICE, "/bid", Some(first_bid.clone()))
                        .await
                };
                retry_for(Duration::from_secs(120), send).await?;
            }
        }
    }
    Ok(())
}

impl Load {
    /// Sends until it is dropped.
    pub(super) async fn send_in(self, phase: usize) {
        let mut streams = vec![(Kind::Bid, self.plan.rate_in(phase))];
        match (self.plan.drill, phase) {
            (Drill::NoisyTenant, BROKEN) => streams.push((Kind::Flood, self.plan.flood)),
            (Drill::Hung, BROKEN) => streams.push((Kind::Read, PROBES_PER_SECOND)),
            (Drill::Overload, BROKEN) => streams.push((Kind::Health, PROBES_PER_SECOND)),
            _ => {}
        }
        let streams = streams
            .into_iter()
            .filter(|(_, rate)| *rate > 0.0)
            .map(|(kind, rate)| self.stream(phase, kind, rate));
        futures_util::future::join_all(streams).await;
    }

    /// Sends bids for tenants that bidservice has never met, until it is dropped. It does nothing
    /// in the drills that defer no bids.
    pub(super) async fn send_newcomers_in(self, phase: usize) {
        if phase == BROKEN && matches!(self.plan.drill, Drill::Down | Drill::Hung) {
            // The floor gives a short outage at a low rate some bids to defer.
            self.stream(phase, Kind::Newcomer, (self.plan.rate / 10.0).max(2.0))
                .await;
        }
    }

    async fn stream(&self, phase: usize, kind: Kind, rate: f64) {
        let began = Instant::now();
        for number in 0.. {
            // Half a step in, so that none is due at the very moment when the next phase begins.
            let due = began + Duration::from_secs_f64((number as f64 + 0.5) / rate);
            sleep_until(due).await;
            let load = self.clone();
            self.requests
                .spawn(async move { load.request(phase, kind, number, due).await });
        }
    }

    async fn request(&self, phase: usize, kind: Kind, number: u64, due: Instant) {
        let name = format!("{kind:?}-{phase}-{number}");
        let repeats = self.plan.drill == Drill::Killed;
        let mut answer = self.try_once(kind, number, &name).await;
        while repeats && !answer.is_success() && due.elapsed() < PATIENCE {
            sleep(Duration::from_millis(200)).await;
            answer = self.try_once(kind, number, &name).await;
        }
        let sent = (due - self.recorder.began).as_secs_f64();
        self.recorder.record.lock().samples.push(Sample {
            kind,
            phase,
            sent,
            answered: self.recorder.now(),
            answer,
        });
        // A kill seldom falls between a commit and its answer. To test that case, every tenth
        // client repeats its bid as if the answer had been lost.
        if repeats && number.is_multiple_of(10) {
            sleep(Duration::from_secs(2)).await;
            self.try_once(kind, number, &name).await;
        }
    }

    async fn try_once(&self, kind: Kind, number: u64, name: &str) -> Answer {
        let post = || {
            let request = self.api.request(Method::POST, BIDSERVICE, "/bid");
            request
                .header("idempotency-key", name)
                .json(&bid(name, &tenant(kind, number)))
        };
        let request = match kind {
            Kind::Bid | Kind::Flood => post(),
            Kind::Newcomer => post().header("prefer", "respond-async"),
            Kind::Read => self.api.request(Method::GET, BIDSERVICE, "/bid?limit=10"),
            Kind::Health => self
                .api
                .request(Method::GET, BIDSERVICE, "/actuator/health"),
        };
        let (answer, body) = exchange(request).await;
        if answer.is_success()
            && let Some(id) = body["id"].as_i64()
        {
            self.recorder
                .record
                .lock()
                .acknowledged
                .push((name.to_owned(), id));
        }
        answer
    }

    /// Notes the breaker's state and the calls to userservice, until it is dropped.
    pub(super) async fn watch(self, breaker: Option<String>) {
        let mut last_reading = self.read_calls().await.unwrap_or(0.0);
        let mut total = 0;
        loop {
            if let Some(reading) = self.read_calls().await {
                // A restarted service counts from zero.
                let new_calls = if reading < last_reading {
                    reading
                } else {
                    reading - last_reading
                };
                total += new_calls as u64;
                last_reading = reading;
                let mut record = self.recorder.record.lock();
                record.calls.push((self.recorder.now(), total));
            }
            if let Ok(all) = self.api.get(BIDSERVICE, "/actuator/circuitbreakers").await
                && let Some(name) = &breaker
            {
                let state = all["circuitBreakers"][name]["state"].as_str();
                self.note_breaker(state.unwrap_or_default());
            }
            sleep(WATCH_EVERY).await;
        }
    }

    /// The calls to userservice that bidservice has counted since it started.
    async fn read_calls(&self) -> Option<f64> {
        let path = "/actuator/metrics/http.client.requests";
        let meter = self.api.get(BIDSERVICE, path).await.ok()?;
        meter["measurements"][0]["value"].as_f64()
    }

    fn note_breaker(&self, state: &str) {
        let mut record = self.recorder.record.lock();
        let at = self.recorder.now();
        if record.breaker_at(at) != Some(state) {
            let state = state.to_owned();
            record.breaker.push(BreakerChange { at, state });
        }
    }
}

async fn exchange(request: RequestBuilder) -> (Answer, Value) {
    let Ok(response) = request.send().await else {
        return (Answer::Failed, Value::Null);
    };
    let status = response.status().as_u16();
    let Ok(body) = response.json::<Value>().await else {
        return (Answer::Failed, Value::Null);
    };
    let answer = match (status, body["tenantCheck"].as_str()) {
        (202, _) => Answer::Pending,
        (201, Some("stale")) => Answer::Stale,
        (200 | 201, _) => Answer::Live,
        (429, _) => Answer::Throttled,
        (503 | 504, _) => Answer::Refused,
        _ => Answer::Failed,
    };
    (answer, body)
}
