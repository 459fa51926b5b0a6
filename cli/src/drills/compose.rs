//! A drill's stack as containers, in a Compose project of its own.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::process::Command;

use super::api::{Api, retry_for};
use crate::services::checkout;
use crate::stack::{Action, Launch, POSTGRES};

/// A first build compiles everything.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3600);
const READY_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Compose {
    /// The program, and the arguments that select the project.
    command: Vec<OsString>,
    ports: Vec<(&'static str, u16)>,
    /// Looked up before the drill. Asking Compose takes a second, which would delay the outage.
    container_ids: HashMap<&'static str, String>,
}

impl Compose {
    pub(super) async fn new(directory: &Path, launches: &[Launch], token: &str) -> Result<Self> {
        let root =
            checkout().context("--compose builds the images, so run it in a checkout of GMAP")?;
        docker(&["info"])
            .await
            .context("--compose needs a running Docker engine")?;
        let has_plugin = docker(&["compose", "version"]).await.is_ok();

        let overrides = directory.join("compose.json");
        std::fs::write(
            &overrides,
            compose_overrides(directory, launches, token).to_string(),
        )?;
        let project = format!("gmap-drill-{}", &uuid::Uuid::new_v4().to_string()[..8]);
        let mut command: Vec<OsString> = if has_plugin {
            vec!["docker".into(), "compose".into()]
        } else {
            vec!["docker-compose".into()]
        };
        command.extend([
            "-p".into(),
            project.into(),
            "-f".into(),
            root.join("docker-compose.yml").into(),
            "-f".into(),
            overrides.into(),
        ]);
        let ports = launches
            .iter()
            .map(|launch| (launch.name, launch.port))
            .collect();
        Ok(Self {
            command,
            ports,
            container_ids: HashMap::new(),
        })
    }

    pub(super) async fn start(&mut self, api: &Api) -> Result<()> {
        // One by one, or Compose without buildx compiles the shared stage for all images at once.
        for (name, _) in &self.ports {
            self.run(&["build", &container(name)]).await?;
        }
        self.run(&["up", "--detach"]).await?;
        for part in self.ports.iter().map(|(name, _)| *name).chain([POSTGRES]) {
            let id = self
                .run(&["ps", "--all", "--quiet", &container(part)])
                .await?;
            self.container_ids.insert(part, id.trim().to_owned());
        }
        for (name, _) in &self.ports {
            wait_until_ready(api, name).await?;
        }
        Ok(())
    }

    pub(super) async fn act(&self, action: Action, part: &str, api: &Api) -> Result<()> {
        let verb = match action {
            Action::Start => "start",
            Action::Stop => "stop",
            Action::Kill => "kill",
            Action::Freeze => "pause",
            Action::Thaw => "unpause",
        };
        // Through Docker itself, which is quicker and does not wait for other containers' health.
        let id = self
            .container_ids
            .get(part)
            .with_context(|| format!("{part} has no container"))?;
        docker(&[verb, id]).await?;
        match action {
            Action::Start if part == POSTGRES => {
                let is_ready = ["exec", "-T", POSTGRES, "pg_isready", "--host=127.0.0.1"];
                retry_for(READY_TIMEOUT, async || self.run(&is_ready).await.map(drop)).await
            }
            Action::Start => wait_until_ready(api, part).await,
            _ => Ok(()),
        }
    }

    pub(super) async fn remove(&self) {
        // It fails unless something is frozen.
        let _ = self.run(&["unpause"]).await;
        if let Err(error) = self
            .run(&["down", "--volumes", "--rmi", "local", "--timeout", "2"])
            .await
        {
            eprintln!("gmap: the drill's containers may still be there: {error:#}");
        }
    }

    async fn run(&self, arguments: &[&str]) -> Result<String> {
        let (program, selection) = self.command.split_first().context("no command")?;
        let mut command = Command::new(program);
        command.args(selection);
        // The compose file would pass on the user's own identity provider and secrets.
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("SPRING_SECURITY_") || text.starts_with("GMAP_USERSERVICE_") {
                command.env_remove(name);
            }
        }
        for (name, port) in &self.ports {
            command.env(format!("{}_PORT", name.to_uppercase()), port.to_string());
        }
        output_of(command, arguments).await
    }
}

/// A Compose file that gives each service the drill's configuration and variables.
fn compose_overrides(directory: &Path, launches: &[Launch], token: &str) -> Value {
    let mut file = json!({ "services": {} });
    for launch in launches {
        let config = directory.join(format!("{}.yml", launch.name));
        let volume = format!("{}:/drill.yml:ro", config.display());
        let mut environment = json!({
            "SPRING_CONFIG_LOCATION": "/drill.yml",
            "SPRING_PROFILES_ACTIVE": "",
            "GMAP_ADMIN_TOKEN": token,
            "OTEL_SDK_DISABLED": "true",
        });
        for (name, value) in &launch.variables {
            // Compose would take a single dollar for the start of a variable.
            environment[name] = value.replace('$', "$$").into();
        }
        file["services"][container(launch.name)] =
            json!({ "volumes": [volume], "environment": environment });
    }
    file
}

async fn docker(arguments: &[&str]) -> Result<String> {
    output_of(Command::new("docker"), arguments).await
}

async fn output_of(mut command: Command, arguments: &[&str]) -> Result<String> {
    command.args(arguments).stdin(Stdio::null());
    // In a group of its own, so that a second Ctrl-C does not cut the clean-up short.
    let child = command
        .process_group(0)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let child = child
        .with_context(|| format!("cannot run {}", command.as_std().get_program().display()))?;
    let mut group = ProcessGroup(child.id());
    let output = tokio::time::timeout(COMMAND_TIMEOUT, child.wait_with_output()).await??;
    group.0 = None;
    ensure!(
        output.status.success(),
        "`{}` failed:\n{}",
        arguments.join(" "),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Kills an abandoned command and its Compose plugin, which would go on starting containers.
struct ProcessGroup(Option<u32>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(id) = self.0 {
            let _ = killpg(Pid::from_raw(id as i32), Signal::SIGKILL);
        }
    }
}

fn container(part: &str) -> String {
    if part == POSTGRES {
        part.to_owned()
    } else {
        format!("{part}-app")
    }
}

async fn wait_until_ready(api: &Api, service: &str) -> Result<()> {
    let ready = retry_for(READY_TIMEOUT, async || {
        api.get(service, "/actuator/health/readiness").await
    })
    .await;
    ready
        .map(drop)
        .with_context(|| format!("{service} is not ready in time"))
}
