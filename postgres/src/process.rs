//! The server's process, tied to the life of this one.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Runs the server, and shuts it down when standard input closes. That happens however this
/// process ends, `kill -9` included. The shell exits when the server does.
///
/// A server that is frozen or stuck gets an immediate shutdown after 3s, which loses no commit, and
/// in which it kills its own children after 5s. After 12s it is killed itself.
pub(crate) const SCRIPT: &str = r#"exec 8<&0
"$0" -D "$HERE/data" "$@" 8<&- &
server=$!
(
    read -r _ <&8
    for second in 0 1 2 3 4 5 6 7 8 9 10 11 12; do
        case $second in
            0) kill -INT "$server"; kill -CONT "$server" ;;
            3) kill -QUIT "$server" ;;
            12) kill -KILL "$server" ;;
        esac
        sleep 1
    done
) 2>/dev/null &
watcher=$!
wait "$server"
kill "$watcher" 2>/dev/null"#;

pub(crate) struct Process {
    shell: Child,
    pid_file: PathBuf,
}

impl Process {
    pub(crate) fn spawn(mut command: Command, pid_file: PathBuf) -> Result<Self> {
        // A group of its own, so that Ctrl-C reaches it only after the services have stopped.
        let shell = command
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .context("cannot start Postgres")?;
        Ok(Self { shell, pid_file })
    }

    pub(crate) fn is_alive(&mut self) -> bool {
        matches!(self.shell.try_wait(), Ok(None))
    }

    pub(crate) fn end_with(mut self, signal: Signal) -> Result<()> {
        if !self.is_alive() {
            return Ok(());
        }
        let text = std::fs::read_to_string(&self.pid_file)?;
        let first_line = text.lines().next().unwrap_or_default();
        let pid = first_line.parse().ok().filter(|pid| *pid > 1);
        let pid = pid.context("postmaster.pid holds no process id")?;
        Ok(kill(Pid::from_raw(pid), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes standard input first.
        let _ = self.shell.wait();
    }
}
