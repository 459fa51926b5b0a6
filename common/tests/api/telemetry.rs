use std::time::Duration;

use tokio::net::UdpSocket;

use crate::sample::start;

/// Receives until a line that starts with each of `wanted` has come, and gives all lines.
async fn statsd_lines(yaml: &str, wanted: &[&str]) -> Vec<String> {
    let server = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let port = server.local_addr().unwrap().port();
    let service = start(&format!(
        "gmap.statsd: {{ enabled: true, port: {port}, interval: 200ms, env: qa, hostName: a.b.c, {yaml} }}"
    ))
    .await;
    let (mut lines, mut packet) = (Vec::<String>::new(), [0; 2048]);
    let receive = async {
        while !wanted
            .iter()
            .all(|start| lines.iter().any(|line| line.starts_with(start)))
        {
            service.get("/things/1").await.assert(200);
            lines.extend(
                std::iter::from_fn(|| {
                    let length = server.try_recv(&mut packet).ok()?;
                    Some(
                        String::from_utf8_lossy(&packet[..length])
                            .lines()
                            .map(str::to_owned)
                            .collect::<Vec<_>>(),
                    )
                })
                .flatten(),
            );
        }
    };
    assert!(
        tokio::time::timeout(Duration::from_secs(60), receive)
            .await
            .is_ok(),
        "{lines:#?}"
    );
    lines
}

#[tokio::test]
async fn statsd_gets_plain_buckets_under_the_prefix() {
    let lines = statsd_lines(
        "",
        &[
            "qa.sample.all.a-b-c.logs.ERROR:",
            "qa.sample.all.a-b-c.http.server.requests.200.mean:",
        ],
    )
    .await;
    for line in &lines {
        let (value, kind) = line
            .split_once(':')
            .and_then(|(_, rest)| rest.split_once('|'))
            .unwrap();
        assert!(
            value.parse::<f64>().is_ok()
                && ["c", "g", "ms"].contains(&kind)
                && !line.contains("things"),
            "{line}"
        );
    }
    statsd_lines(
        "perRoute: true, shortHostName: true, serverType: web",
        &["qa.sample.web.a.http.server.requests.GET.things-id.200.count:"],
    )
    .await;
}
