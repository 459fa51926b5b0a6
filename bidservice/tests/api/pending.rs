use futures_util::future::join_all;
use gmap_common::testing::until;
use serde_json::json;

use crate::test_app::TestApp;

#[tokio::test]
async fn pending_bids_settle_with_one_answer_for_each_tenant() {
    let app = TestApp::start("").await;
    app.userservice_is_down();
    let first = app.defer_bid("acme").await;
    assert_eq!(
        (first.assert(202)["tenant"].take(), first.header("location")),
        (json!({ "tenantId": "acme" }), "/bidservice/bid/1")
    );
    assert_eq!(first.header("preference-applied"), "respond-async");
    for tenant_id in ["acme", "unknown", "locked"] {
        app.defer_bid(tenant_id).await.assert(202);
    }
    app.run_jobs(5).await;
    assert_eq!(
        app.get("/bid?tenantCheck=pending").await.body["items"]
            .as_array()
            .unwrap()
            .len(),
        4
    );
    assert_eq!(app.meter("gmap.jobs.runs?tag=outcome:failed").await, 0.0);

    app.userservice_is_up();
    app.set_breaker("bidservice-jobs", "CLOSE").await;
    let calls_before = app.userservice.calls();
    app.run_jobs(5).await;
    let bids = app.get("/bid").await.body["items"].take();
    let seen = [0, 1, 2, 3].map(|at| {
        json!([
            bids[at]["tenantCheck"],
            bids[at]["rejection"],
            bids[at]["tenant"]["realm"]
        ])
    });
    let live = json!(["live", null, "eu"]);
    assert_eq!(
        seen,
        [
            live.clone(),
            live,
            json!(["rejected", "tenant-not-found", null]),
            json!(["rejected", "tenant-locked", null])
        ]
    );
    assert_eq!(app.userservice.calls() - calls_before, 3);
    assert_eq!(
        app.database
            .number("SELECT count(used_at) FROM tenant_copies WHERE tenant_id = 'acme'")
            .await,
        1
    );
    assert_eq!(
        app.breaker().await["state"],
        "OPEN",
        "the jobs have a breaker of their own"
    );
}

#[tokio::test]
async fn a_pending_bid_is_never_stored_without_its_job() {
    let app = TestApp::start("").await;
    app.userservice_is_down();
    app.database
        .execute("ALTER TABLE graphile_worker._private_jobs ADD CHECK (false)")
        .await;
    app.defer_bid("acme").await.assert(500);
    assert_eq!(app.stored_bids().await, 0);
}

#[tokio::test]
async fn the_cap_on_pending_bids_holds_in_a_race() {
    let app = TestApp::start("gmap.bids.maxPending: 5").await;
    app.userservice_is_down();
    let answers =
        join_all((0..30).map(|n| app.defer_bid(&format!("tenant-{n}")).into_future())).await;
    answers
        .iter()
        .filter(|answer| answer.status != 202)
        .for_each(|answer| drop(answer.assert_problem(503, "too-many-pending")));
    assert_eq!(app.stored_bids().await, 5);
}

#[tokio::test]
async fn a_worker_settles_a_backlog_by_itself_without_a_flood() {
    let app = TestApp::start("").await;
    app.userservice_is_down();
    for n in 0..100 {
        app.defer_bid(&format!("tenant-{n}")).await.assert(202);
    }
    let copy = "INSERT INTO bids (tenant_id, bidname, bidstatus, tenant_check)
        SELECT tenant_id, bidname, bidstatus, tenant_check FROM bids, generate_series(1, 99)";
    app.database.execute(copy).await;
    let worker = app.replica("gmap.role: worker").await;
    worker.get("/bid").await.assert(404);
    until("every job has been put off", async || {
        worker.meter("gmap.jobs.runs?tag=outcome:postponed").await >= 100.0
    })
    .await;

    let calls_before = app.userservice.calls();
    app.userservice_is_up();
    until("all are live", async || {
        app.database
            .number("SELECT count(*) FROM bids WHERE tenant_check = 'live'")
            .await
            == 10_000
    })
    .await;
    assert!(
        calls_before < 30 && app.userservice.calls() - calls_before <= 101,
        "{calls_before}, {}",
        app.userservice.calls()
    );
}

#[tokio::test]
async fn a_rejected_bid_cannot_be_changed() {
    let app = TestApp::start("").await;
    app.userservice_is_down();
    app.defer_bid("unknown").await.assert(202);
    app.userservice_is_up();
    app.run_jobs(1).await;
    app.put("/bid", json!({ "id": 1, "bidstatus": "won" }))
        .await
        .assert_problem(409, "bid-rejected");
    assert_eq!(app.get("/bid/1").await.assert(200)["bidstatus"], "new");
}

#[tokio::test]
async fn the_meters_count_new_bids_and_show_the_oldest_pending_one() {
    let app = TestApp::start("").await;
    for _ in 0..2 {
        app.post_bid("acme")
            .header("idempotency-key", "k")
            .await
            .assert(201);
    }
    app.userservice_is_down();
    app.post_bid("acme").await.assert(201);
    app.defer_bid("new").await.assert(202);
    for check in ["live", "stale", "pending"] {
        assert_eq!(
            app.meter(&format!("gmap.bids.stored?tag=check:{check}"))
                .await,
            1.0
        );
    }
    let aged =
        "WITH aged AS (UPDATE bids SET time_created = now() - id * interval '1h' RETURNING 1)
        SELECT count(*) FROM aged";
    let age = 3600.0 * app.database.number(aged).await as f64;
    gmap_common::testing::until("it has looked again", async || {
        app.meter("gmap.bids.pending.oldest.age.seconds").await >= age
    })
    .await;
    assert_eq!(app.meter("gmap.bids.pending").await, 1.0);
}
