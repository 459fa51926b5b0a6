use serde_json::{Value, json};

use crate::start;

fn ada(tenant: &str) -> Value {
    json!({ "userid": "ada", "name": "Ada", "email": "ada@example.com", "tenant": { "tenantId": tenant } })
}

#[tokio::test]
async fn a_userid_is_unique_within_a_tenant_that_exists_and_is_not_locked() {
    let service = start().await;
    let created = service.post("/user", ada("acme")).await;
    assert_eq!(
        (
            created.assert(201)["tenant"]["organizationName"].take(),
            created.header("location")
        ),
        (json!("Acme"), "/userservice/user/1")
    );
    assert_eq!(service.get("/user/1").await.assert(200), created.body);
    service
        .post("/user", ada("acme"))
        .await
        .assert_problem(409, "user-exists");
    service
        .post("/user", ada("other"))
        .await
        .assert_problem(404, "tenant-not-found");

    service
        .post("/tenant", json!({ "tenantId": "other", "locked": true }))
        .await
        .assert(201);
    service
        .post("/user", ada("other"))
        .await
        .assert_problem(403, "tenant-locked");
    service
        .put("/tenant", json!({ "tenantId": "other", "locked": false }))
        .await
        .assert(200);
    let second = service.post("/user", ada("other")).await.assert(201);
    assert_eq!(
        service.get("/user?tenantId=other").await.assert(200),
        json!({ "items": [second], "next": null })
    );
    assert_eq!(
        service.get("/user?tenantId=").await.assert(200)["items"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[tokio::test]
async fn an_update_finds_the_user_by_tenant_and_userid() {
    let service = start().await;
    let created = service.post("/user", ada("acme")).await.assert(201);
    let updated = service
        .put(
            "/user",
            json!({ "userid": "ada", "email": null, "tenant": { "tenantId": "acme" } }),
        )
        .await
        .assert(200);
    assert_eq!(
        [&updated["name"], &updated["email"], &updated["version"]],
        [&json!("Ada"), &json!(null), &json!(1)]
    );
    service
        .put("/user", created)
        .await
        .assert_problem(409, "version-conflict");
    service
        .put("/user", ada("other"))
        .await
        .assert_problem(404, "user-not-found");
    assert!(
        service
            .put("/user", json!({ "userid": "ada", "tenant": ["acme"] }))
            .await
            .assert_problem(400, "invalid-request")
            .starts_with("tenant")
    );
}

#[tokio::test]
async fn a_tenant_can_be_deleted_only_after_its_users() {
    let service = start().await;
    service.post("/user", ada("acme")).await.assert(201);
    service
        .delete("/tenant/acme")
        .await
        .assert_problem(409, "tenant-has-users");
    service.delete("/user/1").await.assert(204);
    service.get("/user/1").await.assert(404);
    service.delete("/tenant/acme").await.assert(204);
}
