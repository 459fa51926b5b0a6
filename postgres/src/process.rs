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
    frozen: Vec<Pid>,
}

impl Process {
    pub(crate) fn spawn(mut command: Command, pid_file: PathBuf) -> Result<Self> {
        // A group of its own, so that Ctrl-C reaches it only after the services have stopped.
        let shell = command
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .context("cannot start Postgres")?;
        Ok(Self {
            shell,
            pid_file,
            frozen: Vec::new(),
        })
    }

    pub(crate) fn is_alive(&mut self) -> bool {
        matches!(self.shell.try_wait(), Ok(None))
    }

    pub(crate) fn end_with(mut self, signal: Signal) -> Result<()> {
        if !self.is_alive() {
            return Ok(());
        }
        Ok(kill(self.postmaster()?, signal)?)
    }

    /// Halts the server and these children of it, until [`thaw`](Self::thaw) or the end.
    pub(crate) fn freeze(&mut self, children: impl Iterator<Item = Pid>) -> Result<()> {
        self.frozen = [self.postmaster()?].into_iter().chain(children).collect();
        for process in &self.frozen {
            // It may have ended since it was listed.
            let _ = kill(*process, Signal::SIGSTOP);
        }
        Ok(())
    }

    pub(crate) fn thaw(&mut self) {
        for process in self.frozen.drain(..).rev() {
            let _ = kill(process, Signal::SIGCONT);
        }
    }

    fn postmaster(&self) -> Result<Pid> {
        let text = std::fs::read_to_string(&self.pid_file)?;
        let first_line = text.lines().next().unwrap_or_default();
        process_id(first_line).context("postmaster.pid holds no process id")
    }
}

/// Never one that stands for a group of processes.
pub(crate) fn process_id(text: &str) -> Option<Pid> {
    text.parse().ok().filter(|id| *id > 1).map(Pid::from_raw)
}

impl Drop for Process {
    fn drop(&mut self) {
        self.thaw();
        // Waiting closes standard input first.
        let _ = self.shell.wait();
    }
}
