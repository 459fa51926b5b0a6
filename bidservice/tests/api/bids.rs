use serde_json::json;

use crate::test_app::TestApp;

#[tokio::test]
async fn a_bid_keeps_userservices_tenant_and_never_the_clients() {
    let app = TestApp::start("").await;
    let sent = json!({
        "id": 9,
        "bidname": "屋根 🏠",
        "tenantCheck": "stale",
        "tenant": { "tenantId": "acme", "organizationName": "Forged" },
    });
    let created = app.post("/bid", sent).await;
    let bid = created.assert(201);
    assert_eq!(created.header("location"), "/bidservice/bid/1");
    assert_eq!(
        [
            &bid["bidname"],
            &bid["bidstatus"],
            &bid["tenantCheck"],
            &bid["tenant"]["organizationName"]
        ],
        ["屋根 🏠", "new", "live", "Acme"]
    );

    app.userservice_is_down();
    assert_eq!(app.get("/bid/1").await.assert(200), bid);
    app.put("/bid", bid).await.assert(200);
    app.delete("/bid/1").await.assert(204);
    app.get("/bid/1").await.assert_problem(404, "bid-not-found");
    assert_eq!(app.userservice.calls(), 1);
}

#[tokio::test]
async fn an_update_changes_what_it_names_for_the_right_tenant_and_version() {
    let app = TestApp::start("").await;
    app.post_bid("acme").await.assert(201);
    app.put("/bid", json!({ "id": 1, "bidwinner": "ada" }))
        .await
        .assert(200);
    let won = app
        .put("/bid", json!({ "id": 1, "bidstatus": "won" }))
        .await
        .assert(200);
    assert_eq!(
        [&won["bidname"], &won["bidstatus"], &won["bidwinner"]],
        ["roof", "won", "ada"]
    );
    assert!(
        app.put("/bid", json!({ "id": 1, "bidwinner": null, "version": 2 }))
            .await
            .assert(200)["bidwinner"]
            .is_null()
    );
    app.put("/bid", won)
        .await
        .assert_problem(409, "version-conflict");
    app.put(
        "/bid",
        json!({ "id": 1, "tenant": { "tenantId": "other" } }),
    )
    .await
    .assert(404);
    app.put("/bid", json!({ "id": 2 })).await.assert(404);
}

#[tokio::test]
async fn lists_are_filtered() {
    let app = TestApp::start("").await;
    for tenant in ["acme", "other", "acme"] {
        app.post_bid(tenant).await.assert(201);
    }
    app.put("/bid", json!({ "id": 3, "bidstatus": "won" }))
        .await
        .assert(200);
    for (query, ids) in [
        ("", &[1, 2, 3][..]),
        ("tenantId=acme", &[1, 3]),
        ("tenantId=acme&bidstatus=new", &[1]),
        ("tenantCheck=stale", &[]),
        ("tenantCheck=live&after=1&limit=1", &[2]),
    ] {
        let page = app.get(&format!("/bid?{query}")).await.assert(200);
        assert_eq!(
            Vec::from_iter(
                page["items"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|bid| bid["id"].as_i64().unwrap())
            ),
            ids,
            "{query}"
        );
    }
}

#[tokio::test]
async fn bad_input_names_its_field_and_stores_nothing() {
    let app = TestApp::start("").await;
    let acme = json!({ "tenantId": "acme" });
    for (field, call) in [
        ("bidname", app.post("/bid", json!({ "tenant": acme }))),
        (
            "bidname",
            app.post("/bid", json!({ "bidname": "\t", "tenant": acme })),
        ),
        (
            "bidwinner",
            app.post(
                "/bid",
                json!({ "bidname": "x", "bidwinner": "\0", "tenant": acme }),
            ),
        ),
        (
            "bidstatus",
            app.post(
                "/bid",
                json!({ "bidname": "x", "bidstatus": "x".repeat(256), "tenant": acme }),
            ),
        ),
        (
            "tenant",
            app.post("/bid", json!({ "bidname": "x", "tenant": "acme" })),
        ),
        ("tenant.tenantId", app.post_bid("")),
        (
            "Idempotency-Key",
            app.post_bid("acme")
                .header("idempotency-key", &"k".repeat(256)),
        ),
        ("id", app.put("/bid", json!({ "id": u64::MAX }))),
        (
            "bidname",
            app.put("/bid", json!({ "id": 1, "bidname": null })),
        ),
        ("id", app.get("/bid/9223372036854775808")),
        ("tenantCheck", app.get("/bid?tenantCheck=maybe")),
        ("bidstatus", app.get("/bid?bidstatus=%00")),
    ] {
        let detail = call.await.assert_problem(400, "invalid-request");
        assert!(detail.contains(field), "{field}: {detail}");
    }
    assert_eq!((app.stored_bids().await, app.userservice.calls()), (0, 0));
}

#[tokio::test]
async fn the_usual_spellings_mean_the_field() {
    let app = TestApp::start("").await;
    app.post_bid("other").await.assert(201);
    app.post(
        "/bid",
        json!({ "bidName": "roof", "Tenant": { "tenant_id": "acme" }, "_id": "x" }),
    )
    .await
    .assert(201);
    for spelling in ["bidStatus", "bid_status", "bid-status", "BidStatus"] {
        let updated = app
            .put("/bid", json!({ "id": 2, spelling: spelling }))
            .await
            .assert(200);
        assert_eq!(updated["bidstatus"], spelling);
    }
    for query in [
        "tenant_id=acme",
        "tenantid=acme",
        "bidStatus=BidStatus",
        "After=1",
    ] {
        assert_eq!(
            app.get(&format!("/bid?{query}")).await.assert(200)["items"][0]["id"],
            2,
            "{query}"
        );
    }
    let both = app
        .put(
            "/bid",
            json!({ "id": 2, "bidstatus": "new", "bidStatus": "won" }),
        )
        .await;
    assert!(
        both.assert_problem(400, "invalid-request")
            .contains("duplicate field `bidstatus`")
    );
}
