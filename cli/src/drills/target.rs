//! The throw-away stack that a drill breaks.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::Result;
use gmap_testing::TestIssuer;
use tempfile::TempDir;

use super::api::{Api, USERSERVICE};
use super::catalog::Drill;
use super::compose::Compose;
use super::setup::Setup;
use crate::stack::{Action, Launch, Output, Stack};

/// Of bidservice's own token. It is short, so that the provider's outage outlasts it.
const TOKEN_LIFE: Duration = Duration::from_secs(4);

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

impl Target {
    /// Starts nothing yet, so that there is something to remove if starting is interrupted.
    pub(super) async fn new(setup: &Setup, drill: Drill, in_containers: bool) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("gmap-drill-").tempdir()?;
        let token = uuid::Uuid::new_v4().to_string();
        let mut variables = setup.overrides.clone();
        if matches!(drill, Drill::Overload | Drill::Stampede) {
            variables.push(("GMAP_THROTTLE_ENABLED".to_owned(), "false".to_owned()));
        }
        if drill == Drill::Overload {
            // A slow write fixes the capacity only if each bid needs one.
            variables.push(("GMAP_BIDS_GROUPCOMMIT".to_owned(), "false".to_owned()));
        }
        let mut forced = forced_settings(setup, drill, &token);
        let mut issuer = None;
        if drill == Drill::IssuerDown {
            let issuer = issuer.insert(TestIssuer::start(TOKEN_LIFE).await);
            forced += &format!(
                "---\n{}{}",
                issuer.settings(),
                issuer.client_settings(USERSERVICE)
            );
        }
        let mut launches: Vec<Launch> = Vec::new();
        for service in &setup.yaml {
            let file = directory.path().join(format!("{}.yml", service.name));
            fs::write(&file, format!("{}---\n{forced}", service.text))?;
            // A container's user must be able to read it; the directory keeps local users out.
            fs::set_permissions(&file, Permissions::from_mode(0o644))?;
            launches.push(Launch {
                name: service.name,
                port: unused_port(&launches)?,
                context_path: service.context_path.clone(),
                flags: vec!["--base-config".into(), file.into()],
                variables: variables.clone(),
                output: Output::File(directory.path().join(format!("{}.log", service.name))),
            });
        }
        fs::set_permissions(directory.path(), Permissions::from_mode(0o700))?;
        let urls = launches
            .iter()
            .map(|launch| (launch.name, launch.url()))
            .collect();
        let mut api = Api::new(urls, token.clone(), setup.deadline)?;
        api.issuer = issuer;
        let parts = if in_containers {
            Parts::Containers(Compose::new(directory.path(), &launches, &token).await?)
        } else {
            Parts::NotStarted(launches)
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
                let postgres_directory = self.directory.path().join("postgres");
                let stack = Stack::start(&postgres_directory, std::mem::take(launches)).await?;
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

/// A free port that none of `launches` is about to take.
fn unused_port(launches: &[Launch]) -> Result<u16> {
    for _ in 0..100 {
        if let Ok(port) = gmap_postgres::free_port()
            && launches.iter().all(|other| other.port != port)
        {
            return Ok(port);
        }
    }
    anyhow::bail!("no port is free")
}

/// What a drill needs whatever is configured, and what keeps it away from the user's own servers.
fn forced_settings(setup: &Setup, drill: Drill, token: &str) -> String {
    // userservice gets bidservice's deadline, or its own could turn a slow answer into a 504.
    let deadline = setup.deadline.as_millis();
    let shedding = if drill == Drill::Overload && setup.is_users_instance {
        "gmap.shedding.enabled: true"
    } else {
        ""
    };
    format!(
        r#"
gmap.role: all
management.server.port: ""
gmap.server.shutdownDelay: 0
gmap.admin.token: {token}
gmap.server.deadline: {deadline}
gmap.faults.enabled: true
gmap.statsd.enabled: false
gmap.throttle.address.hard: "off"
gmap.userservice.url: ${{USERSERVICE_URL}}
gmap.userservice.oauth: {{ clientId: "", clientSecret: "", tokenUri: "", scope: "gmap:lookup" }}
gmap.auth.tenantClaim: tenant
spring.security.oauth2.resourceserver.jwt: {{ issuer-uri: "", jwk-set-uri: "", audiences: "" }}
gmap.jobs.schedules.refresh-tenant-copies.cron: "-"
{shedding}
"#
    )
}
