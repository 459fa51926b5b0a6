//! The throw-away stack that a drill breaks.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gmap_common::internal::plain_http;
use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;

use super::catalog::Drill;
use super::compose::Compose;
use super::setup::Setup;
use crate::stack::{Action, Launch, Output, Stack};

pub(super) const USERSERVICE: &str = userservice::SERVICE.name;
pub(super) const BIDSERVICE: &str = bidservice::SERVICE.name;

pub(super) struct Target {
    pub(super) api: Api,
    parts: Parts,
    directory: TempDir,
}

enum Parts {
    NotStarted(Vec<Launch>),
    Processes(Box<Stack>),
    Containers(Compose),
}

/// The stack's services, as a client sees them.
#[derive(Clone)]
pub(super) struct Api {
    http: reqwest::Client,
    urls: BTreeMap<&'static str, String>,
    token: String,
}

impl Target {
    /// Starts nothing yet, so that there is something to remove if starting is interrupted.
    pub(super) async fn new(setup: &Setup, drill: Drill, in_containers: bool) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("gmap-drill-").tempdir()?;
        let token = uuid::Uuid::new_v4().to_string();
        let mut variables = setup.overrides.clone();
        variables.extend(
            (drill == Drill::Overload)
                .then(|| ("GMAP_THROTTLE_ENABLED".to_owned(), "false".to_owned())),
        );
        let mut launches: Vec<Launch> = Vec::new();
        for service in &setup.yaml {
            let file = directory.path().join(format!("{}.yml", service.name));
            fs::write(
                &file,
                format!(
                    "{}---\n{}",
                    service.text,
                    forced_settings(setup, drill, &token)
                ),
            )?;
            // A container's user must be able to read it; the directory keeps local users out.
            fs::set_permissions(&file, Permissions::from_mode(0o644))?;
            let ports = std::iter::repeat_with(gmap_postgres::free_port);
            let port = ports
                .take(100)
                .flatten()
                .find(|port| launches.iter().all(|other| other.port != *port));
            launches.push(Launch {
                name: service.name,
                port: port.context("no port is free")?,
                context_path: service.context_path.clone(),
                flags: vec!["--base-config".into(), file.into()],
                variables: variables.clone(),
                output: Output::Apart(directory.path().join(format!("{}.log", service.name))),
            });
        }
        fs::set_permissions(directory.path(), Permissions::from_mode(0o700))?;
        let api = Api::new(
            launches
                .iter()
                .map(|launch| (launch.name, launch.url()))
                .collect(),
            token,
            setup.deadline,
        )?;
        let parts = match in_containers {
            true => Parts::Containers(Compose::new(directory.path(), &launches, &api.token).await?),
            false => Parts::NotStarted(launches),
        };
        Ok(Self {
            api,
            parts,
            directory,
        })
    }

    pub(super) async fn start(&mut self) -> Result<()> {
        match &mut self.parts {
            Parts::NotStarted(launches) => {
                let stack = Stack::start(
                    &self.directory.path().join("postgres"),
                    std::mem::take(launches),
                )
                .await?;
                self.parts = Parts::Processes(Box::new(stack));
            }
            Parts::Containers(compose) => compose.start(&self.api).await?,
            Parts::Processes(_) => {}
        }
        Ok(())
    }

    pub(super) async fn act(&mut self, action: Action, part: &str) -> Result<()> {
        match &mut self.parts {
            Parts::Processes(stack) => stack.act(action, part).await,
            Parts::Containers(compose) => compose.act(action, part, &self.api).await,
            Parts::NotStarted(_) => anyhow::bail!("the stack is not running"),
        }
    }

    pub(super) async fn remove(mut self) {
        match &mut self.parts {
            Parts::Processes(stack) => stack.shut_down().await,
            Parts::Containers(compose) => compose.remove().await,
            Parts::NotStarted(_) => {}
        }
    }
}

/// What a drill needs whatever is configured, and what keeps it away from the user's own servers.
fn forced_settings(setup: &Setup, drill: Drill, token: &str) -> String {
    // bidservice's deadline is userservice's too, which otherwise could turn a slow answer into a 504.
    let deadline = setup.deadline.as_millis();
    let shedding = if drill == Drill::Overload && setup.is_users_instance {
        "gmap.shedding.enabled: true"
    } else {
        ""
    };
    format!(
        r#"
gmap.role: all
gmap.admin.token: {token}
gmap.server.deadline: {deadline}
gmap.faults.enabled: true
gmap.statsd.enabled: false
gmap.throttle.address.hard: "off"
gmap.userservice.url: ${{USERSERVICE_URL}}
gmap.jobs.schedules.refresh-tenant-copies.cron: "-"
{shedding}
"#
    )
}

impl Api {
    pub(super) fn new(
        urls: BTreeMap<&'static str, String>,
        token: String,
        deadline: Duration,
    ) -> Result<Self> {
        let http = plain_http()
            .pool_idle_timeout(Duration::from_secs(5))
            .timeout(deadline + Duration::from_secs(5));
        Ok(Self {
            http: http.build()?,
            urls,
            token,
        })
    }

    pub(super) fn request(
        &self,
        method: Method,
        service: &str,
        path: &str,
    ) -> reqwest::RequestBuilder {
        let url = self.urls.get(service).map_or("", String::as_str);
        self.http
            .request(method, format!("{url}{path}"))
            .bearer_auth(&self.token)
    }

    /// For the drill's own business, which must succeed.
    pub(super) async fn call(
        &self,
        method: Method,
        service: &str,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value> {
        let request = self.request(method, service, path);
        let response = body
            .iter()
            .fold(request, |request, body| request.json(body))
            .send()
            .await?;
        let (status, text) = (response.status(), response.text().await?);
        ensure!(
            status.is_success(),
            "{service} answered {status} to {path}: {text}"
        );
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }

    pub(super) async fn get(&self, service: &str, path: &str) -> Result<Value> {
        self.call(Method::GET, service, path, None).await
    }
}

/// Tries `attempt` until it succeeds, and gives its last error once `limit` has passed.
pub(super) async fn persist<T>(
    limit: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let end = tokio::time::Instant::now() + limit;
    loop {
        match attempt().await {
            Err(_) if tokio::time::Instant::now() < end => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            result => return result,
        }
    }
}
