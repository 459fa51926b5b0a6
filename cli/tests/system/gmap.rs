//! Runs `gmap` as a user would, outside the checkout.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;

use gmap_common::testing::{Api, TestRequest, eventually, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};

pub(crate) const SHORT_WAITS: &str = "
resilience4j:
  retry.instances.bidservice.waitDuration: 50ms
  timelimiter.instances.bidservice.timeoutDuration: 9s
  circuitbreaker.instances.bidservice.waitDurationInOpenState: 1h
";

pub(crate) fn gmap(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gmap"));
    command
        .current_dir(folder)
        .args(arguments)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

/// The exit status, standard output and standard error.
pub(crate) async fn finish(command: &mut Command) -> (i32, String, String) {
    let output = command.output().await.unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

pub(crate) fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

/// A running `gmap up`.
pub(crate) struct System {
    pub(crate) process: Child,
    pub(crate) users: Api,
    pub(crate) bids: Api,
    pub(crate) folder: TempDir,
}

impl System {
    pub(crate) async fn up(yaml: &str) -> Self {
        Self::up_in(folder_with(&[("my.yml", yaml)]), |_| ()).await
    }

    pub(crate) async fn up_in(folder: TempDir, adjust: impl FnOnce(&mut Command)) -> Self {
        let mut system = Self::launch(folder, adjust).await;
        until("gmap is up", async || {
            assert!(
                system.process.try_wait().unwrap().is_none(),
                "{}",
                system.log()
            );
            system.log().contains("GMAP is up")
        })
        .await;
        system
    }

    /// It does not wait for the system to be up.
    pub(crate) async fn launch(folder: TempDir, adjust: impl FnOnce(&mut Command)) -> Self {
        // Every service gets a free port, also one that was added since this was written.
        let (_, help, _) = finish(&mut gmap(folder.path(), &["up", "--help"])).await;
        let flags = help
            .split_whitespace()
            .filter(|word| word.ends_with("-port"));
        let ports: BTreeMap<_, _> = flags
            .map(|flag| (flag, gmap_postgres::free_port().unwrap()))
            .collect();
        let (users, bids) = (ports["--userservice-port"], ports["--bidservice-port"]);
        let mut command = gmap(folder.path(), &["up", "--data-dir=data", "--config=my.yml"]);
        command.args(ports.iter().map(|(flag, port)| format!("{flag}={port}")));
        let log = File::create(folder.path().join("log")).unwrap();
        adjust(command.stdout(log.try_clone().unwrap()).stderr(log));
        Self {
            process: command.spawn().unwrap(),
            users: Api::new(&format!("http://127.0.0.1:{users}/userservice")),
            bids: Api::new(&format!("http://127.0.0.1:{bids}/bidservice")),
            folder,
        }
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub(crate) async fn tell(&self, action: &str, part: &str) {
        let (status, _, error) = finish(&mut gmap(
            self.folder.path(),
            &[action, part, "--data-dir=data"],
        ))
        .await;
        assert_eq!(status, 0, "{error}");
    }

    pub(crate) async fn create_tenant(&self, tenant_id: &str) {
        self.users
            .post("/tenant", json!({ "tenantId": tenant_id }))
            .await
            .assert(201);
    }

    pub(crate) fn post_bid(&self, tenant_id: &str) -> TestRequest {
        self.bids.post(
            "/bid",
            json!({ "bidname": "roof", "tenant": { "tenantId": tenant_id } }),
        )
    }

    /// Reads `yaml` in place of what the system was started with.
    pub(crate) async fn refresh(&self, yaml: &str) {
        fs::write(self.folder.path().join("my.yml"), yaml).unwrap();
        self.bids
            .call("POST", "/actuator/refresh")
            .await
            .assert(200);
    }

    pub(crate) async fn end_with(&mut self, signal: Signal) -> Option<i32> {
        end_with(&mut self.process, signal).await
    }

    /// The ids of Postgres's processes, the postmaster's first.
    pub(crate) async fn postgres(&self) -> Vec<u32> {
        let file = fs::read_to_string(self.folder.path().join("data/postgres/data/postmaster.pid"))
            .unwrap();
        let postmaster = file.lines().next().unwrap().parse().unwrap();
        let children = descendants(postmaster).await.into_iter().map(|(id, _)| id);
        [postmaster].into_iter().chain(children).collect()
    }
}

pub(crate) fn send(signal: Signal, process: u32) {
    // A child of Postgres may have ended since it was listed.
    let _ = kill(Pid::from_raw(process as i32), signal);
}

/// Gives its exit code, once it has ended.
pub(crate) async fn end_with(process: &mut Child, signal: Signal) -> Option<i32> {
    send(signal, process.id().unwrap());
    eventually("it has ended", async || process.try_wait().unwrap())
        .await
        .code()
}

/// The processes below `ancestor`, each with its command line.
pub(crate) async fn descendants(ancestor: u32) -> Vec<(u32, String)> {
    let (all, mut found) = (processes().await, vec![(ancestor, String::new())]);
    let mut at = 0;
    while let Some((parent, _)) = found.get(at).cloned() {
        found.extend(
            all.iter()
                .filter(|process| process.1 == parent)
                .map(|process| (process.0, process.2.clone())),
        );
        at += 1;
    }
    found.split_off(1)
}

pub(crate) async fn wait_until_gone(started: &[(u32, String)]) {
    until("no process is left", async || {
        !processes()
            .await
            .iter()
            .any(|(id, _, line)| started.contains(&(*id, line.clone())))
    })
    .await;
}

/// The id, the parent's id and the command line of each process that is not a zombie.
async fn processes() -> Vec<(u32, u32, String)> {
    let (_, table, _) =
        finish(Command::new("ps").args(["-A", "-o", "pid=,ppid=,stat=,args="])).await;
    let row = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [id, parent, state, ref line @ ..] if !state.starts_with('Z') => {
            Some((id.parse().ok()?, parent.parse().ok()?, line.join(" ")))
        }
        _ => None,
    };
    table.lines().filter_map(row).collect()
}
