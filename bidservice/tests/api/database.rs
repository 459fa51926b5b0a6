//! Postgres changes under a running service.

use std::sync::Arc;
use std::time::Duration;

use gmap_common::testing::{TestDatabase, eventually, until};
use serde_json::json;
use sqlx::{Connection, Executor, PgConnection};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::test_app::{TestApp, no_such_tenant, tenant};

async fn wait_until_live(app: &TestApp, id: i64) {
    until("the pending bid is live", async || {
        app.get(&format!("/bid/{id}")).await.body["tenantCheck"] == "live"
    })
    .await;
}

/// Sessions that open from now on get this value, as they would from the server after a failover.
fn set_read_only(database: &TestDatabase, value: &str) {
    let name = database.name();
    let mut script = format!("ALTER DATABASE {name} SET default_transaction_read_only = {value};");
    if value == "on" {
        script += &format!(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = '{name}';"
        );
    }
    database.server.postgres.lock().psql(&script).unwrap();
}

#[tokio::test]
async fn while_it_is_read_only_reads_are_served_and_afterwards_all_is_as_before() {
    let app = TestApp::start("gmap.role: all").await;
    app.userservice_is_down();
    app.defer_bid("acme").await.assert(202);
    set_read_only(&app.database, "on");
    app.userservice_is_up();
    app.set_breaker("bidservice", "DISABLE").await;

    until(
        "the worker has failed more often than a bug may",
        async || app.meter("gmap.tasks.restarts?tag=task:worker").await > 5.0,
    )
    .await;
    let restarted = app.replica("gmap.role: all").await;
    for app in [&app, &restarted] {
        app.get("/bid/1").await.assert(200);
        assert!(
            app.post_bid("acme")
                .await
                .assert_problem(503, "database-unavailable")
                .contains("read-only")
        );
        let db = app.get("/actuator/health/readiness").await.assert(200)["components"]["db"].take();
        assert_eq!(db["details"]["readOnly"], true);
    }
    until("health shows the stalled worker", async || {
        app.get("/actuator/health").await.body["components"]["jobs"]["status"] == "DOWN"
    })
    .await;

    set_read_only(&app.database, "off");
    wait_until_live(&app, 1).await;
    for app in [&app, &restarted] {
        until("it is healthy", async || {
            app.get("/actuator/health").await.status == 200
        })
        .await;
        until("it takes a bid", async || {
            app.post_bid("acme").await.status == 201
        })
        .await;
        assert!(!app.has_escalated());
    }
}

#[tokio::test]
async fn the_first_write_after_a_failover_does_not_fail_on_a_read_only_session() {
    let first = TestApp::start("").await;
    first.post_bid("acme").await.assert(201);
    set_read_only(&first.database, "on");
    let app = first.replica("").await;
    // This leaves a read-only session in the pool that the write below uses.
    app.get("/actuator/caches/tenants").await.assert(200);
    set_read_only(&first.database, "off");
    app.delete("/actuator/caches/tenants").await.assert(204);
}

/// Passes connections on to `port`. Those that are open when `silence` is notified stay open, but
/// carry nothing more.
async fn relay_to(port: u16, silence: Arc<Notify>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own_port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let silenced = Arc::clone(&silence).notified_owned();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                tokio::select! {
                    _ = copy_bidirectional(&mut client, &mut server) => {}
                    () = silenced => std::future::pending().await,
                }
            });
        }
    });
    own_port
}

async fn behind_relay(silence: &Arc<Notify>) -> TestDatabase {
    let mut database = TestDatabase::new().await;
    let port = database.server.postgres.lock().port();
    let relay = relay_to(port, Arc::clone(silence)).await;
    database.url = database
        .url
        .replace(&format!(":{port}/"), &format!(":{relay}/"));
    database
}

#[tokio::test]
async fn pending_bids_settle_after_all_open_connections_have_gone_silent() {
    let silence = Arc::new(Notify::new());
    let database = behind_relay(&silence).await;
    let app = TestApp::start_on("gmap.role: all\ngmap.server.deadline: 10s", database).await;
    app.userservice_is_down();
    app.defer_bid("acme").await.assert(202);
    until("the worker is at work", async || {
        app.meter("gmap.jobs.runs?tag=outcome:postponed").await > 0.0
    })
    .await;

    silence.notify_waiters();
    app.userservice_is_up();
    wait_until_live(&app, 1).await;
    assert!(!app.has_escalated());
}

#[tokio::test]
async fn with_no_standby_the_pools_keep_their_size_and_reads_go_on() {
    let settings = "gmap.role: all\ngmap.database: { reads: 1, writes: 2, jobs: 1 }";
    let app = TestApp::start_on(settings, TestDatabase::on_its_own_server().await).await;
    let require_standby = |name: &str| {
        let script = format!(
            "ALTER SYSTEM SET synchronous_standby_names = '{name}';\nSELECT pg_reload_conf();"
        );
        app.database.server.postgres.lock().psql(&script).unwrap();
    };
    let backends = async |condition: &str| {
        let query = format!(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND {condition}"
        );
        app.database.number(&query).await
    };
    app.post_bid("acme").await.assert(201);

    require_standby("absent");
    until("the queue's commits wait too", async || {
        backends("wait_event = 'SyncRep'").await > 0
    })
    .await;
    let stored = app.stored_bids().await;
    for _ in 0..30 {
        app.post_bid("acme")
            .header("x-timeout-ms", "300")
            .await
            .assert(504);
        // The pools for writes and jobs, and the queue's four connections.
        let waiting = backends("wait_event = 'SyncRep'").await;
        assert!(waiting <= 2 + 1 + 4, "{waiting} commits wait");
        app.get("/bid/1").await.assert(200);
    }
    assert_eq!(app.stored_bids().await, stored, "no commit was cancelled");

    require_standby("");
    app.post_bid("acme").await.assert(201);
    assert!(!app.has_escalated());
}

#[tokio::test]
async fn bids_are_refused_at_once_while_every_batch_is_stuck() {
    let app = TestApp::start("").await;
    app.post_bid("acme").await.assert(201);
    let app = app.replica("gmap.database.maxWait: 2s").await;
    let mut blocker = app.database.connect().await;
    let lock = "BEGIN; LOCK bids IN SHARE MODE";
    blocker.execute(lock).await.unwrap();
    let refused = eventually("a bid is refused", async || {
        let bid = app.post_bid("acme").spawn();
        tokio::time::timeout(Duration::from_millis(200), bid)
            .await
            .ok()
    });
    refused
        .await
        .unwrap()
        .assert_problem(503, "database-unavailable");
}

#[tokio::test]
async fn a_write_on_a_connection_that_went_silent_gives_its_slot_back() {
    let silence = Arc::new(Notify::new());
    let database = behind_relay(&silence).await;
    let app = TestApp::start_on("gmap.database.writes: 1", database).await;
    app.post_bid("acme").await.assert(201);
    silence.notify_waiters();
    until("bids are stored again", async || {
        app.post_bid("acme")
            .header("x-timeout-ms", "2000")
            .await
            .status
            == 201
    })
    .await;
}

#[tokio::test]
async fn a_column_that_a_newer_replica_adds_fails_no_request() {
    let app = TestApp::start("").await;
    app.post_bid("acme").await.assert(201);
    app.userservice_is_down();
    for migration in ["SELECT", "ALTER TABLE bids ADD COLUMN note text"] {
        app.database.execute(migration).await;
        for _ in 0..10 {
            app.post_bid("acme")
                .header("x-timeout-ms", "20000")
                .await
                .assert(201);
            app.get("/bid/1")
                .header("x-timeout-ms", "20000")
                .await
                .assert(200);
            app.defer_bid("new").await.assert(202);
        }
    }
}

const CLOCK_GOES_BACK: &str = "UPDATE tenant_copies
    SET confirmed_at = confirmed_at + interval '1h', written_at = written_at + interval '1h'";

#[tokio::test]
async fn after_the_clock_is_set_back_a_lock_or_a_deletion_is_not_missed() {
    let with_realm = json!({ "bidname": "roof", "tenant": { "tenantId": "acme", "realm": "eu" } });
    for (answer, status, in_an_outage) in [(None, 403, 403), (Some(no_such_tenant()), 404, 503)] {
        let first = TestApp::start("").await;
        first.post_bid("acme").await.assert(201);
        first.database.execute(CLOCK_GOES_BACK).await;
        let app = first.replica("").await;
        match answer {
            Some(deleted) => app.userservice.always(deleted),
            None => app.userservice.always(tenant("acme", 1, true)),
        }
        app.post("/bid", with_realm.clone()).await.assert(status);
        app.userservice_is_down();
        app.post_bid("acme").await.assert(in_an_outage);
    }
}

#[tokio::test]
async fn after_the_clock_is_set_back_the_fallback_works_and_pending_bids_settle() {
    let app = TestApp::start("").await;
    app.post_bid("acme").await.assert(201);
    app.userservice_is_down();
    app.defer_bid("new").await.assert(202);
    app.database.execute(CLOCK_GOES_BACK).await;
    app.database
        .execute(
            "UPDATE graphile_worker._private_jobs SET run_at = run_at + '1h', created_at = created_at + '1h'",
        )
        .await;
    assert_eq!(
        app.post_bid("acme").await.assert(201)["tenantCheck"],
        "stale"
    );

    app.userservice_is_up();
    let _worker = app.replica("gmap.role: worker").await;
    wait_until_live(&app, 2).await;
}

#[tokio::test]
async fn data_of_the_first_release_is_migrated_whole() {
    let database = TestDatabase::new().await;
    let mut connection = PgConnection::connect(&database.url).await.unwrap();
    sqlx::migrate!().run_to(1, &mut connection).await.unwrap();
    let mut confirmed = tenant("acme", 0, false).0;
    confirmed["tenantConfig"] = "x".repeat(1000).into();
    let fill = format!(
        "INSERT INTO bids (tenant_id, bidname, bidstatus, tenant, tenant_check)
         VALUES ('acme', 'roof', 'new', '{confirmed}', 'live'), ('new', 'wall', 'new', NULL, 'pending')"
    );
    database.execute(&fill).await;

    let app = TestApp::start_on("gmap.bids.maxPending: 1", database).await;
    assert_eq!(
        app.get("/bid/1").await.assert(200)["tenant"]["tenantConfig"],
        confirmed["tenantConfig"]
    );
    app.userservice_is_down();
    app.defer_bid("other")
        .await
        .assert_problem(503, "too-many-pending");
    app.delete("/bid/2").await.assert(204);
    app.defer_bid("other").await.assert(202);
}
