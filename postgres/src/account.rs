//! Who the server runs as. Postgres refuses to run as root, so root uses another account for it.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{Uid, User};

/// The borrowed user and group; `None` unless this process is root.
pub(crate) struct Account(Option<(u32, u32)>);

impl Account {
    pub(crate) fn for_directory(directory: &Path) -> Result<Self> {
        if !Uid::effective().is_root() {
            return Ok(Self(None));
        }
        let owner = fs::metadata(directory)?;
        if owner.uid() != 0 {
            return Ok(Self(Some((owner.uid(), owner.gid()))));
        }
        let user = ["postgres", "nobody"]
            .into_iter()
            .find_map(|name| User::from_name(name).ok().flatten());
        let user = user.context(
            "Postgres cannot run as root, and there is no `postgres` or `nobody` account",
        )?;
        let account = Self(Some((user.uid.as_raw(), user.gid.as_raw())));
        account.make_owner_of(directory)?;
        Ok(account)
    }

    /// The password in `file`, made on first use. Only the account can read it.
    pub(crate) fn password(&self, file: &Path) -> Result<String> {
        if let Ok(password) = fs::read_to_string(file)
            && !password.is_empty()
        {
            return Ok(password.trim().to_owned());
        }
        let password = uuid::Uuid::new_v4().simple().to_string();
        let mut new = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(file)?;
        new.write_all(password.as_bytes())?;
        new.sync_all()?;
        self.make_owner_of(file)?;
        Ok(password)
    }

    /// Runs `script` in `sh` as the account, with `program` as `$0` and `directory` as `$HERE`.
    pub(crate) fn shell(&self, directory: &Path, script: &str, program: &Path) -> Result<Command> {
        let mut command = Command::new("/bin/sh");
        // The account may be unable to enter the directory's parents, such as /root. So it gets
        // the directory already open, as descriptor 9, and reaches it through /proc.
        command
            .arg("-c")
            .arg(format!("exec 9<&1 >/dev/null\n{script}"))
            .arg(program)
            .stdout(File::open(directory)?);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("LC_ALL", "C")
            .env("HERE", directory)
            .current_dir("/");
        if let Some((user, group)) = self.0 {
            command.uid(user).gid(group);
            if cfg!(target_os = "linux") {
                command.env("HERE", "/proc/self/fd/9");
            }
        }
        Ok(command)
    }

    fn make_owner_of(&self, path: &Path) -> Result<()> {
        let (user, group) = self.0.unzip();
        chown(path, user, group)
            .with_context(|| format!("cannot hand {} to Postgres", path.display()))
    }
}
