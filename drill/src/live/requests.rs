//! The requests that a drill sends to the user's service.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{Request, Uri};
use nix::errno::Errno;
use uuid::Uuid;

use super::message::{HttpClient, body_text, client, header_map, root_cause};
use super::variables::Variables;
use crate::engine::{Client, Ticket};
use crate::record::Answer;
use crate::scenario::Load;

const PATIENCE: Duration = Duration::from_secs(15);

/// One request with its placeholders filled, but for `{n}` and `{uuid}`.
pub(super) struct Requests {
    http: HttpClient<Full<Bytes>>,
    method: &'static str,
    url: String,
    headers: Vec<(String, String)>,
    body: String,
    timeout: Option<Duration>,
    pub(super) patience: Duration,
}

impl Requests {
    pub(super) fn new(load: &Load, variables: &Variables) -> Result<Self> {
        let [(method, url)] = load.targets()[..] else {
            bail!(
                "load: a drill needs a URL to send to, such as `get: http://127.0.0.1:8500/checkout`"
            );
        };
        let key = format!("load.{}", method.to_lowercase());
        let mut requests = Self::get(&key, variables.fill(&key, url)?)?;
        requests.method = method;
        requests.body = variables.fill(
            "load.body",
            &load.body.as_ref().map(body_text).unwrap_or_default(),
        )?;
        requests.timeout = load.timeout.map(|timeout| timeout.0);
        for (name, value) in &load.headers {
            let value = variables.fill_secret(&format!("load.headers.{name}"), value)?;
            requests.headers.push((name.clone(), value));
        }
        requests.build(0).context("load")?;
        Ok(requests)
    }

    /// `key` says where `url` stands, for an error.
    pub(super) fn get(key: &str, url: String) -> Result<Self> {
        let requests = Self {
            http: client(url.starts_with("https:"))?,
            method: "GET",
            url,
            headers: Vec::new(),
            body: String::new(),
            timeout: None,
            patience: PATIENCE,
        };
        let is_http = |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        ensure!(
            requests.uri().is_ok_and(is_http),
            "{key}: expected an http:// or https:// URL, with no spaces"
        );
        Ok(requests)
    }

    fn uri(&self) -> Result<Uri> {
        Ok(self.build(0)?.uri().clone())
    }

    /// As `HOST:PORT`.
    pub(super) fn address(&self) -> Result<String> {
        let uri = self.uri()?;
        let default_port = if uri.scheme_str() == Some("https") {
            443
        } else {
            80
        };
        Ok(format!(
            "{}:{}",
            uri.host().unwrap_or_default(),
            uri.port_u16().unwrap_or(default_port)
        ))
    }

    fn build(&self, number: u64) -> Result<Request<Full<Bytes>>> {
        let (number, uuid) = ((number + 1).to_string(), Uuid::new_v4().to_string());
        let fill = |text: &str| text.replace("{n}", &number).replace("{uuid}", &uuid);
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (name.clone(), fill(value)));
        let mut request = Request::builder()
            .method(self.method)
            .uri(fill(&self.url))
            .body(fill(&self.body).into())?;
        *request.headers_mut() = header_map(headers, &self.body)?;
        Ok(request)
    }

    /// The status, once the whole body has come.
    pub(super) async fn exchange(&self, number: u64) -> Result<u16> {
        let response = self.http.request(self.build(number)?).await?;
        let status = response.status().as_u16();
        let mut body = response.into_body();
        while body.frame().await.transpose()?.is_some() {}
        Ok(status)
    }
}

impl Client for Requests {
    fn patience(&self) -> Duration {
        self.patience
    }

    async fn request(self: Arc<Self>, ticket: Ticket) {
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        match tokio::time::timeout(timeout, self.exchange(ticket.number)).await {
            Ok(Ok(status)) => ticket.answer(Answer::of_status(status)),
            Ok(Err(error)) if is_out_of_sockets(&error) => ticket.mark_late(),
            _ => {}
        }
    }
}

/// That is the sender's failure, not the service's.
fn is_out_of_sockets(error: &anyhow::Error) -> bool {
    let code = root_cause(error.as_ref())
        .downcast_ref::<io::Error>()
        .and_then(io::Error::raw_os_error);
    matches!(
        code.map(Errno::from_raw),
        Some(Errno::EMFILE | Errno::ENFILE | Errno::EADDRNOTAVAIL)
    )
}
