//! bidservice with short waits, and a stub in userservice's place.

use std::ops::Deref;

use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use gmap_common::testing::{Stub, TestDatabase, TestRequest, TestService};
use serde_json::{Value, json};

pub(crate) struct TestApp {
    pub(crate) service: TestService,
    pub(crate) userservice: Stub,
}

impl TestApp {
    /// No worker runs, and userservice knows every tenant.
    pub(crate) async fn start(yaml: &str) -> Self {
        Self::start_on(yaml, TestDatabase::new().await).await
    }

    pub(crate) async fn start_on(yaml: &str, database: TestDatabase) -> Self {
        let userservice = Stub::start().await;
        let app = Self {
            service: start_service(yaml, &userservice, database).await,
            userservice,
        };
        app.userservice_is_up();
        app
    }

    pub(crate) async fn replica(&self, yaml: &str) -> Self {
        Self {
            service: start_service(yaml, &self.userservice, self.database.clone()).await,
            userservice: self.userservice.clone(),
        }
    }

    pub(crate) fn userservice_is_up(&self) {
        self.userservice.answer(async |request: Request| {
            let tenant_id = request.uri().path().trim_start_matches("/tenant/");
            let status = if tenant_id == "unknown" {
                StatusCode::NOT_FOUND
            } else {
                StatusCode::OK
            };
            (
                status,
                if status.is_success() {
                    tenant(tenant_id, 0, tenant_id == "locked")
                } else {
                    no_such_tenant().1
                },
            )
        });
    }

    pub(crate) fn userservice_is_down(&self) {
        self.userservice.always(StatusCode::INTERNAL_SERVER_ERROR);
    }

    pub(crate) fn post_bid(&self, tenant_id: &str) -> TestRequest {
        self.post(
            "/bid",
            json!({ "bidname": "roof", "tenant": { "tenantId": tenant_id } }),
        )
    }

    pub(crate) fn defer_bid(&self, tenant_id: &str) -> TestRequest {
        self.post_bid(tenant_id)
            .header("prefer", "wait=5, respond-async")
    }

    pub(crate) async fn set_breaker(&self, name: &str, state: &str) {
        self.post(
            &format!("/actuator/circuitbreakers/{name}"),
            json!({ "updateState": state }),
        )
        .await
        .assert(200);
    }

    pub(crate) async fn breaker(&self) -> Value {
        self.get("/actuator/circuitbreakers").await.body["circuitBreakers"]["bidservice"].take()
    }

    pub(crate) async fn stored_bids(&self) -> i64 {
        self.database.number("SELECT count(*) FROM bids").await
    }
}

async fn start_service(yaml: &str, userservice: &Stub, database: TestDatabase) -> TestService {
    let base = format!(
        "
        gmap.role: api
        gmap.userservice.url: {}
        gmap.database.maxWait: 20s
        gmap.jobs.schedules.refresh-tenant-copies.cron: '-'
        resilience4j.retry.instances.bidservice.waitDuration: 1ms
        resilience4j.timelimiter.instances: {{ bidservice.timeoutDuration: 9s, bidservice-jobs.timeoutDuration: 9s }}
        resilience4j.circuitbreaker.instances.bidservice.waitDurationInOpenState: 1h
        ",
        userservice.url
    );
    TestService::start_on(
        bidservice::SERVICE,
        &format!("{base}\n---\n{yaml}"),
        database,
    )
    .await
}

impl Deref for TestApp {
    type Target = TestService;

    fn deref(&self) -> &TestService {
        &self.service
    }
}

pub(crate) fn tenant(tenant_id: &str, version: i64, locked: bool) -> Json<Value> {
    Json(json!({
        "id": 1,
        "tenantId": tenant_id,
        "organizationName": "Acme",
        "realm": "eu",
        "locked": locked,
        "version": version,
    }))
}

pub(crate) fn no_such_tenant() -> (StatusCode, Json<Value>) {
    (
        StatusCode::NOT_FOUND,
        Json(json!({ "type": "urn:gmap:problem:tenant-not-found" })),
    )
}
