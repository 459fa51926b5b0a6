//! Reaches the database for the first time, and brings its schema up to date.

use std::time::Duration;

use sqlx::migrate::{Migrate, MigrateError, Migrator};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor, PgConnection};
use tokio::time::{Instant, timeout};

use crate::connections::CONNECT_TIMEOUT;
use crate::error::DbError;
use gmap_core::tasks::TaskError;

/// Long enough to index a large table, or to wait for the replica that does.
pub(crate) const MIGRATION_TIMEOUT: Duration = Duration::from_secs(3600);
const LOOK_TIMEOUT: Duration = Duration::from_secs(10);
const COMPLAIN_EVERY: Duration = Duration::from_secs(5);

/// Writes nothing if the schema is up to date, so that a service can start on a standby.
pub(crate) async fn migrate(
    options: &PgConnectOptions,
    mut migrator: Migrator,
) -> Result<(), TaskError> {
    let no_answer =
        |_| TaskError::Outage("Postgres stopped answering during the migrations".to_owned());
    let mut connection = wait_for_connection(options).await?;
    let look = is_up_to_date(&mut connection, &migrator);
    if !timeout(LOOK_TIMEOUT, look).await.map_err(no_answer)? {
        // During a rolling upgrade, an older replica may restart on the newer schema.
        migrator.set_ignore_missing(true).set_locking(false);
        let apply = async {
            // Replicas take turns, under a lock that ends with its connection.
            connection.execute("SELECT pg_advisory_lock(1, 1)").await?;
            migrator.run_direct(None, &mut connection, false).await
        };
        timeout(MIGRATION_TIMEOUT, apply)
            .await
            .map_err(no_answer)?
            .map_err(task_error)?;
    }
    let _ = timeout(LOOK_TIMEOUT, connection.close()).await;
    Ok(())
}

/// Waits for as long as Postgres is away, but not for what waiting cannot cure.
async fn wait_for_connection(options: &PgConnectOptions) -> Result<PgConnection, TaskError> {
    let mut next_complaint = Instant::now();
    loop {
        let cause = match timeout(CONNECT_TIMEOUT, options.connect()).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error)) => match tls_advice(&error) {
                Some(advice) => return Err(TaskError::Fault(format!("{advice} ({error})"))),
                None => error.to_string(),
            },
            Err(_) => "no answer".to_owned(),
        };
        if Instant::now() >= next_complaint {
            tracing::warn!("waiting for Postgres: {cause}");
            next_complaint = Instant::now() + COMPLAIN_EVERY;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn is_up_to_date(connection: &mut PgConnection, migrator: &Migrator) -> bool {
    // On an empty database this fails, and the migrator then meets any other cause itself.
    let applied = connection
        .list_applied_migrations(&migrator.table_name)
        .await
        .unwrap_or_default();
    let mut wanted = migrator
        .iter()
        .filter(|migration| migration.migration_type.is_up_migration());
    wanted.all(|wanted| {
        applied
            .iter()
            .any(|applied| applied.version == wanted.version && applied.checksum == wanted.checksum)
    })
}

fn tls_advice(error: &sqlx::Error) -> Option<&'static str> {
    use rustls::CertificateError::{BadSignature, UnknownIssuer};
    let cause = match error {
        sqlx::Error::Io(cause) => cause,
        sqlx::Error::Tls(_) => {
            return Some("TLS to Postgres cannot be set up; check `sslmode` and the certificates");
        }
        _ => return None,
    };
    match cause.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => Some(
            "Postgres's certificate is from an unknown authority; \
             add that authority's certificate to DATABASE_URL, as `sslrootcert=FILE`",
        ),
        rustls::Error::InvalidCertificate(_) => {
            Some("Postgres's certificate is not valid for this host or this date")
        }
        _ => None,
    }
}

fn task_error(error: MigrateError) -> TaskError {
    match error {
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => {
            DbError::from(error).into()
        }
        error => TaskError::Fault(error.to_string()),
    }
}
