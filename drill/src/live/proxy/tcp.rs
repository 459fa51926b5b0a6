//! Passes bytes on. A call is the service speaking first, or again after the dependency has.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use hyper::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::state::{Connection, Ending};
use crate::scenario::{Breakage, Fault};

const BUFFER_BYTES: usize = 16 << 10;

/// The `HOST:PORT` of `tcp://HOST:PORT`.
pub(super) fn address(url: &str) -> Result<String> {
    let address = url
        .parse::<Uri>()
        .ok()
        .and_then(|uri| Some(format!("{}:{}", uri.host()?, uri.port_u16()?)));
    address.context("proxy: expected a host and a port, such as tcp://127.0.0.1:5432")
}

pub(super) async fn serve(
    service: &mut TcpStream,
    connection: &Connection,
    address: &str,
) -> Ending {
    let shared = &connection.shared;
    // In some protocols the server speaks first, so a new connection must hang too.
    if shared.fault().and_then(|fault| fault.breakage()) == Some(Breakage::Hang) {
        shared.count_call();
        return Ending::Silence;
    }
    let mut upstream = match TcpStream::connect(address).await {
        Ok(upstream) => upstream,
        Err(error) => {
            shared.count_call();
            shared.note_upstream_error(&error);
            return Ending::Reset;
        }
    };
    let _ = upstream.set_nodelay(true);
    let (mut from_service, mut to_service) = service.split();
    let (mut from_upstream, mut to_upstream) = upstream.split();
    let is_services_turn = AtomicBool::new(true);

    let calls = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let length = match from_service.read(&mut buffer).await {
                Ok(0) => break,
                Ok(length) => length,
                Err(_) => return Ending::Gone,
            };
            let is_new_call = is_services_turn.swap(false, Relaxed);
            let fault = if is_new_call {
                shared.count_call()
            } else {
                shared.fault()
            };
            match fault.as_deref() {
                Some(Fault::Broken(Breakage::Hang)) => return Ending::Silence,
                Some(Fault::Broken(_)) => return Ending::Reset,
                Some(Fault::Degraded(details)) if is_new_call => {
                    tokio::time::sleep(details.slow.unwrap_or_default().0).await
                }
                _ => {}
            }
            if to_upstream.write_all(&buffer[..length]).await.is_err() {
                return Ending::Reset;
            }
        }
        // The dependency may still have something to say.
        let _ = to_upstream.shutdown().await;
        std::future::pending().await
    };
    let replies = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let length = match from_upstream.read(&mut buffer).await {
                Ok(0) => return Ending::Close,
                Ok(length) => length,
                Err(_) => return Ending::Reset,
            };
            is_services_turn.store(true, Relaxed);
            if to_service.write_all(&buffer[..length]).await.is_err() {
                return Ending::Gone;
            }
        }
    };
    tokio::select! {
        ending = calls => ending,
        ending = replies => ending,
    }
}
