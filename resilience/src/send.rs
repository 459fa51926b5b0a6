//! Sends reqwest's requests through a pipeline.

use std::error::Error as _;
use std::io;

use reqwest::{Request, RequestBuilder, Response};

use crate::classifier::last_result;
use crate::{Classifier, Classify, Error, Failure, FailureKind, HttpClassifier, Pipeline};

impl Pipeline {
    /// Sends `request` through the policies, as [`HttpClassifier`] judges it.
    ///
    /// When the attempts run out, the last response is returned whatever its status. A request with
    /// a streaming body is sent once.
    ///
    /// The policies are done once the response's head has come, so give the client a timeout for
    /// reading the body. Turn its redirects off if a POST can be redirected to another host: a
    /// refused connection there looks like a request that was never sent.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error<reqwest::Error>> {
        let (client, request) = request.build_split();
        let request = request.map_err(Error::Failed)?;
        let send = |request| client.execute(request);
        self.send_with(request, send, HttpClassifier::transport_error)
            .await
    }

    async fn send_with<E, Fut: Future<Output = Result<Response, E>>>(
        &self,
        request: Request,
        send: impl Fn(Request) -> Fut,
        classify: fn(&E) -> Failure<String>,
    ) -> Result<Response, Error<E>> {
        let may_repeat = HttpClassifier.is_safe_to_repeat(&request);
        let is_streamed = request.body().is_some_and(|body| body.as_bytes().is_none());
        let pipeline = if is_streamed {
            &self.without_retry()
        } else {
            self
        };
        let mut original = Some(request);
        let attempt = || {
            let copy = original.as_ref().and_then(Request::try_clone);
            let Some(request) = copy.or_else(|| original.take()) else {
                unreachable!("a pipeline without a retry makes one attempt");
            };
            let answer = send(request);
            async move { self.judge(answer.await, &HttpClassifier, classify) }
        };
        last_result(
            pipeline
                .call()
                .safe_to_repeat(may_repeat)
                .run(attempt)
                .await,
        )
    }
}

impl HttpClassifier {
    /// Why reqwest got no answer. The text leaves the URL out, since it goes to logs and events.
    pub fn transport_error(error: &reqwest::Error) -> Failure<String> {
        let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
        let failure = |kind, text: &str| Failure::new(kind, text.to_owned());
        if let Some(status) = error.status() {
            return failure(
                FailureKind::Http(status.as_u16()),
                &format!("it answered {status}"),
            );
        }
        match (error.is_timeout(), error.is_connect()) {
            (true, true) => failure(FailureKind::SocketTimeout, "no connection in time"),
            (true, false) => failure(FailureKind::SocketTimeout, "no answer in time"),
            (false, true) if causes().any(|cause| cause.to_string() == "dns error") => {
                failure(FailureKind::Connect, "the host name is unknown")
            }
            (false, true) => {
                let cause = causes().find_map(|cause| cause.downcast_ref::<io::Error>());
                let cause = cause.map_or(io::ErrorKind::NotConnected, io::Error::kind);
                failure(FailureKind::Connect, &cause.to_string())
            }
            _ if error.is_builder() => failure(FailureKind::Other, "the request cannot be sent"),
            _ if error.is_redirect() => failure(FailureKind::Other, "its redirects lead nowhere"),
            _ if causes().any(|cause| cause.is::<serde_json::Error>()) => failure(
                FailureKind::Other,
                "the body is not the JSON that was expected",
            ),
            _ => failure(FailureKind::Io, "the connection broke"),
        }
    }
}

impl Classify for reqwest::Error {
    fn kind(&self) -> FailureKind {
        HttpClassifier::transport_error(self).kind
    }
}

impl Classifier<Request, Response> for HttpClassifier {
    fn failure(&self, response: &Response) -> Option<Failure<String>> {
        let status = Some(response.status()).filter(|status| Self::is_outage(*status))?;
        Self::error_status(status, response.headers())
    }

    fn optional_failure(&self, response: &Response) -> Option<Failure<String>> {
        Self::error_status(response.status(), response.headers())
    }

    fn is_safe_to_repeat(&self, request: &Request) -> bool {
        Self::may_repeat(request.method(), request.headers())
    }
}

/// Guards each request as [`Pipeline::send`] does. A refusal or a timeout becomes a middleware
/// error that holds an `Error<reqwest_middleware::Error>`.
#[cfg(feature = "reqwest-middleware")]
#[async_trait::async_trait]
impl reqwest_middleware::Middleware for Pipeline {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut http::Extensions,
        next: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        use reqwest_middleware::Error::{Middleware, Reqwest};
        let extensions = &tokio::sync::Mutex::new(extensions);
        let send = |request| {
            let next = next.clone();
            async move { next.run(request, &mut **extensions.lock().await).await }
        };
        let classify = |error: &reqwest_middleware::Error| match error {
            Reqwest(error) => HttpClassifier::transport_error(error),
            Middleware(error) => Failure::new(FailureKind::Other, error.to_string()),
        };
        let result = self.send_with(request, send, classify).await;
        result.map_err(|error| match error {
            Error::Failed(error) => error,
            ours => reqwest_middleware::Error::middleware(ours),
        })
    }
}
