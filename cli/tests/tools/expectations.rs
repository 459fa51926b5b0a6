//! For each expectation, a real service that breaks that one and no other.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use axum::http::StatusCode;
use gmap_scenario::judge::{Outcome, Verdict, Why};
use tokio::time::sleep;

use crate::{as_json, broken, drilled, http, serve};

const TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    AnswersLate,
    HasNoFallback,
    RetriesWithKey,
    NeverCallsAgain,
    KeepsDeadCalls,
    RetriesOnce,
    NeverCalls,
    AlwaysFails,
}

struct Service {
    flaw: Flaw,
    pricing: String,
    http: reqwest::Client,
    orders: AtomicU32,
    has_seen_failure: AtomicBool,
}

impl Service {
    async fn call(&self, order: u32) -> bool {
        let mut request = self.http.post(&self.pricing).body(order.to_string());
        if self.flaw == Flaw::RetriesWithKey {
            request = request.header("Idempotency-Key", order);
        }
        let mut call = tokio::spawn(request.send());
        let answer = tokio::time::timeout(TIMEOUT, &mut call).await;
        if self.flaw != Flaw::KeepsDeadCalls {
            call.abort();
        }
        matches!(answer, Ok(Ok(Ok(_))))
    }

    async fn checkout(&self) -> StatusCode {
        let order = self.orders.fetch_add(1, Relaxed);
        let has_given_up =
            self.flaw == Flaw::NeverCallsAgain && self.has_seen_failure.load(Relaxed);
        if self.flaw == Flaw::NeverCalls || has_given_up {
            return StatusCode::OK;
        }
        let is_priced = self.call(order).await;
        let is_first_failure = !is_priced && !self.has_seen_failure.swap(true, Relaxed);
        match self.flaw {
            Flaw::AlwaysFails => return StatusCode::INTERNAL_SERVER_ERROR,
            _ if is_priced => {}
            Flaw::HasNoFallback => return StatusCode::SERVICE_UNAVAILABLE,
            Flaw::AnswersLate => sleep(Duration::from_secs(3)).await,
            Flaw::RetriesWithKey => drop(tokio::join!(self.call(order), self.call(order))),
            Flaw::RetriesOnce if is_first_failure => drop(self.call(order).await),
            _ => {}
        }
        StatusCode::OK
    }
}

async fn drill(flaw: Flaw) -> Outcome {
    let port = gmap_postgres::free_port().unwrap();
    let service = Arc::new(Service {
        flaw,
        pricing: format!("http://127.0.0.1:{port}/order"),
        http: http().build().unwrap(),
        orders: AtomicU32::new(0),
        has_seen_failure: AtomicBool::new(false),
    });
    let url =
        serve(axum::Router::new().fallback(move || async move { service.checkout().await })).await;
    let text = format!(
        "dependencies: {{ pricing: {{ listen: {port} }} }}
load: {{ rate: 20/s, get: '{url}' }}
phases:
  - {{ name: healthy, for: 2s }}
  - {{ name: outage, for: 2s, faults: {{ pricing: hang }} }}
  - {{ name: restored, for: 3s }}
expect:
  - {{ during: outage, answered: 90%, within: 3s }}
  - {{ during: outage, succeeded: 90% }}
  - {{ during: outage, callsPerRequest: 1.5 }}
  - {{ recoversWithin: 2s }}
  - {{ leakedConnections: 0 }}
  - {{ repeatedWrites: 0 }}"
    );
    drilled(&text, pending()).await.unwrap()
}

async fn assert_breaks(flaw: Flaw, check: &str, finding: &str) {
    let outcome = drill(flaw).await;
    assert_eq!(broken(&outcome), [check], "{:?}", outcome.judgements);
    assert!(
        !outcome.passed() && as_json(&outcome)["findings"].to_string().contains(finding),
        "{:?}",
        outcome.findings
    );
}

/// They only wait, so they run side by side.
#[tokio::test(flavor = "multi_thread")]
async fn each_expectation_catches_its_own_flaw() {
    let sound = async {
        let outcome = drill(Flaw::None).await;
        assert!(outcome.passed(), "{:?}", outcome.judgements);
        assert!(
            as_json(&outcome)["findings"]
                .to_string()
                .contains("did not let up in outage")
        );
    };
    tokio::join!(
        sound,
        assert_breaks(
            Flaw::AnswersLate,
            "90% are answered within 3s in outage",
            "the p99 latency rose"
        ),
        assert_breaks(
            Flaw::HasNoFallback,
            "90% succeed in outage",
            "in outage got an error"
        ),
        assert_breaks(
            Flaw::RetriesWithKey,
            "at most 1.5 calls to pricing per request in outage",
            "each request made 3."
        ),
        assert_breaks(
            Flaw::NeverCallsAgain,
            "it recovers within 2s",
            "had not recovered"
        ),
        assert_breaks(
            Flaw::KeepsDeadCalls,
            "at most 0 connections to pricing are left open",
            "no call to pricing was given up within"
        ),
        assert_breaks(
            Flaw::RetriesOnce,
            "at most 0 writes to pricing are repeated",
            "1 write to pricing was repeated"
        ),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_proves_nothing_does_not_pass() {
    let (uncalled, failing) = tokio::join!(drill(Flaw::NeverCalls), drill(Flaw::AlwaysFails));
    assert!(broken(&uncalled).contains(&"pricing is called".to_owned()));
    assert_eq!(
        uncalled.judgements[1].verdict,
        Verdict::Unmeasured(Why::FaultNotMet)
    );
    assert!(broken(&failing).contains(&"the first phase is healthy".to_owned()));
}

#[tokio::test]
async fn a_sender_that_fell_behind_and_calls_that_cannot_be_counted_do_not_pass() {
    let text = "dependencies: { pricing: {} }
load: { rate: 20/s, get: '${pricing.url}' }
phases: [{ name: healthy, for: 2s }, { name: outage, for: 500ms, faults: { pricing: down } }]
expect: [{ during: outage, callsPerRequest: 5 }]";
    let hog_the_only_thread = async {
        sleep(Duration::from_secs(1)).await;
        std::thread::sleep(Duration::from_millis(800));
        pending().await
    };
    let outcome = drilled(text, hog_the_only_thread).await.unwrap();
    assert_eq!(
        broken(&outcome),
        [
            "at most 5 calls to pricing per request in outage",
            "the sender keeps up"
        ]
    );
    assert_eq!(
        outcome.judgements[0].verdict,
        Verdict::Unmeasured(Why::RefusedCalls)
    );
}
