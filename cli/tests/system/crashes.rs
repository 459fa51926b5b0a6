//! A bid that was acknowledged exists exactly once and reaches a final check, whatever is killed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures_util::future::join_all;
use gmap_common::testing::{eventually, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::gmap::{SHORT_WAITS, System, descendants, send, wait_until_gone};

#[tokio::test]
async fn acknowledged_bids_survive_kill_9_and_a_postgres_crash() {
    let system = System::up(SHORT_WAITS).await;
    for tenant in 0..4 {
        system.create_tenant(&format!("tenant-{tenant}")).await;
    }
    // Two tenants get stale bids, and two pending ones.
    system.post_bid("tenant-0").await.assert(201);
    system.post_bid("tenant-1").await.assert(201);
    system.tell("stop", "userservice").await;

    let (is_over, count) = (AtomicBool::new(false), AtomicUsize::new(0));
    let client = async |number: usize| {
        let mut acknowledged = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            let name = format!("bid-{number}-{}", acknowledged.len());
            let bid = json!({ "bidname": name, "tenant": { "tenantId": format!("tenant-{}", number % 4) } });
            let send = || {
                system
                    .bids
                    .post("/bid", bid.clone())
                    .header("idempotency-key", &name)
                    .header("prefer", "respond-async")
            };
            let answer = eventually("the bid is acknowledged", async || {
                Some(send().await).filter(|answer| ![0, 503, 504].contains(&answer.status))
            })
            .await;
            assert!([201, 202].contains(&answer.status), "{}", answer.text);
            acknowledged.push((name, answer.body["id"].clone()));
            count.fetch_add(1, Ordering::Relaxed);
        }
        acknowledged
    };
    let havoc = async {
        let more_bids = async || {
            let before = count.load(Ordering::Relaxed);
            until("bids are flowing", async || {
                count.load(Ordering::Relaxed) > before + 50
            })
            .await;
        };
        for part in ["bidservice", "postgres", "bidservice", "postgres"] {
            more_bids().await;
            system.tell("kill", part).await;
            system.tell("start", part).await;
        }
        more_bids().await;
        is_over.store(true, Ordering::Relaxed);
    };
    let (acknowledged, ()) = tokio::join!(join_all((0..8).map(client)), havoc);

    let first_pending = async || {
        system
            .bids
            .get("/bid?tenantCheck=pending&limit=1")
            .await
            .assert(200)["items"][0]
            .clone()
    };
    assert!(first_pending().await.is_object());
    system.tell("start", "userservice").await;
    until("none is pending", async || first_pending().await.is_null()).await;

    let (mut stored, mut after) = (BTreeMap::new(), json!("2"));
    while let Value::String(cursor) = after {
        let mut page = system
            .bids
            .get(&format!("/bid?limit=500&after={cursor}"))
            .await
            .assert(200);
        for bid in page["items"].as_array().unwrap() {
            assert!(
                bid["tenantCheck"] == "live" || bid["tenantCheck"] == "stale",
                "{bid}"
            );
            assert_eq!(
                stored.insert(
                    bid["bidname"].as_str().unwrap().to_owned(),
                    bid["id"].clone()
                ),
                None,
                "doubled: {bid}"
            );
        }
        after = page["next"].take();
    }
    assert_eq!(stored, BTreeMap::from_iter(acknowledged.concat()));
}

#[tokio::test]
async fn ctrl_c_stops_gmap_up_while_postgres_is_frozen() {
    let mut system = System::up("").await;
    system.create_tenant("acme").await;
    let started = descendants(system.process.id().unwrap()).await;
    system
        .postgres()
        .await
        .into_iter()
        .for_each(|process| send(Signal::SIGSTOP, process));
    assert_eq!(system.end_with(Signal::SIGINT).await, Some(0));
    wait_until_gone(&started).await;
    System::up_in(system.folder, |_| ())
        .await
        .users
        .get("/tenant/acme")
        .await
        .assert(200);
}
