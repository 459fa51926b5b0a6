use gmap_common::testing::{TestService, until};
use serde_json::json;

use crate::sample::{start, start_with_stub};

async fn statuses(service: &TestService, path: &str, forwarded: &str, count: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..count {
        statuses.push(
            service
                .get(path)
                .header("x-forwarded-for", forwarded)
                .await
                .status,
        );
    }
    statuses
}

#[tokio::test]
async fn tenants_are_throttled_apart_with_overrides_and_soft_limits() {
    let service = start(
        "
        gmap.throttle.tenant:
          hard: 1000/s, 2/h
          overrides:
            '[Big.Co]': { hard: 3/h }
            free: { hard: off, soft: 1/h }
        ",
    )
    .await;
    assert_eq!(
        statuses(&service, "/tenants/acme", "", 3).await,
        [200, 200, 429]
    );
    assert_eq!(
        statuses(&service, "/tenants/Big.Co", "", 4).await,
        [200, 200, 200, 429]
    );
    assert_eq!(statuses(&service, "/tenants/free", "", 4).await, [200; 4]);

    let refused = service.get("/tenants/acme").await;
    assert_eq!(
        refused.assert_problem(429, "throttled"),
        "this tenant is over its limit of 2/h"
    );
    assert!((3500..=3600).contains(&refused.header("retry-after").parse().unwrap()));
    assert_eq!(
        service
            .meter("gmap.requests.throttled?tag=limit:hard")
            .await,
        3.0
    );
    assert_eq!(
        service
            .meter("gmap.requests.throttled?tag=limit:soft")
            .await,
        3.0
    );
}

#[tokio::test]
async fn a_forwarded_address_counts_only_from_a_trusted_proxy() {
    let limits = "gmap.throttle: { address.hard: 1/h, exemptRoutes: 'GET /vital/{id}' }";
    let service = start(limits).await;
    assert_eq!(statuses(&service, "/things", "192.0.2.1", 1).await, [200]);
    assert_eq!(statuses(&service, "/things", "192.0.2.2", 1).await, [429]);
    assert_eq!(statuses(&service, "/vital/1", "", 2).await, [200, 200]);
    service.get("/actuator/health").await.assert(200);

    service
        .refresh(&format!(
            "{limits}\ngmap.throttle.trustedProxies: 127.0.0.0/8"
        ))
        .await
        .assert(200);
    assert_eq!(
        statuses(&service, "/things", "192.0.2.1", 2).await,
        [200, 429]
    );
    assert_eq!(
        statuses(&service, "/things", "192.0.2.9, 192.0.2.1", 1).await,
        [429],
        "only the proxy's own entry is believed"
    );
    assert_eq!(statuses(&service, "/things", "192.0.2.2", 1).await, [200]);

    service
        .refresh(&format!("{limits}\ngmap.throttle.enabled: false"))
        .await
        .assert(200);
    assert_eq!(statuses(&service, "/things", "", 2).await, [200, 200]);
}

#[tokio::test]
async fn load_is_shed_lowest_priority_first_while_the_admin_routes_answer() {
    let (service, other) = start_with_stub(
        "gmap.shedding: { lists: 1, reads: 2, writes: 3, essential: 4, essentialRoutes: 'GET /vital/{id}, PUT /other/{step}' }\n\
         gmap.other: { maxInProgress: 0, readTimeout: 1m }",
    )
    .await;
    other.hang();
    for stuck in 0..=4 {
        let calls = [
            service.get("/things"),
            service.get("/things/1"),
            service.post("/things", json!({})),
            service.get("/vital/1"),
        ];
        for (priority, call) in calls.into_iter().enumerate() {
            assert_eq!(
                call.await.status,
                if priority < stuck { 503 } else { 200 },
                "priority {priority} with {stuck} in flight"
            );
        }
        if stuck < 4 {
            service.call("PUT", "/other/x").spawn();
            until("one more is stuck", async || other.calls() > stuck).await;
        }
    }
    service
        .get("/things")
        .await
        .assert_problem(503, "overloaded");
    service.get("/actuator/health").await.assert(200);
    service.get("/admin/monitor/data").await.assert(200);
    assert_eq!(
        service.meter("gmap.requests.shed?tag=priority:lists").await,
        5.0
    );
}

#[tokio::test]
async fn calls_stuck_on_a_dependency_get_nothing_else_shed() {
    let (service, other) =
        start_with_stub("gmap.shedding.lists: 8\ngmap.other.readTimeout: 1m").await;
    other.hang();
    let calls: Vec<_> = (0..20).map(|_| service.get("/other/x").spawn()).collect();
    until("all but six are refused", async || {
        calls.iter().filter(|call| call.is_finished()).count() == 14
    })
    .await;
    service.get("/things").await.assert(200);
    assert_eq!(
        service
            .meter("gmap.client.refused?tag=reason:in_progress")
            .await,
        14.0
    );
}

#[tokio::test]
async fn a_tenants_refusals_do_not_use_up_the_address_that_it_shares() {
    let service = start("gmap.throttle: { tenant.hard: 1/h, address.hard: 3/h }").await;
    assert_eq!(
        statuses(&service, "/tenants/noisy", "", 5).await,
        [200, 429, 429, 429, 429]
    );
    assert_eq!(statuses(&service, "/tenants/quiet", "", 1).await, [200]);
    assert_eq!(statuses(&service, "/things", "", 2).await, [200, 429]);
}

#[tokio::test]
async fn one_tenant_gets_nothing_of_the_others_shed() {
    let service = start("gmap.shedding.lists: 16").await;
    let stall = || service.get("/tenants/noisy/stalls/60000").spawn();
    let calls: Vec<_> = (0..20).map(|_| stall()).collect();
    until("all but fourteen are refused", async || {
        calls.iter().filter(|call| call.is_finished()).count() == 6
    })
    .await;
    service.get("/things").await.assert(200);
    let refused = service.get("/tenants/noisy").await;
    refused.assert_problem(503, "overloaded");
}

#[tokio::test]
async fn the_limit_falls_while_requests_are_slow_and_then_comes_back() {
    let service =
        start("gmap: { server.deadline: 400ms, throttle.tenant.overrides.noisy.hard: 1/h }").await;
    let limit = async || service.meter("gmap.requests.limit").await;
    assert_eq!(limit().await, 512.0);
    for (stall, expected) in [(0, 512.0), (60_000, 32.0), (0, 512.0)] {
        until("the limit has followed", async || {
            service.get(&format!("/tenants/acme/stalls/{stall}")).await;
            // Its quick refusals must not hide that.
            statuses(&service, "/tenants/noisy", "", 10).await;
            limit().await == expected
        })
        .await;
    }
}
