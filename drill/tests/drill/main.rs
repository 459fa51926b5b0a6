#![cfg(test)]

mod expectations;
mod format;
mod proxy;
mod recorded;
mod simulation;

use std::path::Path;

use gmap_drill::output::Terminal;
use gmap_drill::simulate::{Guards, loader, simulate};
use gmap_drill::{Outcome, Scenario, live};
use tokio::net::TcpListener;

fn scenario(text: &str) -> Scenario {
    Scenario::parse(Path::new("my.yml"), text.to_owned()).unwrap()
}

fn simulated(scenario: &Scenario, seed: u64) -> Outcome {
    let guards = Guards::load(scenario, &loader(scenario, None)).unwrap();
    simulate(scenario, &guards, seed).unwrap()
}

async fn drilled(text: &str, until: impl Future<Output = ()>) -> anyhow::Result<Outcome> {
    live::drill(
        &scenario(text),
        1,
        Terminal {
            results_are_json: true,
        },
        until,
    )
    .await
}

/// The promises that did not hold.
fn broken(outcome: &Outcome) -> Vec<&str> {
    let broken = outcome.promises.iter().filter(|promise| !promise.held);
    broken.map(|promise| promise.promise.as_str()).collect()
}

/// Gives the URL at which `routes` are served.
async fn serve(routes: axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is linked anyway"
)]
fn http() -> reqwest::ClientBuilder {
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}
