//! The bids and other requests of GMAP's own drills.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::Result;
use gmap_drill::Arrivals;
use gmap_drill::engine::{Client, Stream, Ticket};
use gmap_drill::record::{Answer, Labels, Traffic};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::{Api, BIDSERVICE, USERSERVICE, retry_for};
use super::catalog::Drill;
use super::plan::{BROKEN, PHASES, Plan};

/// A bid of a tenant that bidservice has seen before.
pub(super) const BID: Traffic = Traffic::Load;
/// A bid of a tenant that it has not, which may be deferred.
pub(super) const NEWCOMER: Traffic = Traffic::MarkedLoad;
/// A bid of the noisy tenant.
pub(super) const FLOOD: Traffic = Traffic::Noise;

pub(super) const LABELS: Labels = &[
    (Answer::Success, "live"),
    (Answer::Fallback, "stale"),
    (Answer::Deferred, "pending"),
    (Answer::Throttled, "throttled"),
    (Answer::Refused, "refused"),
    (Answer::Error, "failed"),
];

const KNOWN_TENANTS: u64 = 10;
const NEWCOMERS: u64 = 5;
/// One bid in so many is a newcomer's. They are part of the rate, since they feed the same breaker.
const NEWCOMER_EVERY: u64 = 10;
const PROBES_PER_SECOND: f64 = 5.0;
/// How long a client of `bidservice-killed` goes on repeating a bid.
const PATIENCE: Duration = Duration::from_secs(30);
/// The same for the drills with longer outages.
const LONG_PATIENCE: Duration = Duration::from_secs(180);

pub(super) struct Bidder {
    api: Api,
    /// With connections of its own, as a real probe has.
    prober: Api,
    drill: Drill,
    deadline: Duration,
    newcomers: u64,
    admits_newcomers: AtomicBool,
    /// Bids since newcomers were admitted.
    bids_among_newcomers: AtomicU64,
    /// Each bid that got a 201 or 202: its unique name, and the id that it was given.
    pub(super) acknowledged: Mutex<Vec<(String, i64)>>,
}

/// `chaos` has a new one for each second, since only a tenant without a copy has its bids deferred.
fn newcomers(plan: &Plan) -> u64 {
    match plan.drill {
        Drill::Chaos => plan.lengths[BROKEN].as_secs(),
        _ => NEWCOMERS,
    }
}

fn tenant(traffic: Traffic, number: u64) -> String {
    match traffic {
        NEWCOMER => format!("newcomer-{number}"),
        FLOOD => "noisy".to_owned(),
        _ => format!("tenant-{}", number % KNOWN_TENANTS),
    }
}

fn bid(name: &str, tenant: &str) -> Value {
    json!({ "bidname": name, "tenant": { "tenantId": tenant } })
}

/// Creates the tenants, and has bidservice meet all but the newcomers.
pub(super) async fn create_tenants(api: &Api, plan: &Plan) -> Result<()> {
    for (traffic, count) in [
        (BID, KNOWN_TENANTS),
        (NEWCOMER, newcomers(plan)),
        (FLOOD, 1),
    ] {
        for tenant in (0..count).map(|number| tenant(traffic, number)) {
            api.call(
                Method::POST,
                USERSERVICE,
                "/tenant",
                Some(json!({ "tenantId": tenant })),
            )
            .await?;
            if traffic != NEWCOMER {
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

pub(super) fn streams(plan: &Plan) -> Vec<Stream> {
    let stream = |traffic, rate_in: &dyn Fn(usize) -> f64| Stream {
        traffic,
        rates: (0..PHASES.len()).map(rate_in).collect(),
        // Half a step in, so that none is due at the very moment when the next phase begins.
        arrivals: Arrivals::even(0.5),
    };
    let in_outage =
        |traffic, rate| stream(traffic, &|phase| if phase == BROKEN { rate } else { 0.0 });
    let mut streams = vec![stream(BID, &|phase| plan.rate_in(phase))];
    match plan.drill {
        Drill::NoisyTenant => streams.push(in_outage(FLOOD, plan.flood)),
        Drill::Hung | Drill::Overload | Drill::Stampede | Drill::IssuerDown => {
            streams.push(in_outage(Traffic::Probe, PROBES_PER_SECOND))
        }
        _ => {}
    }
    streams
}

impl Client for Bidder {
    fn patience(&self) -> Duration {
        self.deadline + PATIENCE
    }

    async fn request(self: Arc<Self>, mut ticket: Ticket) {
        let phase = usize::from(ticket.sample.phase);
        if ticket.sample.traffic == BID && phase == BROKEN && self.is_newcomers_turn() {
            ticket.sample.traffic = NEWCOMER;
        }
        let (traffic, number) = (ticket.sample.traffic, ticket.number);
        let tenant = match (traffic, self.drill) {
            (NEWCOMER, Drill::Chaos) => tenant(traffic, ticket.sample.due as u64 % self.newcomers),
            (NEWCOMER, _) => tenant(traffic, number / NEWCOMER_EVERY % self.newcomers),
            _ => tenant(traffic, number),
        };
        let send = || self.try_once(traffic, number, &tenant);
        let first = send().await;
        let soon = Duration::from_millis(200);
        match self.drill {
            Drill::Killed => {
                ticket.answer(insist(first, send, soon, PATIENCE).await);
                // A kill seldom falls between a commit and its answer. To test that case, some
                // clients repeat their bid as if the answer had been lost.
                if number.is_multiple_of(10) {
                    sleep(Duration::from_secs(2)).await;
                    send().await;
                }
            }
            Drill::Chaos => {
                ticket.answer(insist(first, send, soon, LONG_PATIENCE).await);
                if number.is_multiple_of(100) {
                    send().await;
                }
            }
            // The first answer is the one to judge. The repeats look for a doubled bid.
            Drill::Failover => {
                ticket.answer(first);
                insist(first, send, Duration::from_secs(10), LONG_PATIENCE).await;
            }
            _ => ticket.answer(first),
        }
    }
}

/// Repeats a bid whose `answer` was no success, and gives the last one.
async fn insist<F: Future<Output = Answer>>(
    mut answer: Answer,
    send: impl Fn() -> F,
    pause: Duration,
    patience: Duration,
) -> Answer {
    let end = Instant::now() + patience;
    while !answer.is_success() && Instant::now() < end {
        sleep(pause).await;
        answer = send().await;
    }
    answer
}

impl Bidder {
    pub(super) fn new(api: Api, plan: &Plan, deadline: Duration) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            prober: api.with_own_connections()?,
            api,
            drill: plan.drill,
            deadline,
            newcomers: newcomers(plan),
            admits_newcomers: AtomicBool::new(false),
            bids_among_newcomers: AtomicU64::new(0),
            acknowledged: Mutex::default(),
        }))
    }

    /// The next bid is a newcomer's, so that even a short outage has one to defer.
    pub(super) fn admit_newcomers(&self) {
        self.admits_newcomers.store(true, Relaxed);
    }

    fn is_newcomers_turn(&self) -> bool {
        self.admits_newcomers.load(Relaxed)
            && self
                .bids_among_newcomers
                .fetch_add(1, Relaxed)
                .is_multiple_of(NEWCOMER_EVERY)
    }

    async fn try_once(&self, traffic: Traffic, number: u64, tenant: &str) -> Answer {
        let name = format!("{traffic:?}-{number}");
        let post = |owner: &str, sender: &str| {
            let request = self
                .api
                .request(Method::POST, BIDSERVICE, "/bid", Some(sender));
            request
                .header("idempotency-key", &name)
                .json(&bid(&name, owner))
        };
        let get = |path| self.prober.request(Method::GET, BIDSERVICE, path, None);
        let request = match (traffic, self.drill) {
            (BID | FLOOD, _) => post(tenant, tenant),
            (NEWCOMER, _) => post(tenant, tenant).header("prefer", "respond-async"),
            (Traffic::Probe, Drill::IssuerDown) => post(tenant, "intruder"),
            (Traffic::Probe, Drill::Hung) => get("/bid?limit=10"),
            (Traffic::Probe, _) => get("/actuator/health"),
        };
        let Ok((answer, body)) = exchange(request).await else {
            return Answer::Unanswered;
        };
        if answer.is_success()
            && let Some(id) = body["id"].as_i64()
        {
            self.acknowledged.lock().push((name, id));
        }
        answer
    }
}

async fn exchange(request: RequestBuilder) -> reqwest::Result<(Answer, Value)> {
    let response = request.send().await?;
    let status = response.status().as_u16();
    let body: Value = response.json().await?;
    let answer = match (status, body["tenantCheck"].as_str()) {
        (202, _) => Answer::Deferred,
        (201, Some("stale")) => Answer::Fallback,
        _ => Answer::of_status(status),
    };
    Ok((answer, body))
}
