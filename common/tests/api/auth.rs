//! Tokens, and a provider that fails.

use std::time::Duration;

use axum::http::StatusCode;
use futures_util::future::join_all;
use gmap_common::ServiceBuilder;
use gmap_common::config::Loader;
use gmap_common::testing::{Api, TestIssuer, TestService, until};
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;

use crate::sample::{SAMPLE, start, start_with_stub};

const HOUR: Duration = Duration::from_secs(3600);

async fn guarded(yaml: &str) -> (TestService, TestIssuer) {
    let issuer = TestIssuer::start(HOUR).await;
    (start(&(issuer.settings() + yaml)).await, issuer)
}

fn operator(issuer: &TestIssuer) -> String {
    issuer.token(json!({ "scope": "gmap:operator" }))
}

async fn status(service: &TestService, token: &str) -> u16 {
    service.get("/things").token(token).await.status
}

fn key_fetches(issuer: &TestIssuer) -> usize {
    let seen = issuer.stub.seen();
    seen.iter().filter(|seen| seen.uri == "/keys").count()
}

#[tokio::test]
async fn only_a_sound_token_passes() {
    let (service, issuer) = guarded("").await;
    let with = |mut claims: Value| {
        claims["scp"] = json!(["gmap:operator"]);
        issuer.token(claims)
    };
    assert_eq!(
        status(&service, &with(json!({ "aud": ["x", "gmap"] }))).await,
        200
    );

    let good = operator(&issuer);
    let [header, claims, signature] = good.split('.').collect::<Vec<_>>()[..] else {
        panic!("not a JWT")
    };
    let other = with(json!({}));
    let other_claims = other.split('.').nth(1).unwrap();
    // The headers {"alg":"none"} and {"alg":"HS256"}.
    let (unsigned, shared_secret) = ("eyJhbGciOiJub25lIn0", "eyJhbGciOiJIUzI1NiJ9");
    for (token, reason) in [
        (with(json!({ "exp": 1 })), "expired"),
        (with(json!({ "exp": null })), "no `exp`"),
        (with(json!({ "nbf": u32::MAX })), "not valid yet"),
        (
            with(json!({ "iss": "https://other.example" })),
            "another issuer",
        ),
        (with(json!({ "iss": null })), "no `iss`"),
        (with(json!({ "aud": "other" })), "another audience"),
        (with(json!({ "aud": null })), "no `aud`"),
        (with(json!({ "more": "x".repeat(20_000) })), "over 16 KiB"),
        (
            format!("{header}.{other_claims}.{signature}"),
            "not signed with any",
        ),
        (format!("{unsigned}.{claims}."), "not a JWT"),
        (format!("{shared_secret}.{claims}.{signature}"), "not a JWT"),
        ("opaque".to_owned(), "not a JWT"),
    ] {
        let answer = service.get("/things").token(&token).await;
        let detail = answer.assert_problem(401, "invalid-token");
        assert!(detail.contains(reason), "{detail}");
    }
}

#[tokio::test]
async fn a_token_that_has_passed_still_expires() {
    let (service, issuer) = guarded("").await;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    // Five seconds are left of the leeway.
    let token = issuer.token(json!({ "scope": "gmap:operator", "exp": now - 25 }));
    assert_eq!(status(&service, &token).await, 200);
    until("it has expired", async || {
        status(&service, &token).await == 401
    })
    .await;
}

#[tokio::test]
async fn a_route_is_closed_until_it_says_who_may_call_it() {
    let (service, issuer) = guarded("gmap.auth.tenantClaim: org").await;
    let acme = issuer.token(json!({ "org": "acme" }));
    assert_eq!(status(&service, &acme).await, 403);
    service.get("/open").await.assert(200);
    service
        .get("/any-token")
        .token(&acme)
        .await
        .assert_problem(403, "other-tenant");
    assert_eq!(service.get("/own/x").token(&acme).await.text, "acme");
    service
        .call("HEAD", "/own/x")
        .token(&acme)
        .await
        .assert(200);
    for claims in [
        json!({ "tenant": "acme" }),
        json!({ "org": ["acme"] }),
        json!({ "org": "" }),
    ] {
        let answer = service.get("/own/x").token(&issuer.token(claims)).await;
        assert!(answer.assert_problem(403, "not-allowed").contains("`org`"));
    }
}

#[tokio::test]
async fn only_a_tenants_own_token_spends_its_allowance() {
    let (service, issuer) = guarded("gmap.throttle.tenant.hard: 1/h").await;
    let of = |tenant| issuer.token(json!({ "tenant": tenant }));
    let mut statuses = Vec::new();
    for token in [
        operator(&issuer),
        of("other"),
        of("other"),
        of("acme"),
        of("acme"),
    ] {
        statuses.push(service.get("/own/acme").token(&token).await.status);
    }
    assert_eq!(statuses, [200, 200, 429, 200, 429]);
}

#[tokio::test]
async fn there_is_a_503_before_the_first_keys_and_they_outlast_an_outage() {
    let issuer = TestIssuer::start(HOUR).await;
    issuer.stub.always(StatusCode::BAD_GATEWAY);
    let service = start(&issuer.settings()).await;
    let answer = service.get("/things").token(&operator(&issuer)).await;
    answer.assert_problem(503, "issuer-unavailable");
    service.get("/things").await.assert_problem(401, "no-token");
    issuer.serve();
    until("it has the keys", async || {
        status(&service, &operator(&issuer)).await == 200
    })
    .await;

    let unseen = operator(&issuer);
    issuer.stub.always(StatusCode::BAD_GATEWAY);
    issuer.rotate();
    assert_eq!(status(&service, &operator(&issuer)).await, 401);
    assert_eq!(status(&service, &unseen).await, 200);
}

#[tokio::test]
async fn a_rotation_is_followed_and_unknown_keys_cause_no_flood() {
    let (service, issuer) = guarded("").await;
    let old = operator(&issuer);
    until("it has the keys", async || {
        status(&service, &old).await == 200
    })
    .await;
    issuer.rotate();
    let new = operator(&issuer);
    until("it has the new key", async || {
        status(&service, &new).await == 200
    })
    .await;
    assert_eq!(status(&service, &old).await, 401);

    let stranger = TestIssuer::start(HOUR).await;
    let forged = async |_| {
        stranger.rotate();
        status(&service, &operator(&stranger)).await
    };
    assert_eq!(join_all((0..100).map(forged)).await, [401; 100]);
    assert!(key_fetches(&issuer) <= 3, "{}", key_fetches(&issuer));
}

#[tokio::test]
async fn the_services_own_token_is_renewed_and_never_sent_once_it_has_expired() {
    let issuer = TestIssuer::start(Duration::from_secs(2)).await;
    let url = &issuer.stub.url;
    let (service, other) = start_with_stub(&format!(
        "{}---\ngmap.other.oauth: {{ scope: read, tokenUri: {url}/token }}",
        issuer.client_settings("other")
    ))
    .await;
    until("a second token is in use", async || {
        service.get("/other/x").await;
        let seen = other.seen();
        seen.iter()
            .any(|call| call.headers["authorization"] != seen[0].headers["authorization"])
    })
    .await;

    issuer.stub.always(StatusCode::BAD_GATEWAY);
    until("it has expired", async || {
        service.get("/other/x").await.status == 503
    })
    .await;
    let calls = other.calls();
    service
        .get("/other/x")
        .await
        .assert_problem(503, "issuer-unavailable");
    assert_eq!(other.calls(), calls);
    issuer.serve();
    until("it has a new one", async || {
        service.get("/other/x").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn settings_that_would_leave_a_service_open_stop_it() {
    for (jwt, named) in [
        ("{ issuer-uri: 'http://127.0.0.1:1' }", "audiences"),
        ("{ audiences: gmap }", "issuer-uri"),
        ("{ issuer-url: 'http://127.0.0.1:1' }", "issuer-url"),
        (
            "{ issuer-uri: 'https://me:s3cret@login.example', audiences: gmap }",
            "no login",
        ),
        ("{ issuer-uri: login.example, audiences: gmap }", "https://"),
    ] {
        let yaml = format!("spring.security.oauth2.resourceserver.jwt: {jwt}");
        let loader = Loader::new()
            .yaml("sample", SAMPLE.config)
            .yaml("test", &yaml);
        let error = SAMPLE.inspect(loader).await.err().unwrap().to_string();
        assert!(
            error.contains(named) && !error.contains("s3cret"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_services_own_fallback_is_closed_too() {
    let issuer = TestIssuer::start(HOUR).await;
    let yaml = issuer.settings()
        + "logging.level.root: OFF\nserver: { port: 0, servlet.context-path: /files }";
    let running = ServiceBuilder::new("files", "")
        .start(Loader::new().yaml("test", &yaml), async |_| {
            Ok(OpenApiRouter::new().fallback(async || "a file"))
        })
        .await
        .unwrap();
    let api = Api::new(&format!("http://{}/files", running.address));
    api.get("/any").await.assert(401);
    until("it has the keys", async || {
        api.get("/any").token(&operator(&issuer)).await.text == "a file"
    })
    .await;
}
