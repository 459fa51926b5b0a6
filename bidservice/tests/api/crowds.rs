//! Bids that arrive together share work, but not each other's fate.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::json;

use crate::test_app::TestApp;

#[tokio::test]
async fn a_crowd_shares_commits_and_each_bid_gets_its_own_answer() {
    let app = TestApp::start("").await;
    app.post_bid("acme").await.assert(201);
    app.database
        .execute("ALTER TABLE bids ADD CHECK (bidname <> 'bid-40')")
        .await;
    app.post(
        "/actuator/faults",
        json!({ "target": "database", "latency": "50ms" }),
    )
    .await
    .assert(200);
    let bid = |n: usize| json!({ "bidname": format!("bid-{}", n % 100), "tenant": { "tenantId": "acme", "realm": "eu" } });
    // The last twenty repeat the first twenty.
    let post = |n: usize| {
        app.post("/bid", bid(n))
            .header("idempotency-key", &(n % 100).to_string())
            .into_future()
    };
    let answers = join_all((0..120).map(post)).await;

    let mut ids = HashSet::new();
    for (n, answer) in answers.iter().enumerate() {
        if n == 40 {
            answer.assert(500);
            continue;
        }
        let created = answer.assert(201);
        assert_eq!(created["bidname"], bid(n)["bidname"]);
        assert_eq!(
            created,
            app.get(&format!("/bid/{}", created["id"])).await.body
        );
        ids.insert(created["id"].as_i64());
    }
    assert_eq!((ids.len(), app.stored_bids().await), (99, 100));
    assert_eq!(
        app.database
            .number("SELECT count(*) FROM idempotency_keys")
            .await,
        99
    );

    join_all((0..100).map(|_| app.post("/bid", bid(0)).into_future())).await;
    let commits = "SELECT count(DISTINCT xmin::text) FROM (SELECT xmin FROM bids ORDER BY id DESC LIMIT 100) AS newest";
    assert!(app.database.number(commits).await < 100);
}
