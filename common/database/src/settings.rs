//! `DATABASE_URL`, and the keys under `gmap.database`.

use std::time::Duration;

use gmap_core::config::{ConfigError, Section, TIMEOUTS};
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;

pub(crate) struct DatabaseSettings {
    pub(crate) options: PgConnectOptions,
    pub(crate) reads: u32,
    pub(crate) writes: u32,
    pub(crate) writes_per_tenant: usize,
    pub(crate) jobs: u32,
    pub(crate) max_wait: Duration,
}

impl DatabaseSettings {
    pub(crate) fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let options = connect_options(root)?;
        let section = root.section("gmap.database");
        let writes = section.within("writes", 16, 1..=1000)?;
        Ok(Self {
            options,
            reads: section.within("reads", 8, 1..=1000)?,
            writes,
            writes_per_tenant: section.within(
                "writesPerTenant",
                (writes as usize * 3 / 4).max(1),
                1..=1000,
            )?,
            jobs: section.within("jobs", 4, 1..=1000)?,
            max_wait: section.within("maxWait", Duration::from_secs(2), TIMEOUTS)?,
        })
    }
}

fn connect_options(root: &Section<'_>) -> Result<PgConnectOptions, ConfigError> {
    let invalid = |problem: String| ConfigError::new("DATABASE_URL", problem);
    let malformed = || {
        invalid("expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, percent-encoded".to_owned())
    };
    let url = root
        .secret("database.url")?
        .filter(|url| url.starts_with("postgres"));
    let url = url.and_then(|url| url.parse().ok()).ok_or_else(malformed)?;
    let options = PgConnectOptions::from_url(&url).map_err(|_| malformed())?;
    // sqlx would report a missing file as a failure to connect.
    for (key, file) in url.query_pairs() {
        if ["sslrootcert", "sslcert", "sslkey"].contains(&&*key) && !file.starts_with("-----") {
            std::fs::File::open(&*file)
                .map_err(|error| invalid(format!("cannot read the {key} `{file}`: {error}")))?;
        }
    }
    // PgBouncer refuses a connection that sets `extra_float_digits`, and floats are exact without it.
    Ok(options.extra_float_digits(None).disable_statement_logging())
}
