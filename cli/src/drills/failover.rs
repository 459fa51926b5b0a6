//! `postgres-failover`: the replicated Postgres of deploy/failover, and three ways to lose its primary.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gmap_drill::engine::Recorder;
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};
use tokio::time::{sleep, timeout};

use super::api::retry_for;
use super::docker::{Project, docker};

/// For an election, and for a node to catch up.
const PATIENCE: Duration = Duration::from_secs(180);
/// How long the bids are watched on a new primary, before the old one comes back.
const WATCH: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Loss {
    Kill,
    Freeze,
    Switchover,
}

/// One change of primary. Its times are seconds since the drill began.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Failover {
    pub(super) loss: Loss,
    pub(super) began: f64,
    /// When a new connection through HAProxy first committed on the new primary.
    pub(super) reachable: f64,
}

impl Failover {
    /// The time in which its bids are judged.
    pub(super) fn watched(&self) -> Range<f64> {
        self.began..self.reachable + WATCH.as_secs_f64()
    }
}

pub(super) struct Cluster {
    pub(super) project: Project,
    port: u16,
    password: String,
}

impl Cluster {
    pub(super) async fn new(directory: &Path, port: u16) -> Result<Self> {
        let published =
            json!({ "services": { "postgres": { "ports": [format!("127.0.0.1:{port}:5432")] } } });
        let file = "deploy/failover/compose.yml";
        let mut project = Project::new("postgres-failover", file, &published, directory).await?;
        let password = uuid::Uuid::new_v4().to_string();
        project
            .variables
            .push(("DB_PASSWORD".to_owned(), password.clone()));
        Ok(Self {
            project,
            port,
            password,
        })
    }

    /// Where `role` connects to the database of its own name.
    pub(super) fn url(&self, role: &str) -> String {
        let Self { port, password, .. } = self;
        format!("postgres://{role}:{password}@127.0.0.1:{port}/{role}?sslmode=disable")
    }

    pub(super) async fn start(&self) -> Result<()> {
        // One first, or Compose without buildx would install the same packages four times.
        self.project.run(&["build", "etcd"]).await?;
        self.project.run(&["up", "--detach", "postgres"]).await?;
        self.replicated_primary().await.map(drop)
    }

    /// Returns once the old primary is the synchronous standby of the new one.
    pub(super) async fn lose_primary(&self, loss: Loss, recorder: &Recorder) -> Result<Failover> {
        let primary = self
            .project
            .container_id(&self.replicated_primary().await?)
            .await?;
        let old_timeline = retry_for(PATIENCE, async || self.timeline().await).await?;
        let began = recorder.now();
        let fault = async {
            match loss {
                Loss::Kill => docker(&["kill", &primary]).await,
                Loss::Freeze => docker(&["pause", &primary]).await,
                Loss::Switchover => self.patronictl(&["switchover", "--force"]).await,
            }
        };
        let takeover = retry_for(PATIENCE, async || {
            ensure!(
                self.timeline().await? != old_timeline,
                "no other node took over"
            );
            Ok(recorder.now())
        });
        let (_, reachable) = tokio::try_join!(fault, takeover)?;
        sleep(WATCH).await;
        match loss {
            Loss::Kill => _ = docker(&["start", &primary]).await?,
            Loss::Freeze => _ = docker(&["unpause", &primary]).await?,
            Loss::Switchover => {}
        }
        self.replicated_primary().await?;
        Ok(Failover {
            loss,
            began,
            reachable,
        })
    }

    /// Commits on the primary, and gives its timeline, which each promotion changes.
    async fn timeline(&self) -> Result<String> {
        let commit = async {
            let mut db = PgConnection::connect(&self.url("postgres")).await?;
            let query = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8), txid_current()";
            let (timeline, _): (String, i64) = sqlx::query_as(query).fetch_one(&mut db).await?;
            db.close().await.map(|()| timeline)
        };
        Ok(timeout(Duration::from_secs(1), commit).await??)
    }

    /// The primary's name, once it has a synchronous standby.
    async fn replicated_primary(&self) -> Result<String> {
        let look = async || {
            sleep(Duration::from_secs(1)).await;
            let listed = self.patronictl(&["list", "--format=json"]).await?;
            let members: Vec<Value> = serde_json::from_str(&listed)?;
            let name_of = |role: &str| {
                let member = members.iter().find(|member| member["Role"] == role)?;
                Some(member["Member"].as_str()?.to_owned())
            };
            let primary = name_of("Sync Standby").and(name_of("Leader"));
            primary.with_context(|| {
                format!("there is no primary with a synchronous standby: {listed}")
            })
        };
        retry_for(PATIENCE, look).await
    }

    async fn patronictl(&self, arguments: &[&str]) -> Result<String> {
        let command = [&["exec", "-T", "etcd", "patronictl"], arguments].concat();
        self.project.run(&command).await
    }
}
