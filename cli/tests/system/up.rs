use gmap_common::testing::until;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::gmap::{
    SHORT_WAITS, System, descendants, finish, folder_with, gmap, send, wait_until_gone,
};

#[tokio::test]
async fn the_walk_through() {
    let system = System::up(SHORT_WAITS).await;
    system.create_tenant("acme").await;
    system
        .users
        .post(
            "/user",
            json!({ "userid": "ada", "tenant": { "tenantId": "acme" } }),
        )
        .await
        .assert(201);
    assert_eq!(
        system.post_bid("acme").await.assert(201)["tenantCheck"],
        "live"
    );
    system
        .bids
        .put("/bid", json!({ "id": 1, "bidstatus": "won" }))
        .await
        .assert(200);
    assert_eq!(
        system.bids.get("/bid/1").await.assert(200)["bidstatus"],
        "won"
    );

    system.tell("stop", "userservice").await;
    assert_eq!(
        system.post_bid("acme").await.assert(201)["tenantCheck"],
        "stale"
    );
    let story = [
        "attempt 1 of 3 failed",
        "attempt 2 of 3 failed",
        "attempt 3 of 3 failed",
        "from CLOSED to OPEN",
    ];
    until("the log tells it", async || {
        story.iter().all(|line| system.log().contains(line))
    })
    .await;
    assert!(story.map(|line| system.log().find(line)).is_sorted());

    let calls = async || {
        system
            .bids
            .meter("http.client.requests?tag=uri:/tenant/{tenantId}")
            .await
    };
    assert_eq!(
        system.post_bid("acme").await.assert(201)["tenantCheck"],
        "stale"
    );
    system
        .post_bid("never-seen")
        .await
        .assert_problem(503, "circuit-open");
    assert_eq!(calls().await, 4.0);

    // The same again with a wait short enough to sit out.
    system.refresh(&SHORT_WAITS.replace("1h", "500ms")).await;
    system
        .bids
        .post(
            "/actuator/circuitbreakers/bidservice",
            json!({ "updateState": "CLOSE" }),
        )
        .await
        .assert(200);
    system.post_bid("acme").await.assert(201);
    system.tell("start", "userservice").await;
    until("the breaker is half-open", async || {
        system.log().contains("from OPEN to HALF_OPEN")
    })
    .await;
    assert_eq!(
        system.post_bid("acme").await.assert(201)["tenantCheck"],
        "live"
    );
    assert_eq!(
        system
            .bids
            .meter("resilience4j.circuitbreaker.state?tag=name:bidservice&tag=state:closed")
            .await,
        1.0
    );
}

#[tokio::test]
async fn no_process_outlives_it_and_the_data_does() {
    let mut system = System::up("").await;
    system.create_tenant("acme").await;
    for (signal, exit_code) in [(Signal::SIGINT, Some(0)), (Signal::SIGKILL, None)] {
        let started = descendants(system.process.id().unwrap()).await;
        assert!(started.len() > 3);
        assert_eq!(system.end_with(signal).await, exit_code);
        wait_until_gone(&started).await;
        let (status, _, error) = finish(&mut gmap(
            system.folder.path(),
            &["stop", "postgres", "--data-dir=data"],
        ))
        .await;
        assert!(
            status == 2 && error.contains("no `gmap up` is running"),
            "{error}"
        );

        system = System::up_in(system.folder, |_| ()).await;
        system.users.get("/tenant/acme").await.assert(200);
    }
}

#[tokio::test]
async fn what_was_killed_stays_down_but_what_crashed_comes_back() {
    let system = System::up("").await;
    system.tell("kill", "userservice").await;
    let processes = descendants(system.process.id().unwrap()).await;
    let (bidservice, _) = processes
        .iter()
        .find(|(_, line)| line.contains("serve bidservice"))
        .unwrap();
    send(Signal::SIGKILL, *bidservice);
    until("it is back", async || {
        system.log().contains("bidservice ended by itself")
            && system.bids.get("/bid").await.status == 200
    })
    .await;
    assert_eq!(system.users.get("/tenant").await.status, 0);

    let (status, _, error) =
        finish(&mut gmap(system.folder.path(), &["up", "--data-dir=data"])).await;
    assert!(
        status == 2 && error.contains("another `gmap up`"),
        "{error}"
    );
}

#[tokio::test]
async fn a_mistake_starts_nothing_and_says_what_to_change() {
    let folder = folder_with(&[(
        "bad.yml",
        "resilience4j.retry.instances.bidservice.maxAttempts: 0",
    )]);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("--userservice-port={}", taken.local_addr().unwrap().port());
    for (flag, advice) in [
        (&*port, "--userservice-port"),
        ("--config=bad.yml", "bad.yml:1"),
        ("--config=no.yml", "no.yml"),
        ("--profile=production", "GMAP_ADMIN_TOKEN"),
        (
            "--profile=prod",
            "choose from default, production, unprotected",
        ),
    ] {
        let (status, _, error) =
            finish(&mut gmap(folder.path(), &["up", "--data-dir=data", flag])).await;
        assert!(status == 2 && error.contains(advice), "{flag}: {error}");
    }
    assert!(!folder.path().join("data/postgres").exists());
}

#[tokio::test]
async fn an_instance_of_a_spring_file_guards_the_lookup_with_only_its_own_policies() {
    let spring = "
        server.port: 1
        app.attempts: 5
        spring.datasource.url: ${UNSET}
        gmap.bids: { maxPending: 5, maxPendng: 6 }
        resilience4j.retry.instances.prices: { max-attempts: '${app.attempts:2}', wait-duration: 20s }
        resilience4j.circuitbreaker.instances.prices.slidingWindowSize: 100
    ";
    let system = System::up_in(folder_with(&[("my.yml", spring)]), |command| {
        _ = command.arg("--instance=prices")
    })
    .await;
    let userservice =
        system.bids.get("/actuator/dependencies").await.assert(200)["dependencies"]["userservice"]
            .take();
    assert_eq!(userservice["pipeline"], "retry(circuit breaker(call))");
    let settings =
        system.bids.get("/actuator/configprops").await.assert(200)["contexts"]["bidservice"]["beans"].take();
    assert_eq!(
        settings["resilience4j"]["properties"]["circuitbreaker.instances.prices.minimumNumberOfCalls"],
        "100"
    );
    assert_eq!(
        settings["gmap"]["properties"]["server.deadline"],
        "145444ms"
    );
    let warnings: Vec<_> = system
        .log()
        .lines()
        .filter(|line| line.contains("unknown key"))
        .map(str::to_owned)
        .collect();
    assert!(
        warnings.len() == 1 && warnings[0].contains("Write `gmap.bids.maxPending`"),
        "{warnings:?}"
    );
}

#[tokio::test]
async fn postgres_is_restarted_while_gmap_start_waits() {
    let system = System::up("").await;
    system.tell("stop", "userservice").await;
    let postmaster = system.postgres().await[0];
    send(Signal::SIGSTOP, postmaster);
    let crash = async {
        until("it waits for Postgres", async || {
            system.users.get("/tenant").await.status == 503
        })
        .await;
        send(Signal::SIGKILL, postmaster);
        until("it serves", async || {
            system.users.get("/tenant").await.status == 200
        })
        .await;
    };
    tokio::join!(system.tell("start", "userservice"), crash);
}

#[tokio::test]
async fn the_users_own_postgres_variables_do_not_reach_the_services() {
    let variables = [
        ("PGOPTIONS", "-c search_path=none -c no_such=1"),
        ("PGHOSTADDR", "127.0.0.2"),
    ];
    let system = System::up_in(folder_with(&[("my.yml", "")]), |command| {
        _ = command.envs(variables)
    })
    .await;
    system.create_tenant("acme").await;
}
