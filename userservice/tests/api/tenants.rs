use gmap_common::testing::Api;
use serde_json::json;

use crate::start;

#[tokio::test]
async fn a_tenant_is_created_once_and_found_by_either_id() {
    let service = start().await;
    service
        .post("/tenant", json!({ "tenantId": "acme" }))
        .await
        .assert_problem(409, "tenant-exists");
    let numeric = service
        .post(
            "/tenant",
            json!({ "tenantId": "7", "id": 99, "version": 5, "unknown": [1] }),
        )
        .await
        .assert(201);
    assert_eq!(
        (&numeric["version"], &numeric["locked"]),
        (&json!(0), &json!(false))
    );

    assert_eq!(
        service.get("/user/tenant/1").await.assert(200),
        service.get("/tenant/acme").await.assert(200)
    );
    service
        .post("/tenant", json!({ "tenantId": "1" }))
        .await
        .assert(201);
    assert_eq!(
        service.get("/user/tenant/1").await.assert(200)["tenantId"],
        "1"
    );
    service
        .get("/tenant/99")
        .await
        .assert_problem(404, "tenant-not-found");
    service
        .get("/user/tenant/99999999999999999999")
        .await
        .assert(404);
}

#[tokio::test]
async fn names_in_any_script_come_back_intact_from_their_location() {
    let service = start().await;
    let root = Api::new(&format!("http://{}", service.running.address));
    for name in [
        "Ünï 株式会社 🏗",
        "a/b?c#d%2F",
        "'; DROP TABLE tenants; --",
        "שלום",
    ] {
        let created = service
            .post(
                "/tenant",
                json!({ "tenantId": name, "organizationName": name }),
            )
            .await;
        let found = root.get(created.header("location")).await.assert(200);
        assert_eq!(
            (&found["tenantId"], &found["organizationName"]),
            (&json!(name), &json!(name))
        );
    }
}

#[tokio::test]
async fn an_update_changes_only_what_it_names_and_checks_the_version() {
    let service = start().await;
    let mut tenant = service
        .put(
            "/tenant",
            json!({ "tenantId": "acme", "realm": null, "locked": true }),
        )
        .await
        .assert(200);
    assert_eq!(
        [
            &tenant["organizationName"],
            &tenant["realm"],
            &tenant["locked"],
            &tenant["version"]
        ],
        [&json!("Acme"), &json!(null), &json!(true), &json!(1)]
    );
    tenant["realm"] = "us".into();
    assert_eq!(
        service.put("/tenant", tenant.clone()).await.assert(200)["realm"],
        "us"
    );
    service
        .put("/tenant", tenant)
        .await
        .assert_problem(409, "version-conflict");
    service
        .put("/tenant", json!({ "tenantId": "nobody", "version": 0 }))
        .await
        .assert(404);
}

#[tokio::test]
async fn pages_follow_each_other_whatever_is_deleted_between() {
    let service = start().await;
    for name in ["b", "c", "d"] {
        service
            .post("/tenant", json!({ "tenantId": name }))
            .await
            .assert(201);
    }
    let first = service.get("/tenant?limit=2").await.assert(200);
    service.delete("/tenant/acme").await.assert(204);
    service.delete("/tenant/acme").await.assert(404);
    let second = service
        .get(&format!(
            "/tenant?limit=2&after={}",
            first["next"].as_str().unwrap()
        ))
        .await
        .assert(200);
    assert_eq!(
        [
            &second["items"][0]["tenantId"],
            &second["items"][1]["tenantId"],
            &second["next"]
        ],
        [&json!("c"), &json!("d"), &json!(null)]
    );
    for (query, field) in [
        ("limit=501", "limit"),
        ("limit=0", "limit"),
        ("after=x", "after"),
        ("after=99999999999999999999", "after"),
    ] {
        assert!(
            service
                .get(&format!("/tenant?{query}"))
                .await
                .assert_problem(400, "invalid-request")
                .starts_with(field)
        );
    }
}

#[tokio::test]
async fn bad_input_names_its_field_and_stores_nothing() {
    let service = start().await;
    for (field, body) in [
        ("tenantId", json!({})),
        ("tenantId", json!({ "tenantId": null })),
        ("tenantId", json!({ "tenantId": " " })),
        ("tenantId", json!({ "tenantId": 5 })),
        ("tenantId", json!({ "tenantId": ".." })),
        ("tenantId", json!({ "tenantId": "x".repeat(101) })),
        ("realm", json!({ "tenantId": "x", "realm": "a\0b" })),
        (
            "tenantConfig",
            json!({ "tenantId": "x", "tenantConfig": "x".repeat(10_001) }),
        ),
        ("locked", json!({ "tenantId": "x", "locked": "yes" })),
    ] {
        let detail = service
            .post("/tenant", body)
            .await
            .assert_problem(400, "invalid-request");
        assert!(detail.contains(field), "{detail}");
    }
    assert!(
        service
            .get("/tenant/a%00b")
            .await
            .assert_problem(400, "invalid-request")
            .starts_with("tenantId")
    );
    service
        .get("/tenant/%ff")
        .await
        .assert_problem(400, "invalid-request");
    assert_eq!(
        service
            .database
            .number("SELECT count(*) FROM tenants")
            .await,
        1
    );
}

#[tokio::test]
async fn the_lookup_route_is_not_throttled_unless_that_is_asked_for() {
    let service = start().await;
    let limits = "gmap.throttle: { tenant.hard: 1/h, address.hard: 3/h }";
    service.refresh(limits).await.assert(200);
    for _ in 0..5 {
        service.get("/tenant/acme").await.assert(200);
    }
    service.get("/user?tenantId=acme").await.assert(200);
    service.get("/user?tenantId=acme").await.assert(429);
    service
        .refresh(&format!("{limits}\ngmap.throttle.exemptRoutes: []"))
        .await
        .assert(200);
    service.get("/tenant/acme").await.assert(429);
}
