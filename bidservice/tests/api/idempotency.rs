use futures_util::future::join_all;
use serde_json::json;

use crate::test_app::TestApp;

const KEY: &str = "idempotency-key";

#[tokio::test]
async fn fifty_repeats_racing_across_two_replicas_make_one_bid() {
    let app = TestApp::start("").await;
    let replicas = [&app.replica("").await, &app];
    for (round, status) in [("up", 201), ("down", 202)] {
        let repeats = (0..50).map(|n| {
            replicas[n % 2]
                .post_bid(round)
                .header(KEY, "k")
                .header("prefer", "respond-async")
                .into_future()
        });
        let bids: Vec<_> = join_all(repeats)
            .await
            .iter()
            .map(|answer| answer.assert(status))
            .collect();
        assert!(bids.iter().all(|bid| *bid == bids[0]));
        app.userservice_is_down();
    }
    assert_eq!(app.stored_bids().await, 2);
}

#[tokio::test]
async fn a_repeat_needs_no_lookup_and_gives_the_bid_as_it_is_now() {
    let app = TestApp::start("").await;
    app.post_bid("acme").header(KEY, "k").await.assert(201);
    let updated = app
        .put("/bid", json!({ "id": 1, "bidstatus": "won" }))
        .await
        .assert(200);
    app.userservice_is_down();
    let reworded =
        json!({ "tenant": { "tenantId": "acme" }, "bidstatus": "new", "bidname": "roof" });
    assert_eq!(
        app.post("/bid", reworded)
            .header(KEY, "\"k\"")
            .await
            .assert(201),
        updated
    );
    app.delete("/bid/1").await.assert(204);
    app.post_bid("acme")
        .header(KEY, "k")
        .await
        .assert_problem(410, "bid-deleted");
    assert_eq!((app.userservice.calls(), app.stored_bids().await), (1, 0));
}

#[tokio::test]
async fn a_key_belongs_to_one_request_of_one_tenant_for_a_day() {
    let app = TestApp::start("").await;
    let another = || {
        app.post(
            "/bid",
            json!({ "bidname": "wall", "tenant": { "tenantId": "acme" } }),
        )
        .header(KEY, "k")
    };
    app.post_bid("acme").header(KEY, "k").await.assert(201);
    app.post_bid("other").header(KEY, "k").await.assert(201);
    for (age, status) in [("23h", 422), ("25h", 201)] {
        app.database
            .execute(&format!(
                "UPDATE idempotency_keys SET time_created = now() - interval '{age}'"
            ))
            .await;
        app.database
            .execute(r#"SELECT graphile_worker.add_job('purge-idempotency-keys', '{"data":{}}')"#)
            .await;
        app.run_jobs(1).await;
        another().await.assert(status);
    }
    assert_eq!(app.stored_bids().await, 3);
}

/// Stored hashes must still match after an upgrade.
#[tokio::test]
async fn the_requests_hash_is_stable() {
    let app = TestApp::start("").await;
    app.post_bid("acme").header(KEY, "k").await.assert(201);
    assert_eq!(
        app.database
            .number(
                r#"SELECT count(*) FROM idempotency_keys WHERE request_hash = sha256('["roof","new",null]')"#
            )
            .await,
        1
    );
}
