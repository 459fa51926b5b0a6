//! A test's client.

use std::time::Duration;

use axum::http::HeaderMap;
use futures_util::future::BoxFuture;
use serde_json::Value;

use gmap_core::error::{PROBLEM_JSON, PROBLEM_TYPE_PREFIX};

/// A client for one base URL.
#[derive(Clone)]
pub struct Api {
    /// That URL.
    pub url: String,
    http: reqwest::Client,
}

/// A request; await it to send it.
#[must_use]
pub struct TestRequest(reqwest::RequestBuilder);

/// An answer, read whole.
#[derive(Debug)]
pub struct TestResponse {
    /// 0 if no answer came.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body, or why no answer came.
    pub text: String,
    /// `null` if it is not JSON.
    pub body: Value,
}

impl Api {
    /// It keeps no connections.
    pub fn new(url: &str) -> Self {
        let http = gmap_http::client::plain_http().timeout(Duration::from_secs(60));
        // A connection that is kept could be closed by the server just as it is used again.
        Self {
            url: url.to_owned(),
            http: http.pool_max_idle_per_host(0).build().unwrap(),
        }
    }

    /// A request with any method.
    pub fn call(&self, method: &str, path: &str) -> TestRequest {
        TestRequest(
            self.http
                .request(method.parse().unwrap(), format!("{}{path}", self.url)),
        )
    }

    /// A `GET`.
    pub fn get(&self, path: &str) -> TestRequest {
        self.call("GET", path)
    }

    /// A `POST` of JSON.
    pub fn post(&self, path: &str, body: Value) -> TestRequest {
        TestRequest(self.call("POST", path).0.json(&body))
    }

    /// A `PUT` of JSON.
    pub fn put(&self, path: &str, body: Value) -> TestRequest {
        TestRequest(self.call("PUT", path).0.json(&body))
    }

    /// A `DELETE`.
    pub fn delete(&self, path: &str) -> TestRequest {
        self.call("DELETE", path)
    }

    /// The value or count of a meter, such as `gmap.requests.shed?tag=priority:lists`; 0 if there is none.
    pub async fn meter(&self, name: &str) -> f64 {
        self.get(&format!("/actuator/metrics/{name}")).await.body["measurements"][0]["value"]
            .as_f64()
            .unwrap_or(0.0)
    }
}

impl TestRequest {
    /// Adds a header.
    pub fn header(self, name: &str, value: &str) -> Self {
        Self(self.0.header(name, value))
    }

    /// Adds a bearer token.
    pub fn token(self, token: &str) -> Self {
        Self(self.0.bearer_auth(token))
    }

    /// Sets the body.
    pub fn body(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self(self.0.body(bytes.into()))
    }

    /// For an answer that is read as it comes.
    pub async fn stream(self) -> reqwest::Response {
        self.0.send().await.unwrap()
    }

    /// Sends it in the background.
    pub fn spawn(self) -> tokio::task::JoinHandle<TestResponse> {
        tokio::spawn(self.into_future())
    }
}

impl IntoFuture for TestRequest {
    type Output = TestResponse;
    type IntoFuture = BoxFuture<'static, TestResponse>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (status, headers, text) = match self.0.send().await {
                Ok(response) => (
                    response.status().as_u16(),
                    response.headers().clone(),
                    response.text().await.unwrap_or_default(),
                ),
                Err(error) => (0, HeaderMap::new(), format!("{error:?}")),
            };
            TestResponse {
                status,
                headers,
                body: serde_json::from_str(&text).unwrap_or_default(),
                text,
            }
        })
    }
}

impl TestResponse {
    /// Asserts the status, and gives the body.
    #[track_caller]
    pub fn assert(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.body.clone()
    }

    /// Asserts that this is a problem of this status and type, and gives its detail.
    #[track_caller]
    pub fn assert_problem(&self, status: u16, problem_type: &str) -> String {
        assert_eq!(
            self.assert(status)["type"],
            format!("{PROBLEM_TYPE_PREFIX}{problem_type}"),
            "{}",
            self.text
        );
        assert_eq!(self.header("content-type"), PROBLEM_JSON);
        assert_eq!(
            self.headers.contains_key("retry-after"),
            status == 429 || status == 503
        );
        self.body["detail"].as_str().unwrap().to_owned()
    }

    /// Empty if it is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }
}
