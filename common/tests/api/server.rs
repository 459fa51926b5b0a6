use gmap_common::testing::{TestService, until};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::sample::{start, start_with_stub};

async fn open(service: &TestService, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(service.running.address).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

async fn read_until_closed(mut socket: TcpStream) -> String {
    let mut text = String::new();
    let _ = tokio::time::timeout(
        std::time::Duration::from_secs(12),
        socket.read_to_string(&mut text),
    )
    .await
    .expect("it stayed open");
    text
}

#[tokio::test]
async fn the_frameworks_own_errors_are_problems() {
    let service = start("").await;
    let post = |body: &[u8]| {
        service
            .call("POST", "/things")
            .header("content-type", "application/json")
            .body(body)
    };
    service
        .get("/nothing")
        .await
        .assert_problem(404, "no-such-route");
    let wrong_method = service.delete("/things").await;
    wrong_method.assert_problem(405, "method-not-allowed");
    assert!(wrong_method.header("allow").contains("POST"));
    service
        .call("POST", "/things")
        .body("{}")
        .await
        .assert_problem(415, "unsupported-media-type");
    post(&vec![b' '; 3 << 20])
        .await
        .assert_problem(413, "body-too-large");
    for body in [
        &b"{"[..],
        b"",
        b"[]",
        b"{} x",
        b"{\"a\":\"\xff\"}",
        &b"{\"a\":".repeat(5000),
    ] {
        post(body).await.assert_problem(400, "invalid-request");
    }
    assert_eq!(
        post("\u{feff}{\"a\":\r\n1}".as_bytes()).await.assert(200),
        json!({ "a": 1 })
    );
}

#[tokio::test]
async fn a_panic_is_one_500() {
    let service = start("").await;
    assert!(
        !service
            .get("/panic")
            .await
            .assert_problem(500, "internal")
            .contains("a bug")
    );
    service.get("/things").await.assert(200);
    assert_eq!(service.meter("gmap.requests.in.flight").await, 0.0);
}

#[tokio::test]
async fn a_background_task_that_keeps_dying_is_restarted_and_then_escalates() {
    let service = start("sample.hasBrokenTask: true").await;
    until("it escalates", async || service.has_escalated()).await;
    assert_eq!(
        service.meter("gmap.tasks.restarts?tag=task:broken").await,
        4.0
    );
    assert!(service.running.shut_down().await.is_err());
}

#[tokio::test]
async fn the_id_the_trace_and_what_is_left_of_the_deadline_are_passed_on() {
    let (service, other) = start_with_stub("").await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let answer = service
        .get("/other/x")
        .header("x-request-id", "mine")
        .header("traceparent", trace)
        .header("x-timeout-ms", "20000")
        .await;
    assert_eq!(answer.header("x-request-id"), "mine");
    let made_up = service
        .get("/other/x")
        .header("x-timeout-ms", "99999999999999999999999")
        .await;

    let header = |call: usize, name: &str| {
        other.seen()[call].headers[name]
            .to_str()
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        [header(0, "x-request-id"), header(0, "traceparent")],
        ["mine", trace]
    );
    assert_eq!(header(1, "x-request-id"), made_up.header("x-request-id"));
    assert_eq!(header(1, "traceparent").len(), trace.len());
    assert!((9_000..=18_001).contains(&header(0, "x-timeout-ms").parse().unwrap()));
    assert!((18_002..=27_001).contains(&header(1, "x-timeout-ms").parse().unwrap()));
}

#[tokio::test]
async fn an_expired_request_does_no_work() {
    let (service, other) = start_with_stub("").await;
    service
        .get("/things")
        .header("x-timeout-ms", "0")
        .await
        .assert_problem(504, "deadline-exceeded");
    service
        .get("/other/x")
        .header("x-timeout-ms", "0")
        .await
        .assert(504);
    assert!(
        service
            .get("/other/x")
            .header("x-timeout-ms", "-5")
            .await
            .assert_problem(400, "invalid-request")
            .starts_with("X-Timeout-Ms")
    );
    assert_eq!(other.calls(), 0);
}

#[tokio::test]
async fn a_client_that_hangs_up_stops_its_retries() {
    let (service, other) = start_with_stub(
        "gmap.server.deadline: 1h\nresilience4j.retry.instances.sample.waitDuration: 10m",
    )
    .await;
    other.always(axum::http::StatusCode::INTERNAL_SERVER_ERROR);
    let socket = open(&service, "GET /other/x HTTP/1.1\r\nhost: x\r\n\r\n").await;
    until("the first attempt is made", async || other.calls() == 1).await;
    assert_eq!(service.meter("gmap.client.in.progress").await, 1.0);
    drop(socket);
    until("the call is given up", async || {
        service.meter("gmap.client.in.progress").await == 0.0
    })
    .await;
}

#[tokio::test]
async fn slow_clients_are_closed_and_take_no_place_meanwhile() {
    let service =
        start("gmap.server.slowClientTimeout: 1s\ngmap.shedding: { lists: 1, writes: 1 }").await;
    let mut slow = Vec::new();
    for _ in 0..50 {
        let headers = open(&service, "GET /things HTTP/1.1\r\nhos").await;
        slow.push((
            headers,
            open(
                &service,
                "POST /things HTTP/1.1\r\nhost: x\r\ncontent-length: 99\r\n\r\n{",
            )
            .await,
        ));
    }
    service.get("/things").await.assert(200);
    for (headers, body) in slow {
        read_until_closed(headers).await;
        assert!(read_until_closed(body).await.starts_with("HTTP/1.1 408"));
    }
}

#[tokio::test]
async fn connections_past_the_cap_are_closed_at_once() {
    let service = start("gmap.server: { maxConnections: 3, slowClientTimeout: 1h }").await;
    let mut held = Vec::new();
    until("the cap is reached", async || {
        held.push(open(&service, "GET").await);
        service.get("/things").await.status == 0
    })
    .await;
    assert!(held.len() <= 3);
    drop(held);
    until("there is room again", async || {
        service.get("/things").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn shutdown_lets_a_running_request_finish_and_ends_event_streams() {
    let (service, other) =
        start_with_stub("resilience4j.circuitbreaker.instances.sample: {}").await;
    other.answer(|_| crate::sample::answer_after(500));
    let mut stream = service
        .get("/actuator/streamcircuitbreakerevents")
        .stream()
        .await;
    let running = service.get("/other/x").spawn();
    until("the call is under way", async || other.calls() == 1).await;
    service.running.shut_down().await.unwrap();
    running.await.unwrap().assert(200);
    while stream.chunk().await.unwrap().is_some() {}
}

#[tokio::test]
async fn a_page_on_another_site_changes_nothing() {
    let service = start("gmap.server.allowedHosts: gmap.example.com").await;
    let own = format!("http://{}", service.running.address);
    for (headers, status) in [
        (vec![("origin", "http://other.example")], 403),
        (vec![("origin", "null")], 403),
        (
            vec![
                ("origin", "http://127.0.0.1:1"),
                ("sec-fetch-site", "same-site"),
            ],
            403,
        ),
        (
            vec![
                ("origin", "http://rebound.example"),
                ("host", "rebound.example"),
                ("sec-fetch-site", "same-origin"),
            ],
            403,
        ),
        (
            vec![
                ("origin", "http://gmap.example.com"),
                ("host", "gmap.example.com"),
            ],
            200,
        ),
        (vec![("origin", &own)], 200),
        (vec![], 200),
    ] {
        for path in ["/things", "/actuator/refresh"] {
            let call = headers
                .iter()
                .fold(service.post(path, json!({})), |call, (name, value)| {
                    call.header(name, value)
                });
            assert_eq!(call.await.status, status, "{path} {headers:?}");
        }
    }
}

#[tokio::test]
async fn large_answers_that_nobody_reads_hold_bounded_memory() {
    let service = start("gmap.server.slowClientTimeout: 1h").await;
    let mut unread = Vec::new();
    for status in ["200", "200", "503"] {
        let (mut socket, mut head) = (
            open(&service, "GET /large HTTP/1.1\r\nhost: x\r\n\r\n").await,
            [0; 12],
        );
        socket.read_exact(&mut head).await.unwrap();
        assert_eq!(&head[9..], status.as_bytes());
        unread.push(socket);
    }
    drop(unread);
    until("there is room again", async || {
        service.get("/large").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn a_slow_body_does_not_use_up_the_deadline() {
    let (service, other) = start_with_stub("gmap.server.deadline: 2s").await;
    let head = "PUT /other/x HTTP/1.1\r\nhost: x\r\nconnection: close\r\ncontent-length: 2\r\n\r\n";
    let mut socket = open(&service, head).await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    socket.write_all(b"{}").await.unwrap();
    assert!(read_until_closed(socket).await.starts_with("HTTP/1.1 200"));
    assert_eq!(other.calls(), 1);
}

#[tokio::test]
async fn a_head_of_over_64_kib_gets_431() {
    let service = start("").await;
    for (bytes, status) in [
        (65_000, "200"),
        (66_000, "431"),
        (114_000, "431"),
        (3_000_000, "431"),
    ] {
        let head = format!(
            "GET /things HTTP/1.1\r\nhost: x\r\nx: {}\r\n\r\n",
            "x".repeat(bytes)
        );
        let answer = read_until_closed(open(&service, &head).await).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")),
            "{bytes}: {answer}"
        );
    }
}

#[tokio::test]
async fn heads_and_bodies_that_are_being_read_share_one_budget() {
    let service = start("gmap.server.slowClientTimeout: 1h").await;
    let padding = " ".repeat(1_000_000);
    let unfinished =
        format!("POST /things HTTP/1.1\r\nhost: x\r\ncontent-length: 1000001\r\n\r\n{padding}");
    let large_head = format!("GET /things HTTP/1.1\r\nx: {}", "x".repeat(60_000));
    let mut held = Vec::new();
    // 32 of the first fill the 32 MiB but for what 9 of the second take.
    for (request, count) in [(&unfinished, 32), (&large_head, 40)] {
        for _ in 0..count {
            held.push(open(&service, request).await);
        }
    }
    let refusals = held.iter_mut().map(|socket| {
        Box::pin(async {
            let mut answer = String::new();
            socket.read_to_string(&mut answer).await.map(|_| answer)
        })
    });
    let refusal = tokio::time::timeout(
        std::time::Duration::from_secs(60),
        futures_util::future::select_all(refusals),
    );
    let answer = refusal.await.unwrap().0.unwrap();
    assert!(
        answer.starts_with("HTTP/1.1 503") && answer.contains("problem:overloaded"),
        "{answer}"
    );
    service.post("/things", json!({})).await.assert(200);

    drop(held);
    let large = json!({ "padding": padding });
    until("there is room again", async || {
        service.post("/things", large.clone()).await.status == 200
    })
    .await;
    for _ in 0..40 {
        service.post("/things", large.clone()).await.assert(200);
    }
}
