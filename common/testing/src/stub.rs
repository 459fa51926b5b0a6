//! A server that answers as a test tells it to, and remembers what it was asked.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::TcpListener;

type Behaviour = Box<dyn Fn(Request) -> BoxFuture<'static, Response> + Send>;

/// A server that answers as it is told to.
#[derive(Clone)]
pub struct Stub {
    /// Where it listens.
    pub url: String,
    behaviour: Arc<Mutex<Behaviour>>,
    seen: Arc<Mutex<Vec<Seen>>>,
}

/// One request that a stub got.
#[derive(Debug, Clone)]
pub struct Seen {
    /// Its path and query.
    pub uri: String,
    /// Its headers.
    pub headers: HeaderMap,
    /// Tells connections apart.
    pub peer: SocketAddr,
}

impl Stub {
    /// At first it answers `{}` to everything.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let empty: Behaviour = Box::new(|_| async { "{}".into_response() }.boxed());
        let stub = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            behaviour: Arc::new(Mutex::new(empty)),
            seen: Arc::default(),
        };
        let served = stub.clone();
        let router = axum::Router::new().fallback(move |ConnectInfo(peer), request: Request| {
            served.seen.lock().push(Seen {
                uri: request.uri().to_string(),
                headers: request.headers().clone(),
                peer,
            });
            served.behaviour.lock()(request)
        });
        tokio::spawn(
            axum::serve(
                listener,
                router.into_make_service_with_connect_info::<SocketAddr>(),
            )
            .into_future(),
        );
        stub
    }

    /// From now on, `behaviour` makes each answer.
    pub fn answer<F>(&self, behaviour: impl Fn(Request) -> F + Send + 'static)
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        *self.behaviour.lock() =
            Box::new(move |request| behaviour(request).map(IntoResponse::into_response).boxed());
    }

    /// From now on, this is the answer.
    pub fn always(&self, response: impl IntoResponse + Clone + Send + 'static) {
        self.answer(move |_| std::future::ready(response.clone()));
    }

    /// From now on, it never answers.
    pub fn hang(&self) {
        self.answer(|_| std::future::pending::<()>());
    }

    /// The requests so far.
    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    /// How many those are.
    pub fn calls(&self) -> usize {
        self.seen.lock().len()
    }
}
