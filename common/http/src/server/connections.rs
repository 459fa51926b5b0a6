//! Accepts connections, and closes those that are too slow or too many.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{HeaderValue, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::read_budget::{Account, Charged, ReadBudget};
use super::settings::ServerSettings;
use gmap_core::Core;
use gmap_core::error::{PROBLEM_JSON, PROBLEM_TYPE_PREFIX};
use gmap_core::lifecycle::Lifecycle;

/// How long a client that was refused may go on sending.
const LINGER: Duration = Duration::from_secs(2);
const MAX_HEAD_BYTES: usize = 64 * 1024;

/// Raises the limit on open files, whose usual 1,024 is far below the cap on connections.
pub fn allow_many_sockets() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(1 << 20).max(soft), hard);
    }
}

pub(super) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    allow_many_sockets();
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Accepts until shutdown. Each connection is a task that shutdown waits for.
pub(super) async fn serve(
    listener: TcpListener,
    router: Router,
    settings: Arc<ServerSettings>,
    core: Core,
) {
    let slots = Arc::new(Semaphore::new(settings.max_connections));
    let budget = ReadBudget::new(MAX_HEAD_BYTES + settings.max_body_bytes, &core.meters);
    let lifecycle = core.lifecycle();
    let stopping = lifecycle.stopping();
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let Ok(slot) = Arc::clone(&slots).try_acquire_owned() else {
            continue;
        };
        let connection = Connection {
            peer,
            router: router.clone(),
            account: budget.open_account(),
            patience: settings.slow_client_timeout,
            stopping: lifecycle.stopping(),
            lifecycle: lifecycle.clone(),
        };
        lifecycle.track(async move {
            connection.serve(stream).await;
            drop(slot);
        });
    }
}

struct Connection {
    peer: SocketAddr,
    router: Router,
    account: Arc<Account>,
    patience: Duration,
    stopping: CancellationToken,
    lifecycle: Lifecycle,
}

impl Connection {
    async fn serve(self, mut stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        // Boxed, so that its memory is free again while a refused client lingers.
        let conversation = Box::pin(self.converse(&mut stream));
        let refusal = match self
            .account
            .overdrawn
            .run_until_cancelled(conversation)
            .await
        {
            None => out_of_memory(),
            // hyper has answered a head that is too large or not HTTP.
            Some(Err(error)) if error.is_parse() => String::new(),
            Some(_) => return,
        };
        self.account.settle();
        let _ = tokio::time::timeout(LINGER, refuse(stream, &refusal)).await;
    }

    /// When the client hangs up, hyper drops the handler's future, which ends its retries and queries.
    async fn converse(&self, stream: &mut TcpStream) -> hyper::Result<()> {
        let (reader, writer) = stream.split();
        let reader = Charged {
            reader,
            account: Arc::clone(&self.account),
        };
        let mut writer = TimeoutWriter::new(writer);
        writer.set_timeout(Some(self.patience));
        let stream = TokioIo::new(Box::pin(tokio::io::join(reader, writer)));

        let service = hyper::service::service_fn(|mut request: hyper::Request<_>| async {
            let has_large_head = self.account.is_large();
            request.extensions_mut().insert(Arc::clone(&self.account));
            if hyper::body::Body::is_end_stream(request.body()) {
                self.account.note_arrival();
            }
            request.extensions_mut().insert(ConnectInfo(self.peer));
            let Ok(mut response) = self.router.clone().oneshot(request).await;
            self.account.settle();
            // hyper would keep the buffer that a large head took, outside the budget. And a client
            // that is told to reconnect now cannot meet the connection as it closes later.
            if has_large_head || self.lifecycle.is_draining() {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(self.patience)
            .max_header_size(MAX_HEAD_BYTES);
        http.max_buf_size(2 * MAX_HEAD_BYTES);
        let mut connection = pin!(http.serve_connection(stream, service));
        match self.stopping.run_until_cancelled(connection.as_mut()).await {
            Some(ended) => ended,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    }
}

/// Written without hyper, which cannot answer a request whose head is incomplete.
fn out_of_memory() -> String {
    let problem = serde_json::json!({
        "type": format!("{PROBLEM_TYPE_PREFIX}overloaded"),
        "title": "Service Unavailable",
        "status": 503,
        "detail": "too many large requests are arriving",
        "requestId": null,
    })
    .to_string();
    format!(
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: {PROBLEM_JSON}\r\nretry-after: 1\r\n\
         connection: close\r\ncontent-length: {}\r\n\r\n{problem}",
        problem.len()
    )
}

/// Reads on after the refusal, since a client that is still sending would see only a reset.
async fn refuse(mut stream: TcpStream, refusal: &str) -> io::Result<()> {
    stream.write_all(refusal.as_bytes()).await?;
    let _ = stream.shutdown().await;
    let mut discarded = vec![0; 2048];
    while stream.read(&mut discarded).await? > 0 {}
    Ok(())
}
