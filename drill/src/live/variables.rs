//! Fills in a scenario's placeholders, and keeps what they stood for out of its output.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Result, anyhow};

/// Shorter values, such as `true` or a port, are no secrets, and hiding them would garble a log.
pub(super) const MIN_SECRET_LENGTH: usize = 6;

#[derive(Default)]
pub(super) struct Variables {
    /// Such as `pricing.url`.
    addresses: BTreeMap<String, String>,
    secrets: RefCell<Vec<String>>,
}

impl Variables {
    pub(super) fn add_dependency(&mut self, name: &str, scheme: &str, mut address: SocketAddr) {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        self.addresses
            .insert(format!("{name}.url"), format!("{scheme}://{address}"));
        self.addresses
            .insert(format!("{name}.host"), address.ip().to_string());
        self.addresses
            .insert(format!("{name}.port"), address.port().to_string());
    }

    /// `key` says where `text` stands, for an error.
    pub(super) fn fill(&self, key: &str, text: &str) -> Result<String> {
        let lookup = |name: &str| {
            let variable = || std::env::var(name).ok().inspect(|value| self.hide(value));
            self.addresses.get(name).cloned().or_else(variable)
        };
        gmap_properties::fill(text, &lookup).map_err(|problem| anyhow!("{key}: {problem}"))
    }

    /// For the value of a header or a variable.
    pub(super) fn fill_secret(&self, key: &str, text: &str) -> Result<String> {
        let value = self.fill(key, text)?;
        if !self.addresses.values().any(|address| *address == value) {
            self.hide(&value);
            // The token of `Bearer TOKEN`, and the password in a URL.
            self.hide(value.rsplit(' ').next().unwrap_or_default());
            let login = value.split_once('@').map_or("", |(login, _)| login);
            self.hide(login.rsplit(':').next().unwrap_or_default());
        }
        Ok(value)
    }

    /// Fills only the addresses. The shell fills the variables, so that their values stay text.
    pub(super) fn fill_command(&self, command: &str) -> String {
        let mut command = command.to_owned();
        for (name, value) in &self.addresses {
            command = command.replace(&format!("${{{name}}}"), value);
        }
        command
    }

    fn hide(&self, value: &str) {
        if value.len() >= MIN_SECRET_LENGTH {
            self.secrets.borrow_mut().push(value.to_owned());
        }
    }

    pub(super) fn mask(&self, text: &str) -> String {
        let mut secrets = self.secrets.borrow().clone();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.iter().fold(text.to_owned(), |text, secret| {
            text.replace(secret, "******")
        })
    }
}
