//! One service as a child process.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gmap_common::client::plain_http;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::Instant;

use super::Action;
use crate::say;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Launch {
    pub(crate) name: &'static str,
    pub(crate) port: u16,
    pub(crate) context_path: String,
    /// For `gmap serve`.
    pub(crate) flags: Vec<OsString>,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) output: Output,
}

pub(crate) enum Output {
    /// To this terminal, each line under the service's name. The service gets this environment.
    Terminal,
    /// To a file. The service gets nothing of this environment.
    Apart(PathBuf),
}

impl Launch {
    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.context_path)
    }
}

pub(super) struct ServiceProcess {
    launch: Launch,
    /// `None` once it was stopped or killed. The child ends when its standard input closes.
    running: Option<(Child, Option<ChildStdin>)>,
}

impl ServiceProcess {
    pub(super) fn spawn(launch: Launch) -> Result<Self> {
        Ok(Self { running: Some(spawn(&launch)?), launch })
    }

    pub(super) fn name(&self) -> &'static str {
        self.launch.name
    }

    pub(super) fn failure(&mut self) -> Option<ExitStatus> {
        self.exit_status().filter(|status| !status.success())
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.running.as_mut()?.0.try_wait().ok().flatten()
    }

    /// A start returns once the health route `probe` is up.
    pub(super) async fn act(&mut self, action: Action, probe: &str) -> Result<()> {
        match action {
            Action::Start => {
                if self.running.is_none() || self.exit_status().is_some() {
                    super::check_port(self.launch.name, self.launch.port)?;
                    self.running = Some(spawn(&self.launch)?);
                }
                return self.wait_for(probe).await;
            }
            Action::Freeze => self.signal(Signal::SIGSTOP),
            Action::Thaw => self.signal(Signal::SIGCONT),
            Action::Stop | Action::Kill => {
                self.signal(if action == Action::Stop { Signal::SIGTERM } else { Signal::SIGKILL });
                self.signal(Signal::SIGCONT);
                if let Some((mut child, _input)) = self.running.take()
                    && tokio::time::timeout(STOP_TIMEOUT, child.wait()).await.is_err()
                {
                    child.kill().await?;
                }
            }
        }
        Ok(())
    }

    fn signal(&self, signal: Signal) {
        if let Some(id) = self.running.as_ref().and_then(|(child, _)| child.id()) {
            let _ = kill(Pid::from_raw(id as i32), signal);
        }
    }

    pub(super) async fn wait_for(&mut self, probe: &str) -> Result<()> {
        let http = plain_http().timeout(Duration::from_secs(2)).build()?;
        let (name, url, began) =
            (self.name(), format!("{}/actuator/health/{probe}", self.launch.url()), Instant::now());
        while !http.get(&url).send().await.is_ok_and(|response| response.status().is_success()) {
            if let Some(status) = self.exit_status() {
                bail!("{name} did not start ({status}){}", self.end_of_log());
            }
            ensure!(began.elapsed() < START_TIMEOUT, "{name} is not ready in time{}", self.end_of_log());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    fn end_of_log(&self) -> String {
        let Output::Apart(file) = &self.launch.output else { return String::new() };
        format!(": {}", std::fs::read_to_string(file).unwrap_or_default().lines().last().unwrap_or_default())
    }
}

fn spawn(launch: &Launch) -> Result<(Child, Option<ChildStdin>)> {
    // On Linux this still works after a rebuild has replaced the file.
    let own_image = Some(PathBuf::from("/proc/self/exe")).filter(|path| path.exists());
    let mut command = Command::new(own_image.map_or_else(std::env::current_exe, Ok)?);
    match &launch.output {
        Output::Terminal => command.stdout(Stdio::piped()).stderr(Stdio::piped()),
        Output::Apart(file) => {
            let log = OpenOptions::new().create(true).append(true).open(file)?;
            command.env_clear().stdout(log.try_clone()?).stderr(log)
        }
    };
    command
        .arg0("gmap")
        .args(["serve", launch.name])
        .args(&launch.flags)
        .envs(launch.variables.iter().cloned());
    command.env("SERVER_ADDRESS", "127.0.0.1").env("SERVER_PORT", launch.port.to_string());
    // In a group of its own, so that Ctrl-C reaches only this process, which stops the parts in order.
    command.process_group(0).stdin(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot start {}", launch.name))?;
    child.stdout.take().into_iter().for_each(|output| relay(launch.name, output));
    child.stderr.take().into_iter().for_each(|output| relay(launch.name, output));
    let input = child.stdin.take();
    Ok((child, input))
}

fn relay(name: &'static str, output: impl AsyncRead + Unpin + Send + 'static) {
    tokio::spawn(async move {
        let mut lines = BufReader::new(output).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            say!("{name:<11} | {line}");
        }
    });
}
